#pragma once

#include "kernels/op.hpp"

namespace rondo::ops {

struct Factor {
  Factor() = default;
  Factor(Tensor matrix, bool transpose = false)  // NOLINT(google-explicit-constructor)
      : tensor(std::move(matrix)), transposed(transpose) {}

  Tensor tensor;
  bool transposed = false;
};

inline Factor transpose(const Tensor& tensor) { return {tensor, true}; }

/// out = alpha * a * b + beta * addend, on the padded shapes, so that zero padding carries over to the result.
struct Gemm {
  Factor a;
  Factor b;
  Tensor out;
  Tensor addend;  ///< optional; may be `out`
  float alpha = 1;
  float beta = 1;
  int batch = 1;           ///< every tensor is this many matrices, one above the other
  bool symmetric = false;  ///< a promise about the result, up to rounding, that lets half of it be copied
  Tensor scratch;
  float chip_share = 1;  ///< of a GPU's multiprocessors that it should plan on
  Tensor after;          ///< optional: not used, but waited for

  [[nodiscard]] Index scratch_bytes() const;
  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

}  // namespace rondo::ops
