#include "kernels/optimizer/optimizer.hpp"

#include <numeric>

#include "kernels/cpu/math.hpp"

namespace rondo::ops {
namespace {

float toward(float from, float to, double kept) { return from + static_cast<float>(1 - kept) * (to - from); }

/// weight -= rate * (step(row, col) + weight_decay * weight), unless the step is skipped.
template <class Step>
void move_weights(const WeightUpdate& update, Step step) {
  if (cpu::In(update.verdict)[0][kSkipped] != 0) return;
  const float rate = cpu::In(update.rate)[0][0];
  const cpu::Out weights = update.weights;
#pragma omp parallel for
  for (int row = 0; row < weights.rows; ++row) {
    for (int i = 0; i < kFlatWidth; ++i)
      weights[row][i] -= rate * (step(row, i) + update.weight_decay * weights[row][i]);
  }
}

}  // namespace

void RowProducts::run() const {
  const cpu::In g = gradients, m = momentum;
  const cpu::Out products = sums;
#pragma omp parallel for
  for (int row = 0; row < g.rows; ++row) {
    products[0][row] = cpu::dot(g[row], g[row], kFlatWidth);
    products[1][row] = row < m.rows ? cpu::dot(g[row], m[row], kFlatWidth) : 0;
    products[2][row] = row < m.rows ? cpu::dot(m[row], m[row], kFlatWidth) : 0;
  }
}

Footprint GradientNorm::footprint() const {
  return {.reads = {sums, starts, losses}, .writes = {count, verdict, scales}};
}

void GradientNorm::run() const {
  const cpu::In products = sums, loss = losses;
  const cpu::Out decided = verdict, row_scales = scales;
  const auto total = [&](int which, int begin, int end) {
    return static_cast<float>(std::accumulate(products[which] + begin, products[which] + end, 0.0));
  };
  const bool finite = std::all_of(loss[0], loss[0] + loss.cols, [](float x) { return std::isfinite(x); });
  decide(constants, total(0, 0, products.cols), finite, cpu::Out(count)[0][0], decided[0]);
  const View<const int> first = starts;
  for (int matrix = 0; matrix + 1 < first.cols; ++matrix) {
    const int begin = first[0][matrix];
    const int end = first[0][matrix + 1];
    std::fill(row_scales[0] + begin, row_scales[0] + end,
              direction_scale(constants, decided[0][kClip], total(0, begin, end), total(1, begin, end),
                              total(2, begin, end)));
  }
}

Footprint AdamW::footprint() const {
  return {.reads = {gradients, update.verdict, update.rate}, .writes = {first, second, update.weights, update.rounded}};
}

void AdamW::run() const {
  const float* decided = cpu::In(update.verdict)[0];
  const cpu::In g = gradients;
  const cpu::Out m = first, v = second;
  move_weights(update, [&](int row, int i) {
    const float gradient = g[row][i] * (clipped ? decided[kClip] : 1);
    m[row][i] = toward(m[row][i], gradient, constants.beta1);
    v[row][i] = toward(v[row][i], gradient * gradient, constants.beta2);
    const float spread = std::sqrt(v[row][i] * decided[kSecondCorrection]) + static_cast<float>(constants.epsilon);
    return m[row][i] * decided[kFirstCorrection] / spread;
  });
}

Footprint MuonDirection::footprint() const {
  return {.reads = {verdict, scales, gradients}, .writes = {momentum, direction}};
}

void MuonDirection::run() const {
  const float* decided = cpu::In(verdict)[0];
  const cpu::In g = gradients, row_scales = scales;
  const cpu::Out m = momentum, out = direction;
  if (decided[kSkipped] != 0) {
    cpu::clear(out);
    return;
  }
#pragma omp parallel for
  for (int row = 0; row < g.rows; ++row) {
    for (int i = 0; i < kFlatWidth; ++i) {
      const float clipped = g[row][i] * decided[kClip];
      m[row][i] = toward(m[row][i], clipped, constants.momentum);
      out[row][i] = toward(m[row][i], clipped, constants.momentum) * row_scales[0][row];
    }
  }
}

Footprint MuonUpdate::footprint() const {
  return {.reads = {direction, update.verdict, update.rate}, .writes = {update.weights, update.rounded}};
}

void MuonUpdate::run() const {
  const cpu::In step = direction;
  move_weights(update, [&](int row, int i) { return step[row][i]; });
}

}  // namespace rondo::ops
