// Keeps an engine fed with training steps and times them. `train` and `bench` share it, so they time the same thing.
#pragma once

#include "graphs/engine.hpp"
#include "profiling/history.hpp"
#include "profiling/step_timer.hpp"
#include "runtime/dataset.hpp"

namespace rondo {

/// Where and how steps run, and what to call them in a history file.
struct RunOptions {
  Device device;
  Launch launch = Launch::graph;
  std::string note;
};

class Stepper {
 public:
  struct Step {
    Index number = 0;
    int depth = 0;
    double rate = 0;
    int shortcut = 1;
  };
  /// Called for each step in order, some steps after it was submitted.
  using Finished = std::function<void(const Step&, const StepResult&)>;

  /// Make it as soon as the engine is ready: that is when start-up ends.
  Stepper(Engine& engine, const RowOrder& rows, Finished finished);

  /// Waits only if it is far ahead. With `alone`, also for this step, inside its NVTX range.
  void submit(const Step& step, bool alone = false);
  /// Waits for all steps. The time until the next one is not counted.
  void drain();

  [[nodiscard]] std::vector<profiling::DepthTimes> times() const { return timer_.summary(); }
  /// A row per depth that ran.
  [[nodiscard]] std::vector<profiling::HistoryRow> history(const char* source, const Settings& settings,
                                                           const RunOptions& options) const;

 private:
  void collect();

  Engine& engine_;
  const RowOrder& rows_;
  Finished finished_;
  double startup_s_;
  std::size_t lead_ = 4;  // most steps in flight: few if they are long, since a pause must wait for them
  std::deque<Step> pending_;
  profiling::StepTimer timer_;
  std::map<int, double> last_loss_;
};

}  // namespace rondo
