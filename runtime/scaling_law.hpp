// L(F, D) = E + A F^-alpha + K D^-beta, for forward FLOPs per token F and training tokens D.
#pragma once

#include <span>
#include <vector>

namespace rondo {

struct ScalingPoint {
  double flops;
  double tokens;
  double loss;

  /// Training costs three forward passes.
  [[nodiscard]] double compute() const { return 3 * flops * tokens; }
};

struct ScalingLaw {
  [[nodiscard]] double loss(double flops, double tokens) const;
  /// The best use of that much compute.
  [[nodiscard]] ScalingPoint optimum(double compute) const;
  /// The least compute that reaches the `wanted` loss; infinite if none does.
  [[nodiscard]] double compute_for(double wanted) const;

  double e = 0, a = 0, alpha = 0, k = 0, beta = 0;
};

struct ScalingFit {
  static constexpr int kResamples = 400;

  /// By least squares. Refuses points that cannot identify the law, and says why. `seed` is that of the bootstrap.
  ScalingFit(std::span<const ScalingPoint> points, unsigned seed);

  /// Whether `point` is outside the observed FLOPs or tokens.
  [[nodiscard]] bool extrapolates(const ScalingPoint& point) const;

  ScalingLaw law;
  std::vector<ScalingLaw> resampled;  ///< each fitted to the law plus residuals drawn with replacement
  double residual = 0;                ///< the deviation of a loss from the law

 private:
  ScalingPoint least_{}, most_{};
};

}  // namespace rondo
