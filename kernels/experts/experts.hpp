// The experts' products, each over all experts at once. Weights are the experts' matrices, one above the other.
// A tensor has a row per token, which is gathered on the way in, or a row per slot (see Routes).
#pragma once

#include "kernels/routing/routing.hpp"

namespace rondo::ops {

/// [gate, up] = x * weight_in^T; gated = the slot's weight * silu(gate) * up; parts = gated * weight_out^T.
struct Experts {
  static constexpr int kPadding = 64;  ///< `gated` is a multiple of this wide
  static constexpr int kTileSide = 128;

  Routes routes;
  Tensor x;  ///< by token
  Tensor weight_in, weight_out;
  Tensor hidden;  ///< [gate, up], for the backward pass alone: a GPU leaves `up` unwritten
  Tensor gated;
  Tensor parts;

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// From the gradient of the tokens' sums of parts. Replaces the forward pass's `hidden` by its gradient.
struct ExpertsBackward {
  Experts forward;
  Tensor dy;             ///< by token
  Tensor d_log_weights;  ///< float32: `partials` rows that add up to the gradient of each slot's log weight
  Tensor d_parts;        ///< of the gradient of `x`

  static int partials(int width) { return ceil_div(width, Experts::kTileSide); }

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// For each expert, over its slots: by_token^T * by_slot, or its transpose. Zero for an expert that has none.
struct ExpertGradient {
  Routes routes;
  Tensor by_token;
  Tensor by_slot;
  bool transposed = false;
  Tensor gradient;  ///< float32
  bool accumulate = false;
  Tensor after;    ///< optional: not used, but waited for
  Tensor squares;  ///< optional: `partials` float32 in a row, which add up to the squared norm of what is written

  /// One for each of a tile's warps.
  static int partials(const Tensor& gradient, int experts) {
    return experts * ceil_div(gradient.rows / experts, Experts::kTileSide) *
           ceil_div(gradient.cols, Experts::kTileSide) * 4;
  }

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

}  // namespace rondo::ops
