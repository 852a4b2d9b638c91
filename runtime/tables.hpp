// Results as tables of text, for the terminal and the report alike. The first row of each is its heading.
#pragma once

#include "runtime/settings.hpp"

namespace rondo {

struct Table {
  std::string alignment;  ///< '<' or '>' for each column
  std::vector<std::vector<std::string>> rows;
};

/// A dash for null.
std::string cell(const Json& value, int decimals = 0);

/// Of history rows: the columns that say what ran and how long it took.
Table history_table(std::span<const Json> rows);
Table depth_table(const Json& scores);
Table frontier_table(const Json& frontier);
std::string frontier_conclusion(const Json& frontier);
Table arm_table(const Json& experiment);
std::string arm_conclusion(const Json& experiment);

}  // namespace rondo
