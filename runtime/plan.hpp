// What a training run would take, with no device and no allocation.
#pragma once

#include <filesystem>

#include "runtime/settings.hpp"

namespace rondo {

/// Parameters, memory, and each depth's ops and FLOPs. `dot` is optional, and gets the deepest step for Graphviz.
Json plan(const Settings& settings, Backend backend, const std::filesystem::path& dot = {});

}  // namespace rondo
