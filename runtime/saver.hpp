// Writes a run's checkpoints while it goes on training.
#pragma once

#include <future>

#include "runtime/run_folder.hpp"

namespace rondo {

class Saver {
 public:
  struct Names {
    bool best = false, kept = false, latest = false;
  };

  /// Waits for the save before, and for the copy from the device. `log` is synced before the checkpoint that counts it.
  void save(const Engine& engine, const Settings& settings, const Progress& progress, const RunFolder& folder,
            const File& log, Names names);
  /// Throws if a save has failed. With `wait`, only once it is over.
  void check(bool wait);

 private:
  Snapshot snapshot_;
  std::future<void> writing_;
};

}  // namespace rondo
