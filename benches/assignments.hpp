// Settings as the benchmarks write them.
#pragma once

#include <sstream>

#include "runtime/settings_text.hpp"

namespace rondo {

/// Of words like `batch=3`, with spaces between them.
inline Json layer_of(const std::string& assignments) {
  Json layer = Json::object();
  std::istringstream words(assignments);
  for (std::string word; words >> word;) {
    const std::string name = word.substr(0, word.find('='));
    layer[name] = parse_value(name, word.substr(word.find('=') + 1));
  }
  return layer;
}

}  // namespace rondo
