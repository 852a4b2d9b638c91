// All that `rondo fit` says of some runs.
#pragma once

#include <filesystem>
#include <optional>

#include "runtime/settings.hpp"

namespace rondo {

/// A law and a compute-optimal frontier for each architecture, and the compute that each saves against the first, at
/// `loss` or else along that one's frontier. docs/formats.md describes the object.
Json fit_runs(std::span<const std::filesystem::path> runs, std::optional<double> loss = {});

}  // namespace rondo
