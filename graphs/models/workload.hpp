// All the Programs of one process, with the state that they share and their memory plan. Making one allocates nothing.
#pragma once

#include <optional>

#include "graphs/memory_plan.hpp"
#include "graphs/models/looped_inference.hpp"
#include "graphs/models/optimizer.hpp"
#include "kernels/collective/ranks.hpp"
#include "kernels/ring/ring.hpp"

namespace rondo {

struct DecodingSpec {
  /// Bytes per replay at a fixed depth, so that the two ends of the rings cost little.
  static constexpr int kRun = 8;

  int capacity = 0;
  std::vector<int> depths;  ///< each gets a job of kRun bytes
  bool exits = false;       ///< whether there is also a job of one byte, in which each row stops for itself
  ops::Sampling sampling;
};

struct WorkloadSpec {
  ModelConfig model;
  OptimizerConfig optimizer;
  int batch = 1;
  int seq_len = 1;
  int accumulate = 1;
  std::vector<int> depths;  ///< each gets a training step
  int deepest_trained = 1;
  int score_depth = 0;  ///< if not 0, a scoring pass measures every depth up to this one, at least `deepest_trained`
  ops::ExitRule token_rule =
      ops::ExitRule::none;               ///< by which tokens stop; with a scoring pass, there is an exiting one too
  std::optional<DecodingSpec> decoding;  ///< of `batch` rows
  bool stack_weight_gradients = false;
  bool recompute = false;
  const Ranks* ranks = nullptr;  ///< optional: a step averages its gradients and figures over them
  bool keep_logits = false;      ///< so that they can be read after a step
  PlanOptions plan;
};

/// A Program that is fed through the rings.
struct Job {
  Program program;
  int input_ids = 0;
  int results = 0;
  double flops = 0;  ///< of a training step
  Tensor logits;     ///< with `keep_logits`: of the mean of all iterations
};

class Workload {
 public:
  Workload(WorkloadSpec spec, Backend backend);
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;

  /// `shortcut` only matters to a dual trajectory.
  [[nodiscard]] const Job& step(int depth, int shortcut = 1) const {
    return steps_.at(kind_of(depth, shortcut)).job.value();
  }
  [[nodiscard]] StepResult step_result(int depth, std::span<const float> values, int shortcut = 1) const;

  // These send FindingRows. An exiting job takes its threshold in the place of a rate.
  [[nodiscard]] const Job& scoring() const { return scoring_.value(); }
  [[nodiscard]] const Job& exiting() const { return exiting_.value(); }

  // For each byte and row, these take a depth to stop at and the next byte of the prompt (or -1), and send the byte
  // that was picked. The second sends it after its FindingRows.
  [[nodiscard]] const Job& decoding(int depth) const { return decoding_.at(depth); }
  [[nodiscard]] const Job& decoding_with_exits() const { return decoding_.at(kWithExits); }
  [[nodiscard]] const DecodingState& decoding_state() const { return decoding_state_.value(); }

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
  static constexpr int kWithExits = 0;

  struct Step {
    std::unique_ptr<Objective> objective;
    std::optional<Job> job;
  };

  [[nodiscard]] StepKind kind_of(int depth, int shortcut) const {
    return {depth, spec_.model.dual_trajectory ? shortcut : 0};
  }
  [[nodiscard]] ModelPass model_in(Pass& pass, int seq_len) const {
    return {pass, spec_.model, parameters_, spec_.deepest_trained, seq_len};
  }
  ops::Receive begin(Job& job, int rows, int seq_len) const;
  void end(Job& job, const Tensor& results) const;
  [[nodiscard]] std::map<StepKind, Step> make_objectives() const;
  [[nodiscard]] ops::Ring make_ring() const;
  Job make_step(StepKind kind, const Objective& objective);
  void average(Program& program, const Tensor& figures) const;
  Job make_scoring(bool exiting);
  Job make_decoding(int depth);

  WorkloadSpec spec_;
  Backend backend_;
  const Family& family_;
  Parameters parameters_;
  Optimizer optimizer_;
  Constants constants_;
  std::map<StepKind, Step> steps_;
  ops::Ring ring_;
  std::optional<Job> scoring_, exiting_;
  std::optional<DecodingState> decoding_state_;
  std::map<int, Job> decoding_;
  MemoryPlan plan_;
};

}  // namespace rondo
