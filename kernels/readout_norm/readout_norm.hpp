// The final norm of a looped model: of each iteration's output, and of means over the first few.
#pragma once

#include "kernels/op.hpp"

namespace rondo::ops {

/// Which readouts there are, in the order that they are stacked: iterations 1..depth alone, then the prefix means of
/// first_mean..depth iterations. The mean of one iteration is that iteration, so first_mean is at least 2.
struct Readouts {
  int depth = 1;
  int first_mean = 2;

  [[nodiscard]] RONDO_HOST_DEVICE int count() const { return 2 * depth + 1 - first_mean; }
  [[nodiscard]] RONDO_HOST_DEVICE int index_of_mean(int k) const { return k == 1 ? 0 : depth + k - first_mean; }
};

struct ReadoutNorm {
  Readouts readouts;
  Tensor outputs;  ///< one slice of rows per iteration
  Tensor gain;
  Tensor normalized;  ///< one slice of rows per readout

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

struct ReadoutNormBackward {
  Readouts readouts;
  Tensor outputs;
  Tensor gain;
  Tensor d_normalized;
  Tensor d_outputs;
  Tensor d_gain;  ///< partials

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

}  // namespace rondo::ops
