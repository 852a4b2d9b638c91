// Text files of lines, however an editor saved them.
#pragma once

#include <filesystem>
#include <functional>

#include "runtime/settings.hpp"

namespace rondo {

/// Visits each line that is not empty, without its end or a byte order mark. A refusal gets the line's number, and the
/// file's name or else `name`.
void for_each_line(const std::filesystem::path& file, const std::function<void(std::string_view)>& visit,
                   const std::filesystem::path& name = {});

inline bool is_blank(std::string_view line) { return line.find_first_not_of(" \t") == std::string_view::npos; }

/// Refuses anything but a JSON object.
Json parse_object(std::string_view line);

}  // namespace rondo
