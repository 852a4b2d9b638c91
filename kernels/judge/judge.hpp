#pragma once

#include "kernels/judge/exit_rule.hpp"
#include "kernels/op.hpp"

namespace rondo::ops {

/// What it takes to stop tokens one by one.
struct Exits {
  ExitRule rule = ExitRule::none;
  int deepest = 0;
  Tensor threshold;
  Tensor limits;  ///< optional int32: per token, a depth at which it stops whatever the rule says
  Tensor depths;  ///< float32: per token, where it stopped, or 0 while it runs. Iteration 1 starts it afresh.
  Tensor held;    ///< gets the state of each token that ran this iteration, and so keeps that of the others
};

/// Finds the Facts of the prefix mean of k iterations, with the head folded as for a Readout. With `exits`, it passes
/// over the tokens that have stopped, and decides which stop now.
struct Judge {
  int k = 0;
  Tensor outputs;   ///< a slice of rows for each of k iterations or more
  Tensor products;  ///< the same
  Tensor targets;
  Tensor facts;                 ///< float32, kFacts rows per iteration; a token that has stopped gets zeros
  Tensor logits;                ///< optional, float32
  Tensor state;                 ///< h_k, with `decider_w` or `exits`
  Tensor decider_w, decider_b;  ///< optional: this iteration's
  Exits exits;                  ///< optional, by its `depths`

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// flag = whether any of `depths` is 0.
struct AnyRunning {
  Tensor depths;
  Tensor flag;

  [[nodiscard]] Footprint footprint() const { return {.reads = {depths}, .writes = {flag}}; }
  void run() const;
  void launch(CudaContext& context) const;
};

/// The part of a Judge that works on scalars, for both backends.
struct Verdicts {
  explicit Verdicts(const Judge& op)
      : k(op.k),
        deepest(op.exits.deepest),
        rule(op.exits.rule),
        threshold(op.exits.threshold),
        limits(op.exits.limits),
        depths(op.exits.depths),
        facts(op.facts) {}

  [[nodiscard]] RONDO_HOST_DEVICE bool stopped(int token) const { return depths && k > 1 && depths[0][token] != 0; }

  RONDO_HOST_DEVICE void record(int token, const std::array<float, kFacts>& found) const {
    for (int which = 0; which < kFacts; ++which) facts[(k - 1) * kFacts + which][token] = found[which];
    if (!depths || stopped(token)) return;
    const auto fact = [&](int j, Fact which) { return facts[(j - 1) * kFacts + which][token]; };
    const bool stops = (limits && limits[0][token] <= k) || exits(rule, threshold[0][0], k, deepest, fact);
    depths[0][token] = stops ? static_cast<float>(k) : 0;
  }

  int k, deepest;
  ExitRule rule;
  View<const float> threshold;
  View<const int> limits;
  View<float> depths, facts;
};

}  // namespace rondo::ops
