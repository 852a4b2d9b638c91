// From the iterations' outputs to the loss and back: the final norm, the prefix means, cross-entropy and all their
// gradients, in one pass over the tokens.
//
// With the norm's gain folded into the head, the logits of x are (head * x) / rms(x). The head is linear, so the
// product for a mean of outputs is the mean of their products: a prefix mean needs no product of its own, and no
// normalized output is ever stored.
#pragma once

#include "kernels/op.hpp"

namespace rondo::ops {

/// Which readouts there are, in order: iterations 1..depth alone, then the prefix means of first_mean..depth
/// iterations. The mean of one iteration is that iteration, so first_mean is at least 2.
struct Readouts {
  static constexpr int kMost = 32;

  int depth = 1;
  int first_mean = 2;

  [[nodiscard]] RONDO_HOST_DEVICE int count() const { return 2 * depth + 1 - first_mean; }
  [[nodiscard]] RONDO_HOST_DEVICE int index_of_mean(int k) const { return k == 1 ? 0 : depth + k - first_mean; }
  /// A readout is the mean of the iterations from `begin` up to `end`, counted from 0.
  [[nodiscard]] RONDO_HOST_DEVICE int begin(int index) const { return index < depth ? index : 0; }
  [[nodiscard]] RONDO_HOST_DEVICE int end(int index) const {
    return index < depth ? index + 1 : index - depth + first_mean;
  }
};

/// A loss that draws one readout's logits toward another's, which count as constants: the mean of their squared
/// differences.
struct Pull {
  int from = 0;  ///< at most one Pull per readout
  int toward = 0;
};

struct Readout {
  Readouts readouts;
  Tensor outputs;   ///< a slice of rows per iteration
  Tensor products;  ///< of the outputs with the folded head; with `d_outputs`, replaced by their gradient
  Tensor targets;   ///< one row; a negative target has no loss and no gradient
  Tensor losses;    ///< float32: a row of nats per readout, then a row per Pull
  Tensor logits;    ///< optional, float32: of the mean of all iterations
  /// Optional: gets the part of the outputs' gradient that does not pass through the head.
  Tensor d_outputs;
  std::vector<float> weights;  ///< with `d_outputs`: what each loss of each row counts in the objective
  std::vector<Pull> pulls;

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// folded = head * diag(gain)
struct FoldGain {
  Tensor head;
  Tensor gain;
  Tensor folded;

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

struct FoldGainBackward {
  Tensor head;
  Tensor gain;
  Tensor d_folded;  ///< float32
  Tensor d_head;
  bool accumulate = false;
  Tensor d_gain;  ///< partials

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

}  // namespace rondo::ops
