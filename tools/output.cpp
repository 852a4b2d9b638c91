#include "tools/output.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <utility>

namespace rondo::cli {
namespace {

std::string held_back;
bool status_shown = false;

void emit(std::FILE* stream, std::string line, const char* end = "\n") {
  if (std::exchange(status_shown, false)) std::fputs("\r\033[K", stderr);
  if (!held_back.empty()) emit(stderr, std::exchange(held_back, {}));
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  fmt::print(stream, "{}{}", line, end);
  if (std::fflush(stream) != 0 && stream == stdout)
    throw std::system_error(errno, std::generic_category(), "cannot print");
}

std::string cell(const Json& value, int decimals = 0) {
  if (value.is_null()) return "-";
  return value.is_string() ? value.get<std::string>() : fmt::format("{:.{}f}", value.get<double>(), decimals);
}

}  // namespace

void say(const std::string& text) { emit(stderr, text); }

void say_first(std::string text) { held_back = std::move(text); }

void say_error(const std::string& text) {
  held_back.clear();
  say("rondo: " + text);
}

void show_status(const std::string& text) {
  emit(stderr, text, "");
  status_shown = true;
}

void print(const std::string& line) { emit(stdout, line); }

void print_json(const Json& object) { print(object.dump(-1, ' ', true, Json::error_handler_t::replace)); }

std::vector<std::string> format_table(const Table& table, std::string_view alignment) {
  std::vector<std::size_t> widths(alignment.size());
  for (const auto& row : table) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::vector<std::string> lines;
  for (const auto& row : table) {
    std::string& line = lines.emplace_back();
    for (std::size_t i = 0; i < row.size(); ++i) {
      line +=
          alignment[i] == '<' ? fmt::format("{:<{}}  ", row[i], widths[i]) : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    line.erase(line.find_last_not_of(' ') + 1);
  }
  return lines;
}

void print_table(const Table& table, std::string_view alignment) {
  std::ranges::for_each(format_table(table, alignment), print);
}

void print_history(std::span<const Json> rows) {
  Table table{{"date", "commit", "source", "device", "preset", "rows", "launch", "depth", "cold ms", "warm ms", "p05",
               "p95", "warm steps", "tokens/s", "TFLOP/s", "note"}};
  for (const Json& r : rows) {
    const std::string range =
        r["warm_steps"].is_null() ? "-" : fmt::format("{} from {}", cell(r["warm_steps"]), cell(r["warm_from_step"]));
    table.push_back({cell(r["date"]).substr(0, 10), cell(r["commit"]), cell(r["source"]), cell(r["device"]),
                     cell(r["preset"]), cell(r["batch"]) + "x" + cell(r["seq_len"]), cell(r["launch"]),
                     cell(r["depth"]), cell(r["cold_ms"], 3), cell(r["warm_ms"], 3), cell(r["warm_p05_ms"], 3),
                     cell(r["warm_p95_ms"], 3), range, cell(r["tokens_per_s"]), cell(r["tflops"], 2),
                     r["note"].is_null() ? "" : cell(r["note"])});
  }
  print_table(table, "<<<<<><>>>>>>>><");
}

void print_scores(const Json& scores) {
  print(fmt::format("bits per byte on {} bytes", cell(scores["bytes"])));
  Table table{{"depth", "mean of 1..depth", "that iteration alone", ""}};
  for (const Json& s : scores["depths"]) {
    const char* untrained = s["extrapolated"] ? "extrapolated" : "mean not trained; read the iteration alone";
    table.push_back({cell(s["depth"]), cell(s["bpb"], 4), cell(s["bpb_alone"], 4), s["trained"] ? "" : untrained});
  }
  print_table(table, ">>><");
}

}  // namespace rondo::cli
