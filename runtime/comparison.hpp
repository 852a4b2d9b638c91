// Which arms of an experiment to keep, from their results over the same seeds.
#pragma once

#include <optional>

#include "runtime/settings.hpp"
#include "runtime/statistics.hpp"

namespace rondo {

/// One arm with one seed.
struct RunResult {
  std::vector<double> curve;  ///< bits per byte by depth, on the first window
  double confirming_bpb = 0;  ///< at the deepest, on the second
  double step_ms = 0;         ///< 0 if every step was cold
  double floor_share = 0;     ///< with a decider: of rows that stop at depth 2
  bool beats_fixed = false;   ///< and whether its frontier is below the fixed depths

  [[nodiscard]] bool timed() const { return step_ms > 0; }

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(RunResult, curve, confirming_bpb, step_ms, floor_share, beats_fixed)
};

struct Arm {
  std::string name;
  Json settings;  ///< a layer over those that all arms share

  // Besides being worse than `rival`, these drop it.
  std::size_t rival = 0;
  std::optional<double> most_slowdown;  ///< against the first arm's steps
  bool needs_depth_gain = false;
  bool needs_useful_decider = false;

  Json deviation_pct;           ///< optional: from the budget that it was matched to
  std::vector<RunResult> runs;  ///< by seed
};

/// The index of the one among `candidates` that is best on the second window.
std::size_t best_of(std::span<const Arm> arms, std::initializer_list<std::size_t> candidates);

/// `arms`, a row each, and the `winner`, as docs/formats.md lists them. The first arm is the reference.
Json compare_arms(std::span<const Arm> arms);

}  // namespace rondo
