// Times real training steps, depth by depth.
#pragma once

#include "runtime/stepper.hpp"

namespace rondo {

/// The settings' `data`, or else seeded bytes that are as unevenly spread as those of text. A step's time hardly
/// depends on which.
Corpus corpus_for_timing(const Settings& settings);

/// Trains `steps` steps at each of `depths`, from fresh weights. Returns a history row per depth.
std::vector<profiling::HistoryRow> bench(const Settings& settings, const RunOptions& options);

}  // namespace rondo
