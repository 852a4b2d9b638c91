// The elementwise parts of the optimizer. They work on flat tensors of kFlatWidth columns, in which every parameter
// has rows of its own and zeros fill the rest. Those with Muon come first.
#pragma once

#include <cmath>

#include "kernels/op.hpp"

namespace rondo::ops {

inline constexpr int kFlatWidth = 2048;

struct OptimizerConstants {
  double clip_norm = 1;
  double momentum = 0.95;
  double beta1 = 0.9;
  double beta2 = 0.95;
  double epsilon = 1e-8;
  double weight_decay = 0.1;
};

/// The columns of a step's `verdict`: what GradientNorm decides on the device, and the other ops obey.
enum Verdict : std::uint8_t { kGradientNorm, kSkipped, kClip, kFirstCorrection, kSecondCorrection, kVerdictSize };

/// For each row: the products of the gradient with itself and with the momentum, and of the momentum with itself.
struct RowProducts {
  Tensor gradients;
  Tensor momentum;  ///< optional: of the first rows
  Tensor sums;      ///< 3 rows, and a column per row of `gradients`

  [[nodiscard]] Footprint footprint() const { return {.reads = {gradients, momentum}, .writes = {sums}}; }
  void run() const;
  void launch(CudaContext& context) const;
};

/// Measures the gradient, decides whether the step counts, and advances Adam's count if it does.
struct GradientNorm {
  OptimizerConstants constants;
  Tensor sums;    ///< the RowProducts of the whole gradient
  Tensor starts;  ///< with Muon: the first row of each Muon matrix, and the row after the last
  Tensor losses;  ///< one row; the step is skipped unless all are finite
  Tensor count;
  Tensor verdict;
  Tensor scales;  ///< with Muon: for each of its rows, 1 / the norm of that matrix's Nesterov direction

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// What is needed to move a range of weights.
struct WeightUpdate {
  Tensor verdict;
  Tensor rate;
  float weight_decay = 0;
  Tensor weights;
  Tensor rounded;  ///< on a GPU: the weights' bf16 copy
};

struct AdamW {
  OptimizerConstants constants;
  Tensor gradients;
  Tensor first;
  Tensor second;
  WeightUpdate update;
  bool clipped = true;

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// Advances the momentum, and leaves each matrix's Nesterov direction at a Frobenius norm of 1.
struct MuonDirection {
  OptimizerConstants constants;
  Tensor verdict;
  Tensor scales;
  Tensor gradients;
  Tensor momentum;
  Tensor direction;

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// Moves the weights against the orthogonalized direction.
struct MuonUpdate {
  Tensor direction;
  WeightUpdate update;

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

// The scalar rules are the same code on both backends. `squares` is the squared norm of the whole gradient.

RONDO_HOST_DEVICE inline float clip_factor(const OptimizerConstants& c, float squares) {
  return fminf(static_cast<float>(c.clip_norm) / (sqrtf(squares) + 1e-6F), 1);
}

RONDO_HOST_DEVICE inline void decide(const OptimizerConstants& c, float squares, bool finite_loss, float& count,
                                     float* verdict) {
  const float norm = sqrtf(squares);
  const bool counts = finite_loss && std::isfinite(norm);
  if (counts) count += 1;
  verdict[kGradientNorm] = norm;
  verdict[kSkipped] = counts ? 0 : 1;
  verdict[kClip] = clip_factor(c, squares);
  verdict[kFirstCorrection] = 1 / (1 - powf(static_cast<float>(c.beta1), count));
  verdict[kSecondCorrection] = 1 / (1 - powf(static_cast<float>(c.beta2), count));
}

/// The Nesterov direction is a * gradient + b * (old momentum), so its norm follows from three sums that can be taken
/// in the same pass as the gradient's own norm, before the clip is known.
RONDO_HOST_DEVICE inline float direction_scale(const OptimizerConstants& c, float clip, float gg, float gm, float mm) {
  const auto b = static_cast<float>(c.momentum * c.momentum);
  const float a = (1 - b) * clip;
  return 1 / (sqrtf(fmaxf(a * a * gg + 2 * a * b * gm + b * b * mm, 0)) + 1e-7F);
}

}  // namespace rondo::ops
