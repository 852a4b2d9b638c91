// SwiGLU together with the matrix product that feeds it, in each direction.
#pragma once

#include "kernels/gemm/gemm.hpp"

namespace rondo::ops {

/// [gate, up] = x * weight^T; out = silu(gate) * up.
struct Swiglu {
  Tensor x;
  Tensor weight;
  Tensor hidden;  ///< [gate, up], for SwigluBackward alone: a GPU may leave `up` unwritten
  Tensor out;
  Tensor scratch;

  [[nodiscard]] Gemm product() const { return {.a = x, .b = transpose(weight), .out = hidden, .scratch = scratch}; }
  [[nodiscard]] Index scratch_bytes() const { return product().scratch_bytes(); }
  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// From the gradient of y = out * weight^T, the product after a Swiglu, to the gradient of [gate, up].
struct SwigluBackward {
  Tensor dy;
  Tensor weight;
  Tensor out;
  Tensor hidden;  ///< is replaced by its gradient
  Tensor scratch;

  /// On a GPU: leaves the gradient of `out` in the place of `up`, which follows from `out` and `gate`.
  [[nodiscard]] Gemm product() const {
    return {.a = dy, .b = weight, .out = hidden.col_range(out.cols, out.cols), .scratch = scratch};
  }
  [[nodiscard]] Index scratch_bytes() const { return product().scratch_bytes(); }
  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

}  // namespace rondo::ops
