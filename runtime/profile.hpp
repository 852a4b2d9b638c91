// Where the time of a step goes, from the records of real replays.
#pragma once

#include "runtime/settings.hpp"

namespace rondo {

/// The most that this device was seen to do.
struct Ceilings {
  double tflops = 0;
  double gb_per_s = 0;
};

/// Times a large matrix product on random numbers, and a large copy, in bursts too short to heat the card.
Ceilings measure_ceilings(const Device& device);

/// All ops of one name, per step.
struct OpProfile {
  std::string name;
  int calls = 0;
  double us = 0;
  double critical_us = 0;  ///< the part of it on the longest chain of dependent ops
  double flops = 0;
  double bytes = 0;
  std::map<std::string, double> kernel_us;

  [[nodiscard]] double tflops() const { return flops / us * 1e-6; }
  [[nodiscard]] double gb_per_s() const { return bytes / us * 1e-3; }
};

/// Means over the replays.
struct Profile {
  int depth = 0;
  Index from_step = 0;
  Index to_step = 0;
  int kernels = 0;
  double step_us = 0;  ///< from the start of its first kernel to the end of its last
  double busy_us = 0;  ///< with at least one kernel running
  Ceilings ceilings;
  std::vector<OpProfile> ops;  ///< slowest first
  Json timeline;               ///< of the last replay, in the Trace Event format that Perfetto opens
};

/// `spans` are whole replays of `program`, one after another.
Profile analyze(const Program& program, std::vector<TraceSpan> spans, int replays, bool serial);

/// Trains some steps of the deepest depth, and analyzes the warm ones.
Profile profile(const Settings& settings, const Device& device, bool serial);

}  // namespace rondo
