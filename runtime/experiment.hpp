// Trains arms over several seeds and compares them. Each run has its folder, so an interrupted experiment goes on.
#pragma once

#include "runtime/trainer.hpp"

namespace rondo {

enum class Protocol : std::uint8_t { depth, latent_loop };

struct ExperimentRequest {
  std::filesystem::path out;
  Layers layers;               ///< that all arms share; the seeds count up from theirs
  std::filesystem::path arms;  ///< a TOML file with a section per arm; empty for a protocol
  int seeds = 5;
  bool equal_flops = false;  ///< instead of equal steps
  RunOptions options;
  const std::atomic<bool>* interrupted = nullptr;
  Protocol protocol = Protocol::depth;
};

/// What compare_arms gives, which is also written to ab.json. Null if it was interrupted.
Json run_experiment(const ExperimentRequest& request, const Notify& notify);

}  // namespace rondo
