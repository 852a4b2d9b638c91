#include "profiling/history.hpp"

#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <map>
#include <memory>
#include <ranges>

namespace rondo::profiling {
namespace {

namespace fs = std::filesystem;

constexpr int kText = -1;

struct Column {
  const char* name;
  int decimals;
  bool identifies_work = false;  // rows are comparable where all these agree
};

constexpr auto kColumns = std::to_array<Column>({
    {"date", kText},
    {"run_id", kText},
    {"commit", kText},
    {"driver", kText},
    {"source", kText, true},
    {"device", kText, true},
    {"preset", kText, true},
    {"config_hash", kText, true},
    {"batch", 0, true},
    {"seq_len", 0, true},
    {"depth", 0, true},
    {"launch", kText, true},
    {"startup_s", 2},
    {"cold_ms", 4},
    {"warm_ms", 4},
    {"warm_p05_ms", 4},
    {"warm_p95_ms", 4},
    {"warm_from_step", 0},
    {"warm_steps", 0},
    {"tokens_per_s", 0},
    {"tflops", 3},
    {"peak_mib", 1},
    {"loss", 4},
    {"kernels", 0},
    {"host_us", 1},
    {"gpu_busy_pct", 1},
    {"note", kText},
});

/// Without a limit, a large file of another kind would be read whole as one line.
constexpr std::size_t kLongestLine = 4 * kLongestNote;

std::string header() { return fmt::format("{}", fmt::join(kColumns | std::views::transform(&Column::name), "\t")); }

/// A spreadsheet may have put its names in quotes.
bool is_header(std::string line) {
  std::erase(line, '"');
  static const std::string wanted = header();
  return line == wanted;
}

/// Text that cannot end its cell or row, steer a terminal, or be run by a spreadsheet.
std::string inert(std::string text) {
  if (text.size() > kLongestNote + 1)
    throw std::invalid_argument(fmt::format("a cell is over {} bytes long", kLongestNote));
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  const auto first = text.find_first_not_of(' ');
  if (first != std::string::npos && std::strchr("=+-@\"", text[first]) != nullptr) return '\'' + text;
  return text;
}

std::string to_cell(const HistoryRow& row, const Column& column) {
  const auto value = row.find(column.name);
  if (value == row.end() || value->is_null()) return "";
  if (column.decimals == kText) return inert(value->get<std::string>());
  const auto number = value->get<double>();
  return std::isfinite(number) ? fmt::format("{:.{}f}", number, column.decimals) : "";
}

HistoryRow from_cell(std::string cell, const Column& column) {
  if (cell.size() >= 2 && cell.front() == '"' && cell.back() == '"') {  // as a spreadsheet saves it
    cell = cell.substr(1, cell.size() - 2);
    for (auto at = cell.find("\"\""); at != std::string::npos; at = cell.find("\"\"", at + 1)) cell.erase(at, 1);
  }
  if (cell.empty()) return nullptr;
  if (column.decimals == kText) return inert(cell);
  double number = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), number);
  if (error != std::errc{} || end != cell.data() + cell.size() || std::isnan(number) || number < 0 || number >= 1e18) {
    throw std::invalid_argument(fmt::format("{} is \"{}\", not a number like 1234.5", column.name, inert(cell)));
  }
  return column.decimals == 0 ? HistoryRow(std::llround(number)) : HistoryRow(number);
}

std::vector<std::string> cells_of(const std::string& line) {
  std::vector<std::string> cells;
  for (const auto cell : std::views::split(line, '\t')) cells.emplace_back(cell.begin(), cell.end());
  return cells;
}

HistoryRow parse_row(const std::string& line) {
  std::vector<std::string> cells = cells_of(line);
  // An editor that trims white space takes the empty cells off the end, of which there are at most four.
  if (cells.size() > kColumns.size() || cells.size() + 4 < kColumns.size()) {
    throw std::invalid_argument(fmt::format("it has {} cells instead of {}", cells.size(), kColumns.size()));
  }
  cells.resize(kColumns.size());
  HistoryRow row;
  for (std::size_t i = 0; i < kColumns.size(); ++i) row[kColumns[i].name] = from_cell(cells[i], kColumns[i]);
  return row;
}

HistoryRow work_of(const HistoryRow& row) {
  HistoryRow work;
  for (const Column& column : kColumns) {
    if (column.identifies_work) work.push_back(row.at(column.name));
  }
  return work;
}

/// The lines of a history file that are not blank, once its header has been checked.
class Lines {
 public:
  explicit Lines(const fs::path& file) : file_(file), in_(file, std::ios::binary) {
    if (!in_ || fs::is_directory(file)) {
      throw std::invalid_argument(
          fmt::format("cannot read {}: {}", file.string(), std::strerror(in_ ? EISDIR : errno)));
    }
    const auto first = next();
    has_header = first.has_value();
    if (first && !is_header(*first)) {
      throw std::invalid_argument(
          fmt::format("{} is not a history file: its first line is not the header (date, run_id, commit ... between "
                      "tabs, in UTF-8)",
                      file.string()));
    }
  }

  std::optional<std::string> next() {
    while (in_.getline(line_.data(), kLongestLine)) {
      std::string_view text(line_.data(), in_.gcount() - (in_.eof() ? 0 : 1));
      if (number++ == 0 && text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
      if (text.ends_with('\r')) text.remove_suffix(1);
      if (text.find_first_not_of(" \t") != std::string_view::npos) return std::string(text);
    }
    if (in_.eof()) return std::nullopt;
    throw std::invalid_argument(
        fmt::format("{} is not a history file: line {} is too long", file_.string(), number + 1));
  }

  int number = 0;
  bool has_header = false;

 private:
  fs::path file_;
  std::ifstream in_;
  std::array<char, kLongestLine> line_{};
};

}  // namespace

HistoryRow as_stored(const HistoryRow& row) {
  HistoryRow stored;
  for (const Column& column : kColumns) stored[column.name] = from_cell(to_cell(row, column), column);
  return stored;
}

void check_appendable(const fs::path& file) {
  const bool exists = fs::exists(file);
  if (exists) Lines{file};
  if (access((exists ? file : fs::absolute(file).parent_path()).c_str(), W_OK) != 0) {
    throw std::invalid_argument(fmt::format("cannot write {}: {}", file.string(), std::strerror(errno)));
  }
}

void append_history(const fs::path& file, std::span<const HistoryRow> rows) {
  const auto fail = [&] {
    throw std::system_error(errno, std::generic_category(), "cannot append to " + file.string());
  };
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> out(std::fopen(file.c_str(), "a+"), std::fclose);
  if (!out || flock(fileno(out.get()), LOCK_EX) != 0) fail();
  const int descriptor = fileno(out.get());
  const off_t size = lseek(descriptor, 0, SEEK_END);
  char last = '\n';
  if (size > 0 && pread(descriptor, &last, 1, size - 1) != 1) fail();

  std::string text = last == '\n' ? "" : "\n";
  if (!Lines(file).has_header) text += header() + "\n";
  for (const HistoryRow& row : rows) {
    const auto cells = kColumns | std::views::transform([&](const Column& column) { return to_cell(row, column); });
    text += fmt::format("{}\n", fmt::join(cells, "\t"));
  }
  errno = ENOSPC;  // what a short write means
  if (write(descriptor, text.data(), text.size()) == std::ssize(text)) return;
  [[maybe_unused]] const int undone = ftruncate(descriptor, size);  // half a row would spoil the file
  fail();
}

std::vector<HistoryRow> read_history(const fs::path& file) {
  Lines lines(file);
  std::vector<HistoryRow> rows;
  while (const auto line = lines.next()) {
    if (is_header(*line)) continue;  // two files joined, or created on two branches and merged
    try {
      rows.push_back(parse_row(*line));
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("{}, line {}: {}", file.string(), lines.number, error.what()));
    }
  }
  return rows;
}

std::vector<Comparison> compare_newest(std::span<const HistoryRow> rows) {
  if (rows.empty()) return {};
  // By date, since a merge may put older rows after newer ones; among equals, the last.
  const auto date = [](const HistoryRow& row) -> const HistoryRow& { return row.at("date"); };
  const HistoryRow& newest = std::ranges::max_element(rows | std::views::reverse, {}, date)->at("run_id");
  std::map<HistoryRow, std::vector<double>> times_of_work;
  for (const HistoryRow& row : rows) {
    if (row.at("run_id") != newest && !row.at("warm_ms").is_null())
      times_of_work[work_of(row)].push_back(row.at("warm_ms"));
  }
  for (auto& [work, times] : times_of_work) std::ranges::sort(times);
  std::vector<Comparison> comparisons;
  for (const HistoryRow& row : rows) {
    if (row.at("run_id") != newest) continue;
    const std::span earlier = row.at("warm_ms").is_null() ? std::span<double>{} : times_of_work[work_of(row)];
    const std::size_t count = earlier.size();
    comparisons.push_back(
        {row, static_cast<int>(count), count == 0 ? 0 : (earlier[(count - 1) / 2] + earlier[count / 2]) / 2});
  }
  return comparisons;
}

}  // namespace rondo::profiling
