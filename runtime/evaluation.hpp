// All that `rondo eval` says of a model.
#pragma once

#include "runtime/corpus.hpp"
#include "runtime/exit_policy.hpp"

namespace rondo {

/// A saved model, to be run under other settings than it was trained with.
struct SavedModel {
  /// `layers` may change how it is run, and not what it is.
  SavedModel(const std::filesystem::path& path, const Layers& layers, const Notify& notify);

  /// With no training steps.
  [[nodiscard]] WorkloadSpec workload() const;

  [[nodiscard]] Unit unit() const { return checkpoint->progress().unit; }

  std::unique_ptr<Checkpoint> checkpoint;
  Settings settings;
};

/// Throws unless a pass can run at this depth.
void check_depth(int depth);

/// Why `corpus` is too small to judge anything on, or nothing.
std::string too_little_for_verdict(const Corpus& corpus, const Settings& settings);

struct EvalRequest {
  std::filesystem::path model;
  Layers layers;
  std::vector<std::string> data;  ///< empty for the run's own held-out data
  std::vector<int> depths;        ///< empty for 1 to the deepest trained
  Device device;
  Launch launch = Launch::graph;
  std::optional<ExitPolicy> exit;
};

/// The object that docs/formats.md describes.
Json evaluate(const EvalRequest& request, const Notify& notify);

/// Leaves the frontier of `scores` in the run's folder, for a report.
void keep_frontier(const RunFolder& run, const Json& scores);

}  // namespace rondo
