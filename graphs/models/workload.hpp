// All the Programs of one process, with the state that they share and their memory plan. Making one allocates nothing.
#pragma once

#include <optional>

#include "graphs/memory_plan.hpp"
#include "graphs/models/looped.hpp"
#include "graphs/models/optimizer.hpp"
#include "kernels/ring/ring.hpp"

namespace rondo {

struct WorkloadSpec {
  LoopedConfig model;
  OptimizerConfig optimizer;
  int batch = 1;
  int seq_len = 1;
  int accumulate = 1;
  std::vector<int> depths;  ///< each gets a training step
  int score_depth = 0;      ///< if not 0, a scoring pass gives every depth up to this one
  int deepest_trained = 1;  ///< whose `iter_embed` deeper iterations of the scoring pass reuse
  bool stack_weight_gradients = false;
  bool keep_logits = false;  ///< so that they can be read after a step
  PlanOptions plan;
};

/// A Program that is fed through the rings.
struct Job {
  Program program;
  int input_ids = 0;
  int results = 0;
  Tensor logits;  ///< with `keep_logits`: of the mean of all iterations
};

/// Means over a step's tokens, in nats.
struct StepResult {
  double objective = 0;
  double loss = 0;                       ///< of the mean of all iterations
  std::vector<double> iteration_losses;  ///< of each alone
  double gradient_norm = 0;
  bool skipped = false;
};

/// The nats of each row of a scoring pass, by depth less one.
struct RowScores {
  std::vector<std::vector<float>> mean, alone;
};

class Workload {
 public:
  Workload(WorkloadSpec spec, Backend backend);
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;

  [[nodiscard]] const Job& step(int depth) const { return steps_.at(depth); }
  [[nodiscard]] StepResult step_result(int depth, std::span<const float> values) const;
  [[nodiscard]] const Job& scoring() const { return scoring_.value(); }
  [[nodiscard]] RowScores row_scores(std::span<const float> values) const;

  [[nodiscard]] const WorkloadSpec& spec() const { return spec_; }
  [[nodiscard]] const Parameters& parameters() const { return parameters_; }
  [[nodiscard]] std::vector<StateTensor> weights() const;
  /// The weights and the optimizer's state.
  [[nodiscard]] std::vector<StateTensor> state() const;
  [[nodiscard]] const Constants& constants() const { return constants_; }
  [[nodiscard]] const ops::Ring& ring() const { return ring_; }
  [[nodiscard]] std::vector<const Program*> programs() const;
  [[nodiscard]] const MemoryPlan& plan() const { return plan_; }

 private:
  [[nodiscard]] ops::Readouts scoring_readouts() const { return {spec_.score_depth, 2}; }
  ops::Receive begin(Job& job, int rows) const;
  void end(Job& job, const Tensor& results) const;
  Job make_step(int depth);
  Job make_scoring();

  WorkloadSpec spec_;
  Backend backend_;
  Parameters parameters_;
  Optimizer optimizer_;
  Constants constants_;
  ops::Ring ring_;
  std::map<int, Job> steps_;
  std::optional<Job> scoring_;
  MemoryPlan plan_;
};

}  // namespace rondo
