// Settings as people write them: TOML files, and values on a command line.
#pragma once

#include <filesystem>

#include "runtime/settings.hpp"

namespace rondo {

/// A layer of settings. Its keys and values have been checked.
Json read_toml(const std::filesystem::path& file);

/// A layer for each [section], in the order of the file.
std::vector<std::pair<std::string, Json>> read_toml_sections(const std::filesystem::path& file);

std::string to_toml(const Json& value);
std::string to_toml_file(const Json& layer);

/// The value that `text` gives the key `name`: 3e-3, muon, "muon", 1,2,4 and [1, 2, 4] all work.
Json parse_value(std::string_view name, std::string_view text);

}  // namespace rondo
