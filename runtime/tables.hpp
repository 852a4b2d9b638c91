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
/// Of the arms that were matched to a budget. Empty if none was.
Table budget_table(const Json& experiment);
Table match_table(const std::string& arch, const Json& layer, const Json& deviation_pct);
/// Each with its title.
std::vector<std::pair<std::string, Table>> fit_tables(const Json& fit);
std::string arm_conclusion(const Json& experiment);

}  // namespace rondo
