// The experts' products, each over all experts at once. Weights are the experts' matrices, one above the other.
// A tensor has a row per token, which is gathered on the way in, or a row per slot (see Routes).
#pragma once

#include "kernels/routing/routing.hpp"

namespace rondo::ops {

/// [gate, up] = x * weight^T; out = the slot's weight * silu(gate) * up.
struct ExpertSwiglu {
  static constexpr int kPadding = 64;  ///< `out` is a multiple of this wide

  Routes routes;
  Tensor x;  ///< by token
  Tensor weight;
  Tensor hidden;  ///< [gate, up], for the backward pass alone: a GPU leaves `up` unwritten
  Tensor out;

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// From the gradient of the tokens' sums of out * weight^T to that of [gate, up] and of the slots' weights.
struct ExpertSwigluBackward {
  Routes routes;
  Tensor dy;  ///< by token
  Tensor weight;
  Tensor out;
  Tensor hidden;         ///< is replaced by its gradient
  Tensor d_log_weights;  ///< float32: `parts` rows, which add up

  static int parts(int width) { return ceil_div(width, 128); }

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// out = x * weight, or x * weight^T, all by slot.
struct ExpertProduct {
  Routes routes;
  Tensor x;
  Tensor weight;
  bool transposed = false;
  Tensor out;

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

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

}  // namespace rondo::ops
