// When to stop iterating. The same code decides for a token on a device and for a row on the host.
#pragma once

#include <cmath>

#include "kernels/tensor.hpp"

namespace rondo::ops {

/// What is known of a token after k iterations, from its prediction z_k.
enum Fact : std::uint8_t {
  kLoss,     ///< nats. The only one that looks at the target, and no rule reads it.
  kMargin,   ///< between the top two probabilities
  kGap,      ///< between the top two logits
  kChange,   ///< the max norm of z_k - z_(k-1)
  kTop,      ///< the likeliest token
  kDecider,  ///< the decider's logit
  kFacts
};

enum class ExitRule : std::uint8_t { none, margin, settled, decider };

/// The least depth at which a rule can stop.
RONDO_HOST_DEVICE constexpr int earliest_exit(ExitRule rule) {
  if (rule == ExitRule::settled) return 3;
  return rule == ExitRule::decider ? 2 : 1;
}

/// Whether to stop after k of `deepest` iterations, where `fact(j, which)` is of iteration j <= k.
template <class Facts>
RONDO_HOST_DEVICE bool exits(ExitRule rule, float threshold, int k, int deepest, Facts fact) {
  if (k >= deepest) return true;
  if (rule == ExitRule::none || k < earliest_exit(rule)) return false;
  if (rule == ExitRule::margin)
    return fact(k, kMargin) >= threshold * static_cast<float>(deepest - k) / static_cast<float>(deepest - 1);
  if (rule == ExitRule::decider) return 1 / (1 + expf(-fact(k, kDecider))) < threshold;

  // If changes keep shrinking at this ratio, the top two logits can each move by at most the sum of those to come.
  const float ratio = fact(k, kChange) / fact(k - 1, kChange);
  float to_come = 0;
  for (int j = k; j < deepest; ++j) to_come = (to_come + 1) * ratio;
  return ratio < 1 && fact(k, kGap) > 2 * threshold * fact(k, kChange) * to_come;
}

}  // namespace rondo::ops
