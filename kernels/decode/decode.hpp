// The ops of a decoding step, which has one token per row. Its time is that of its launches, so they are few.
#pragma once

#include "kernels/kda/kda.hpp"

namespace rondo::ops {

/// A product of a few rows, with what stands before and after it:
///
///     y = weight * (gain * (x + shift)), over the RMS of x + shift if `normalize`
///     out = (`gated` ? SwiGLU(y) : y) + residual
///
/// With `picks`, each row has the experts that it picked for its weight: one above the other if `gated`, each with its
/// result times its `share`, and else side by side.
struct Project {
  Tensor x;
  Tensor shift, gain;  ///< optional
  bool normalize = false;
  Tensor weight;  ///< must not change while the Program runs: it is read before the op's other inputs are ready
  bool gated = false;
  Tensor residual;  ///< optional
  Tensor out;       ///< may be float32
  Tensor shifted;   ///< optional: gets x + shift
  Tensor picks, shares;
  int experts = 1;

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// Where a Project finds its weights, on both backends.
template <class Element>
struct ProjectWeights {
  explicit ProjectWeights(const Project& op)
      : all(op.weight),
        picks(op.picks),
        shares(op.shares),
        gated(op.gated),
        width(op.weight.rows / op.experts / (gated ? 2 : 1)) {}

  /// Those for result `column` of `row`, from input `first` on. `part` is 0, or 1 for the `up` of a gate.
  [[nodiscard]] RONDO_HOST_DEVICE const Element* at(int row, int column, int part, int first) const {
    if (!picks) return all[part * width + column] + first;
    if (gated) return all[(2 * picks[row][column / width] + part) * width + column % width] + first;
    return all[picks[row][first / all.cols] * width + column] + first % all.cols;
  }
  [[nodiscard]] RONDO_HOST_DEVICE float share(int row, int column) const {
    return shares ? shares[row][column / width] : 1;
  }

  View<const Element> all;
  View<const int> picks;
  View<const float> shares;
  bool gated;
  int width;  ///< of one matrix's result
};

/// One more token of KDA.
struct KdaStep {
  HeadShape shape;
  KdaInputs in;
  KdaWeights weights;
  Tensor history;  ///< float32, per row: the last three `qkv`, oldest first
  Tensor state;    ///< float32, a row per head of each row
  Tensor out;

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// One more token of attention. `shape.seq_len` is the capacity of the cache.
struct AttentionStep {
  HeadShape shape;
  int kv_heads = 0;
  Tensor qkv, q_gain, k_gain, rope;
  Tensor position;  ///< int32
  Tensor cache;     ///< per row and position: the rotated keys, then the values
  Tensor out;

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

struct Sampling {
  float temperature = 1;  ///< 0 takes the likeliest token
  int top_k = 1 << 30;
  float top_p = 1;
  std::uint64_t seed = 0;
  int choices = 256;  ///< ids from this one on are never picked
};

/// Picks each row's next token, and moves on to the next position.
struct Sample {
  Sampling sampling;
  Tensor logits;    ///< float32
  Tensor given;     ///< int32: the next token where a prompt has one, and else -1
  Tensor position;  ///< int32, one per row
  Tensor tokens;    ///< int32
  Tensor picked;    ///< the same as float32, to be sent

  [[nodiscard]] Footprint footprint() const { return {.reads = {logits, given}, .writes = {position, tokens, picked}}; }
  void run() const;
  void launch(CudaContext& context) const;
};

}  // namespace rondo::ops
