// Trains the run in a folder, from its start or from where it stopped.
#pragma once

#include <atomic>

#include "runtime/run_folder.hpp"
#include "runtime/stepper.hpp"

namespace rondo {

struct TrainRequest {
  std::filesystem::path out;
  Layers layers;  ///< over the run's own settings, if `out` holds one
  RunOptions options;
  std::filesystem::path history;  ///< optional: gets the rows too, besides the run's own file
  std::optional<Index> stop_after;
  std::optional<std::pair<Index, Index>> profile_steps;  ///< the first and the last to bracket for Nsight
  const std::atomic<bool>* interrupted = nullptr;        ///< optional: once true, the run saves and pauses
  std::filesystem::path branch_from;  ///< optional: a new run goes on from this MODEL, with its settings
  const Ranks* ranks =
      nullptr;  ///< optional: all make the same request, and only the first writes, scores and is observed
};

struct TrainStatus {
  Index step = 0;
  Index steps = 0;
  double loss = 0;  ///< a moving average
  double rate = 0;
  double tokens_per_s = 0;  ///< on the wall clock, since this process's first step
  double seconds_left = 0;
};

/// Hears what happens, on the thread that trains. Nothing here should take long.
class TrainObserver {
 public:
  virtual ~TrainObserver() = default;
  virtual void message(const std::string& /*text*/) {}
  /// Nothing more can be refused, and the first step comes next.
  virtual void started() {}
  virtual void stepped(const TrainStatus& /*status*/) {}
  /// A line of metrics.jsonl about training, and the timers so far.
  virtual void logged(const Json& /*record*/, const std::vector<profiling::DepthTimes>& /*times*/) {}
  virtual void scored(const Json& /*record*/) {}
};

struct TrainResult {
  Index step = 0;
  bool finished = false;
  std::vector<profiling::DepthTimes> times;
  bool interrupted = false;  ///< on any rank
};

/// Bad input is refused, with a std::invalid_argument, before anything is written.
TrainResult train(const TrainRequest& request, TrainObserver& of_first_rank);

}  // namespace rondo
