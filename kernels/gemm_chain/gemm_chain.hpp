#pragma once

#include "kernels/gemm/gemm.hpp"

namespace rondo::ops {

/// Many small fp16 products that feed each other, with the result of running them in order. On Hopper they are one
/// launch, in which each waits only for the matrices that it needs.
struct GemmChain {
  static constexpr int kCounters = 8192;

  std::vector<Gemm> products;  ///< with no scratch of their own
  Tensor counters;             ///< persistent int32, which a launch finds and leaves at zero
  Tensor scratch;

  /// The products, ready to be launched one by one.
  [[nodiscard]] std::vector<Gemm> with_scratch() const;
  [[nodiscard]] Index scratch_bytes() const;
  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// How the Hopper kernel cuts one matrix of a product into tasks.
struct ChainTiling {
  static constexpr int kSide = 128;
  static constexpr int kPartialBytes = kSide * kSide * sizeof(float);

  ChainTiling() = default;
  explicit ChainTiling(const Gemm& product);

  [[nodiscard]] RONDO_HOST_DEVICE int tiles() const { return symmetric ? down * (down + 1) / 2 : down * across; }
  /// Of a symmetric result, only the tiles up to the diagonal are computed.
  [[nodiscard]] RONDO_HOST_DEVICE int tiles_in_row(int row) const { return symmetric ? row + 1 : across; }
  /// All slices but the last leave their sums in the scratch.
  [[nodiscard]] RONDO_HOST_DEVICE int partials() const { return tiles() * (slices - 1); }

  int down = 0, across = 0;
  bool symmetric = false;
  int inner = 0;
  int slices = 0;  ///< of a long inner dimension
};

}  // namespace rondo::ops
