// Between tokens and groups of them, with a gain for each channel and place in a group. Pool and Spread are each
// other's backward pass.
#pragma once

#include "kernels/op.hpp"

namespace rondo::ops {

/// In each row of tokens, place s of group j is position j * size + shift + s, if there is one. A row has as many
/// groups as fit it without the shift.
struct Grouping {
  int batch = 1;
  int seq_len = 0;
  int size = 1;
  int shift = 0;

  [[nodiscard]] RONDO_HOST_DEVICE int per_row() const { return seq_len / size; }
  [[nodiscard]] RONDO_HOST_DEVICE int groups() const { return batch * per_row(); }

  /// Counted over all rows, and negative if there is none.
  [[nodiscard]] RONDO_HOST_DEVICE int token_at(int group, int place) const {
    const int position = group % per_row() * size + shift + place;
    return position < seq_len ? group / per_row() * seq_len + position : -1;
  }
  [[nodiscard]] RONDO_HOST_DEVICE int group_of(int token) const {
    const int from_first = token % seq_len - shift;
    return from_first >= 0 && from_first / size < per_row() ? token / seq_len * per_row() + from_first / size : -1;
  }
  [[nodiscard]] RONDO_HOST_DEVICE int place_of(int token) const { return (token % seq_len - shift) % size; }
};

struct Gains {
  float offset = 0;
  Tensor values;  ///< optional, float32, added to the offset: a row per place, or a single number
};

/// coarse[j] = the sum over places s of gains[s] * fine[token at (j, s)]
struct Pool {
  Grouping grouping;
  Gains gains;
  Tensor fine;
  Tensor coarse;
  bool accumulate = false;

  [[nodiscard]] Footprint footprint() const { return {.reads = {gains.values, fine}, .writes = {coarse}}; }
  void run() const;
  void launch(CudaContext& context) const;
};

/// fine[token at (j, s)] = base + gains[s] * coarse[j]; a token in no group gets its base.
struct Spread {
  Grouping grouping;
  Gains gains;
  Tensor coarse;
  Tensor base;  ///< optional; may be `fine`
  Tensor fine;

  [[nodiscard]] Footprint footprint() const { return {.reads = {gains.values, coarse, base}, .writes = {fine}}; }
  void run() const;
  void launch(CudaContext& context) const;
};

/// The gradient of the gains of either, from one side and the other side's gradient.
struct GainGradient {
  static constexpr int kParts = 512;

  Grouping grouping;
  Tensor fine;
  Tensor coarse;
  bool single = false;
  Tensor partials;  ///< see SumPartials: kParts rows, or for a single number, that many for each eight channels

  [[nodiscard]] Footprint footprint() const { return {.reads = {fine, coarse}, .writes = {partials}}; }
  void run() const;
  void launch(CudaContext& context) const;
};

// For decoding, where there is one token a row, and all rows are at the same position.

/// Adds a token to its group, with no shift.
struct PoolStep {
  int size = 1;
  Gains gains;
  Tensor position;  ///< int32, per row
  Tensor fine;
  Tensor sum;  ///< float32, kept from token to token
  Tensor coarse;
  Tensor group;     ///< int32, per row: its number
  Tensor complete;  ///< int32: whether this token was its last

  [[nodiscard]] Footprint footprint() const {
    return {.reads = {gains.values, position, fine}, .writes = {sum, coarse, group, complete}};
  }
  void run() const;
  void launch(CudaContext& context) const;
};

/// One token of a Spread, with a shift of at least size - 1.
struct SpreadStep {
  int size = 1;
  int shift = 0;
  Gains gains;
  Tensor position;
  Tensor coarse;   ///< read only if this token completes a group
  Tensor waiting;  ///< float32, kept: per row, the last `kept_groups` of `coarse`
  Tensor base;
  Tensor fine;

  static int kept_groups(int size, int shift) { return shift / size + 2; }

  [[nodiscard]] Footprint footprint() const {
    return {.reads = {gains.values, position, coarse, base}, .writes = {waiting, fine}};
  }
  void run() const;
  void launch(CudaContext& context) const;
};

}  // namespace rondo::ops
