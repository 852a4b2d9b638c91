// The log records of metrics.jsonl. They hold no times, so the same run always writes the same file.
#pragma once

#include <filesystem>

#include "runtime/settings.hpp"

namespace rondo {

/// Visits the records of a log that may still be growing, or only those whose text holds `word`.
void read_log(const std::filesystem::path& file, const std::function<void(const Json&)>& visit,
              std::string_view word = "");

/// The steps since the last log record.
class Interval {
 public:
  /// From what `save` returned, or null for a new run.
  explicit Interval(const Json& saved);

  void add(const StepResult& result);
  /// The record of the steps up to `step`. Starts the next interval.
  Json close(Index step, double rate, double epochs);

  [[nodiscard]] Json save() const;
  [[nodiscard]] Index skipped_in_run() const { return skipped_; }

 private:
  /// Losses and norms are summed over the steps that were not skipped.
  struct Sums {
    Index steps = 0;
    Index counted = 0;
    double loss = 0;
    double objective = 0;
    double gradient_norm = 0;
    std::vector<Index> depth_draws, iteration_counts;
    std::vector<double> iteration_losses, displacements;
    Index decider_steps = 0;
    double decider_loss = 0;

    NLOHMANN_DEFINE_TYPE_INTRUSIVE(Sums, steps, counted, loss, objective, gradient_norm, depth_draws, iteration_counts,
                                   iteration_losses, displacements, decider_steps, decider_loss)
  };

  Sums sums_;
  std::vector<Gauge> gauges_;  // sums too
  Index skipped_ = 0;
};

}  // namespace rondo
