#include "tools/output.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <bit>
#include <cstdio>
#include <utility>

#include "runtime/scoring.hpp"

namespace rondo::cli {
namespace {

std::string held_back;
bool status_shown = false;
bool line_open = false;

struct Log {
  void write(std::string_view bytes) {
    waiting += bytes;
    if (!file && (ready.empty() || std::filesystem::exists(ready))) file.emplace(path, O_WRONLY | O_CREAT | O_APPEND);
    if (file) file->write(bytes_of(std::exchange(waiting, {})));
  }

  std::filesystem::path path, ready;
  std::string waiting;
  std::optional<File> file;
};

std::unique_ptr<Log> kept_log;

/// A log that fails is dropped, so that the error can be said.
void write_log(std::string_view bytes) {
  std::unique_ptr<Log> log = std::move(kept_log);
  if (log) log->write(bytes);
  kept_log = std::move(log);
}

void write(std::FILE* stream, std::string_view bytes) {
  if (std::exchange(status_shown, false)) std::fputs("\r\033[K", stderr);
  if (!held_back.empty()) say(std::exchange(held_back, {}));
  // Raw text may have left a line of the terminal open.
  if (stream == stderr && std::exchange(line_open, false) && isatty(STDOUT_FILENO) != 0) std::fputc('\n', stderr);
  if (stream == stdout) line_open = !bytes.ends_with('\n');
  std::fwrite(bytes.data(), 1, bytes.size(), stream);
  if (bytes.ends_with('\n')) write_log(bytes);
  if (std::fflush(stream) != 0 && stream == stdout)
    throw std::system_error(errno, std::generic_category(), "cannot print");
}

void emit(std::FILE* stream, std::string line, const char* end = "\n") {
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  write(stream, line + end);
}

}  // namespace

void say(const std::string& text) { emit(stderr, text); }

void keep_log(const std::filesystem::path& file, const std::filesystem::path& ready) {
  kept_log = std::make_unique<Log>();
  kept_log->path = file;
  kept_log->ready = ready;
  write_log("");
}

void end_log() {
  write_log("");
  kept_log.reset();
}

void say_first(std::string text) { held_back = std::move(text); }

void say_error(const std::string& text) {
  held_back.clear();
  try {
    say("rondo: " + text);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // Only the log has failed, and the error has been said.
  }
}

void show_status(const std::string& text) {
  emit(stderr, text, "");
  status_shown = true;
}

void print(const std::string& line) { emit(stdout, line); }

void print_json(const Json& object) { print(object.dump(-1, ' ', true, Json::error_handler_t::replace)); }

void print_raw(std::string_view bytes) { write(stdout, bytes); }

std::string json_string(std::string_view bytes) {
  std::string text = "\"";
  while (!bytes.empty()) {
    const auto lead = static_cast<unsigned char>(bytes[0]);
    const std::string_view character = bytes.substr(0, std::max(std::countl_one(lead), 1));
    const auto dumped = [&](Json::error_handler_t invalid) { return Json(character).dump(-1, ' ', false, invalid); };
    const std::string quoted = dumped(Json::error_handler_t::ignore);
    const bool valid = quoted == dumped(Json::error_handler_t::replace);
    text += valid ? quoted.substr(1, quoted.size() - 2) : fmt::format("\\udc{:02x}", lead);
    bytes.remove_prefix(valid ? character.size() : 1);
  }
  return text + '"';
}

void print_table(const Table& table) {
  std::vector<std::size_t> widths(table.alignment.size());
  for (const auto& row : table.rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : table.rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      line += table.alignment[i] == '<' ? fmt::format("{:<{}}  ", row[i], widths[i])
                                        : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    print(line.erase(line.find_last_not_of(' ') + 1));
  }
}

void print_scores(const Json& scores) {
  const Unit unit = unit_of(scores);
  if (scores["depths"].size() == 1 && scores["depths"][0]["depth"] == 1 &&
      scores["depths"][0]["skip_ratio"] == 0) {  // it has no other
    print(fmt::format("{} {} on {} {}s", cell(scores["oracle_bpb"], 4), unit.of_loss(), cell(scores["bytes"]),
                      unit.item()));
    return;
  }
  print(fmt::format("{0} on {1} {2}s; an oracle that picked each {2}'s depth would get {3}", unit.of_loss(),
                    cell(scores["bytes"]), unit.item(), cell(scores["oracle_bpb"], 4)));
  print_table(depth_table(scores));
  if (scores.contains("frontier")) {
    const Json& frontier = scores["frontier"];
    print("");
    print(fmt::format("exits by {}, {} by {}, on {} {}s", cell(frontier["rule"]), cell(frontier["scope"]),
                      cell(frontier["scope"]), cell(frontier["bytes"]), unit.item()));
    print_table(frontier_table(frontier));
    print(frontier_conclusion(frontier));
  }
  if (scores.contains("advice")) print(scores["advice"]);
}

}  // namespace rondo::cli
