// What a training step of the looped model descends, with the arms of docs/depth.md.
#pragma once

#include <optional>
#include <span>

#include "graphs/models/looped.hpp"

namespace rondo {

/// What tells one training graph from another.
struct StepKind {
  int depth = 1;
  int shortcut = 0;  ///< the shallower depth of a dual trajectory

  auto operator<=>(const StepKind&) const = default;
};

/// Means over a step's tokens, in nats.
struct StepResult {
  double objective = 0;
  double loss = 0;                       ///< of the mean of all iterations
  std::vector<double> iteration_losses;  ///< of each alone
  std::vector<double> displacements;     ///< per iteration, of the step's first tokens
  std::optional<double> decider_loss;
  double gradient_norm = 0;
  bool skipped = false;
};

class LoopedObjective {
 public:
  LoopedObjective(const LoopedConfig& config, StepKind kind, int deepest, int micro_batches);

  struct MicroBatch {
    int index;
    Tensor tokens, targets;
    Tensor logits;  ///< optional
  };
  /// Appends the forward pass, which leaves its share of the step's `figures` values in `report`.
  void append(const Looped& model, const MicroBatch& batch, const Tensor& report) const;

  /// The first of the figures; all must be finite for a step to count.
  [[nodiscard]] int losses() const { return micro_batches_ * static_cast<int>(weights_.size()); }
  [[nodiscard]] int figures() const;
  [[nodiscard]] StepResult read(std::span<const float> report) const;

 private:
  int depth_;
  int micro_batches_;
  bool decides_;
  ops::Readouts readouts_;
  std::vector<ops::Pull> pulls_;
  std::vector<double> weights_;  // of the mean of each readout's loss, then of each pull's
};

}  // namespace rondo
