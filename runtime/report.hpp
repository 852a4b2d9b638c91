#pragma once

#include <filesystem>
#include <span>
#include <string>

namespace rondo {

/// One HTML page, with no script and nothing to fetch, about run folders, experiment folders and history files.
std::string make_report(std::span<const std::filesystem::path> sources);

}  // namespace rondo
