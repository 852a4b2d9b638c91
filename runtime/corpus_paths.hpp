#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "runtime/settings.hpp"

namespace rondo {

/// The files that `paths` stand for, in order. A folder stands for all files below it, each folder's entries sorted by
/// the bytes of their names. It leaves out what is hidden or empty, and rondo's own runs, experiments and cache.
std::vector<std::string> files_of(std::span<const std::string> paths);

/// Whether `file` is, or would be, somewhere below `folder`.
bool lies_in(const std::filesystem::path& file, const std::filesystem::path& folder);

/// Refuses a file to write that is, or would become, part of the `data` or `eval` of a layer of settings.
void check_outside_data(const std::filesystem::path& written, const Json& layer);

}  // namespace rondo
