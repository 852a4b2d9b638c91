// Sums in a fixed order. Floating-point atomics would make two runs differ.
#pragma once

#include "kernels/op.hpp"

namespace rondo::ops {

/// out[r] = scale * the sum of row r.
struct SumRows {
  Tensor in;   ///< float32
  Tensor out;  ///< one row, as long as `in` is high
  float scale = 1;

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// Finishes the gradients of small parameters. A backward op leaves such a gradient as *partials*: a float32 matrix,
/// all of it written, whose rows add up to the gradient. One launch then sums the partials of a whole step.
struct SumPartials {
  static constexpr int kMaxEntries = 32;
  static constexpr int kColumns = 8;

  struct Entry {
    Tensor partials;  ///< empty for a gradient of zero
    Tensor gradient;  ///< one row; the partials are that long, rounded up to a multiple of kColumns
    bool accumulate = false;
  };
  std::vector<Entry> entries;

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

}  // namespace rondo::ops
