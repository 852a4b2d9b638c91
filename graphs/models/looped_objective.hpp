// What a training step of the looped model descends, with the arms of docs/depth.md.
#pragma once

#include "graphs/models/looped.hpp"

namespace rondo {

class LoopedObjective final : public Objective {
 public:
  LoopedObjective(const ModelConfig& config, const StepShape& step);

  void append(const ModelPass& model, const MicroBatch& batch, const Tensor& report) const override;
  [[nodiscard]] int losses() const override { return micro_batches_ * static_cast<int>(weights_.size()); }
  [[nodiscard]] int figures() const override;
  [[nodiscard]] StepResult read(std::span<const float> report) const override;

 private:
  int depth_;
  int micro_batches_;
  bool decides_;
  ops::Readouts readouts_;
  std::vector<ops::Pull> pulls_;
  std::vector<double> weights_;  // of the mean of each readout's loss, then of each pull's
};

}  // namespace rondo
