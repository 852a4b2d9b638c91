// What a pass that trains nothing finds out about each token, for any family.
#pragma once

#include "graphs/models/family.hpp"
#include "kernels/judge/judge.hpp"
#include "kernels/moves/moves.hpp"

namespace rondo {

/// The rows of what these passes send back, which has a column per token. k counts from 1.
struct FindingRows {
  int depth;

  [[nodiscard]] static int fact(int k, ops::Fact which) { return (k - 1) * ops::kFacts + which; }
  [[nodiscard]] int facts() const { return depth * ops::kFacts; }

  // After the facts, a measuring pass has these.
  [[nodiscard]] int move(int k, ops::Move which) const { return facts() + (k - 1) * ops::kMoves + which; }
  [[nodiscard]] int loss_alone(int k) const { return facts() + depth * ops::kMoves + k - 1; }
  [[nodiscard]] int of_measuring() const { return loss_alone(depth) + 1; }

  // An exiting pass has these instead, and facts only as far as each token went.
  [[nodiscard]] int exit_depth() const { return facts(); }
  [[nodiscard]] int of_exiting() const { return facts() + 1; }
};

/// Appends `judge` for iteration k, whose `state` is optional, with the model's decider if it has one.
void add_judge(const ModelPass& model, ops::Judge judge, int k, const Tensor& state);

/// Every finding of all iterations of `predictions`.
void measure_depths(const ModelPass& model, const Predictions& predictions, const Tensor& targets,
                    const Tensor& findings);

/// Only the logits, of the mean of all iterations.
void keep_logits(const ModelPass& model, const Predictions& predictions, const Tensor& targets, const Tensor& logits);

}  // namespace rondo
