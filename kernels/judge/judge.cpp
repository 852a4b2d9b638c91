#include "kernels/judge/judge.hpp"

#include "kernels/cpu/math.hpp"

namespace rondo::ops {

Footprint Judge::footprint() const {
  const auto first_slices = [&](const Tensor& t) { return t.row_range(0, k * targets.cols); };
  const Tensor earlier = exits.depths && k > 1 ? facts.row_range(0, (k - 1) * kFacts) : Tensor{};
  return {.reads = {first_slices(outputs), first_slices(products), targets, state, decider_w, decider_b,
                    exits.threshold, exits.limits, earlier},
          .writes = {facts.row_range((k - 1) * kFacts, kFacts), logits, exits.depths, exits.held}};
}

void Judge::run() const {
  const Verdicts verdicts(*this);
  const int tokens = targets.cols;
  const int vocab = products.cols;
  const cpu::In h = state;
#pragma omp parallel for
  for (int token = 0; token < tokens; ++token) {
    std::array<float, kFacts> found{};
    if (verdicts.stopped(token)) {
      verdicts.record(token, found);
      continue;
    }
    const auto logits_of = [&](int depth) {
      std::vector<float> z = cpu::mean_of_slices(products, tokens, token, 0, depth);
      cpu::scale(z.data(), cpu::inverse_rms(cpu::mean_of_slices(outputs, tokens, token, 0, depth).data(), outputs.cols),
                 vocab);
      return z;
    };
    const std::vector<float> z = logits_of(k), before = logits_of(std::max(k - 1, 1));
    std::vector<float> p = z;
    const float log_sum = cpu::softmax(p.data(), vocab);
    const auto top = std::ranges::max_element(z) - z.begin();
    float second = -INFINITY;
    for (int i = 0; i < vocab; ++i) {
      if (i != top) second = std::max(second, z[i]);
      found[kChange] = std::max(found[kChange], std::abs(z[i] - before[i]));
    }
    const int target = View<const int>(targets)[0][token];
    found[kLoss] = target < 0 ? 0 : log_sum - z[target];
    found[kMargin] = p[top] - std::exp(second - log_sum);
    found[kGap] = z[top] - second;
    found[kTop] = static_cast<float>(top);
    if (decider_w) {
      found[kDecider] = cpu::dot(cpu::In(decider_w)[0], h[token], h.cols) * cpu::inverse_rms(h[token], h.cols) +
                        cpu::In(decider_b)[0][0];
    }
    if (logits) std::ranges::copy(z, cpu::Out(logits)[token]);
    if (exits.held) std::copy_n(h[token], h.cols, cpu::Out(exits.held)[token]);
    verdicts.record(token, found);
  }
}

void AnyRunning::run() const {
  const cpu::In stopped_at = depths;
  View<int>(flag).data[0] = std::count(stopped_at[0], stopped_at[0] + stopped_at.cols, 0.0F) > 0 ? 1 : 0;
}

}  // namespace rondo::ops
