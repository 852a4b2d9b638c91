#pragma once

#include <cmath>

#include "kernels/op.hpp"

namespace rondo::ops {

/// The positions of a row that a decision about it may see.
RONDO_HOST_DEVICE inline int prompt_length(int seq_len) { return seq_len < 4 ? 1 : seq_len / 4; }

/// In nats: how much lower a deeper loss must be to count as a gain, for a position and for the mean of a row.
inline constexpr float kPositionGain = 0.05F;
inline constexpr float kRowGain = 0.005F;

/// Trains p_k = sigmoid(w_k . u_k + b_k), for 2 <= k < depth, where u_k is the normalized state averaged over a row's
/// prompt, to tell whether the rest of the row gains from going deeper. No gradient reaches the states.
struct Decider {
  int depth = 0;
  int seq_len = 0;
  Tensor states;     ///< a slice of rows per iteration
  Tensor nats;       ///< of the prefix means of 2 to `depth` iterations, a row each
  Tensor w, b;       ///< row, or element, k - 2 is iteration k's; there may be more than are used
  float weight = 0;  ///< of each loss in the objective
  Tensor losses;     ///< one row: binary cross-entropies, by iteration and then by row
  Tensor d_w, d_b;   ///< partials, one per row

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

RONDO_HOST_DEVICE inline float binary_cross_entropy(float logit, bool label) {
  return fmaxf(label ? -logit : logit, 0) + log1pf(expf(-fabsf(logit)));
}

}  // namespace rondo::ops
