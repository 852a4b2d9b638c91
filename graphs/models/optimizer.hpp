// Clipping, Muon and AdamW as the last ops of a step.
#pragma once

#include "graphs/models/constants.hpp"
#include "graphs/models/parameters.hpp"
#include "kernels/optimizer/optimizer.hpp"

namespace rondo {

struct OptimizerConfig : ops::OptimizerConstants {
  bool muon = true;
  int newton_schulz_steps = 5;  ///< at least 3
  double muon_scale = 0.2;
};

class Optimizer {
 public:
  /// `parameters` must outlive it.
  Optimizer(const OptimizerConfig& config, const Parameters& parameters);

  struct Step {
    Tensor losses;  ///< all must be finite for the step to count
    Tensor rate;
    Tensor verdict;  ///< gets the columns of ops::Verdict
  };
  void append(Program& program, Constants& constants, const Step& step) const;

  [[nodiscard]] std::vector<StateTensor> state() const;

 private:
  /// Those that no op has measured yet. A large model takes several ops, each as soon as its gradients are complete.
  void measure_rows(Program& program) const;
  [[nodiscard]] std::vector<const Parameter*> muon_matrices() const;
  [[nodiscard]] ops::WeightUpdate update_of(const Step& step, int begin, int end, bool decayed) const;

  OptimizerConfig config_;
  const Parameters& parameters_;
  int muon_rows_;  // flat rows before this one have Muon, and the rest AdamW
  Tensor first_, second_, count_, sums_;
};

}  // namespace rondo
