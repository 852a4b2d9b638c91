// history.tsv: one row per depth of each timed run. docs/formats.md describes the columns.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <vector>

namespace rondo::profiling {

/// An object with a key per column. A cell that does not apply is null, or absent in a row that is still being made.
using HistoryRow = nlohmann::ordered_json;

inline constexpr std::size_t kLongestNote = 4096;

/// `row` with every column in order, its numbers rounded and its text made safe, exactly as a file would hold it.
HistoryRow as_stored(const HistoryRow& row);

/// Throws unless rows could be appended to `file`, which it does not create.
void check_appendable(const std::filesystem::path& file);

/// Creates the file if need be. Several processes may append at once.
void append_history(const std::filesystem::path& file, std::span<const HistoryRow> rows);

std::vector<HistoryRow> read_history(const std::filesystem::path& file);

struct Comparison {
  static constexpr double kTolerance = 1.05;

  HistoryRow row;
  int earlier_rows = 0;  ///< that ran the same work on the same device, and have a warm time
  double earlier_median_ms = 0;

  [[nodiscard]] bool slower() const {
    return earlier_rows > 0 && row.at("warm_ms").get<double>() > kTolerance * earlier_median_ms;
  }
};

/// Each row of the newest run beside the rows before it.
std::vector<Comparison> compare_newest(std::span<const HistoryRow> rows);

}  // namespace rondo::profiling
