// What an exit rule trades, threshold by threshold.
#pragma once

#include "runtime/exit_policy.hpp"
#include "runtime/scoring.hpp"

namespace rondo {

/// The frontier on `first`, as docs/formats.md lists it. With `second`, a threshold is picked there. For a policy by
/// token, the engine must have an exiting pass.
Json frontier(Engine& engine, const ExitPolicy& policy, const Window& first, const Window* second);

}  // namespace rondo
