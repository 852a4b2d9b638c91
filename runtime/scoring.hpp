// Bits per byte at each depth, from one pass over a fixed window.
#pragma once

#include "runtime/corpus.hpp"
#include "runtime/run_folder.hpp"

namespace rondo {

struct DepthScore {
  int depth = 0;
  bool trained = false;       ///< whether the mean of this many iterations was ever in the loss
  bool extrapolated = false;  ///< deeper than any that was trained
  double bpb = 0;             ///< of the mean of the first `depth` iterations
  double bpb_alone = 0;       ///< of iteration `depth` alone
};

struct Scores {
  Index bytes = 0;
  std::vector<DepthScore> depths;

  [[nodiscard]] Json to_json() const;
};

/// Scores the first `eval_bytes` targets of `corpus`, whatever the batch size, with the engine's scoring pass.
Scores score(Engine& engine, const Corpus& corpus, const Settings& settings);

struct EvalRequest {
  std::filesystem::path model;
  Layers layers;                  ///< over the model's own settings
  std::vector<std::string> data;  ///< empty for the run's own held-out data
  std::vector<int> depths;        ///< empty for 1 to the deepest trained
  Device device;
  Launch launch = Launch::graph;
};

Scores evaluate(const EvalRequest& request, const Notify& notify);

}  // namespace rondo
