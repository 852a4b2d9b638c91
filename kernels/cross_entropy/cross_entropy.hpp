#pragma once

#include "kernels/op.hpp"

namespace rondo::ops {

/// The cross-entropy of several stacked readouts of the same tokens, and its gradient in the same pass.
struct CrossEntropy {
  static constexpr int kMaxReadouts = 32;

  Tensor logits;               ///< one slice of rows per readout
  Tensor targets;              ///< one row; a negative target has no loss and no gradient
  Tensor losses;               ///< float32 nats, one row per readout
  Tensor d_logits;             ///< optional, and may be `logits`
  std::vector<float> weights;  ///< per readout: what each of its losses counts in the objective

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

}  // namespace rondo::ops
