// Results go to standard output, and messages to standard error.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/tables.hpp"

namespace rondo::cli {

/// A line on standard error. Control characters, which a file name may hold, are shown as '?'.
void say(const std::string& text);
/// The same, but held back until other output follows, so that a refusal stays the only line.
void say_first(std::string text);
/// Says why the program stops.
void say_error(const std::string& text);

/// From now on, all but status lines is appended to `file` too. It is held back until `ready` exists, if that is given.
void keep_log(const std::filesystem::path& file, const std::filesystem::path& ready = {});
/// For when the streams themselves go there.
void end_log();

/// A line of standard error that the next message or status replaces. Only for a terminal.
void show_status(const std::string& text);

void print(const std::string& line);
void print_json(const Json& object);

/// Bytes as they are, with no end of line.
void print_raw(std::string_view bytes);
/// Any bytes as a JSON string. One that is not part of valid UTF-8 becomes \udc80 to \udcff, as in Python's
/// surrogateescape, so that nothing is lost.
std::string json_string(std::string_view bytes);

void print_table(const Table& table);
/// What `evaluate` gives, or a run's log has.
void print_scores(const Json& scores);

}  // namespace rondo::cli
