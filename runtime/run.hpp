// Everything about a training run that can be settled, and refused, without a device.
#pragma once

#include "runtime/trainer.hpp"

namespace rondo {

/// Those of the request, or one alone.
const Ranks& ranks_of(const TrainRequest& request);

struct Run {
  Run(const TrainRequest& request, const Notify& notify);

  [[nodiscard]] bool leads() const { return ranks.index == 0; }
  [[nodiscard]] bool finished() const { return progress.step == settings.steps; }
  /// Also keeps the first rank from changing the folder before all have read it.
  void check_ranks_agree(const Device& device) const;

  const Ranks& ranks;
  RunFolder folder;
  bool existed;
  bool branched = false;  // just now
  std::unique_ptr<Checkpoint> saved;
  std::optional<Start> start;  // if nothing was saved
  Settings settings;
  Progress progress;
  Dataset dataset;

 private:
  /// The log and the best score start afresh.
  void branch(std::unique_ptr<Checkpoint> mainline, Layers layers);
  void adopt(const char* what, std::string& digest, const Corpus& corpus) const;
};

}  // namespace rondo
