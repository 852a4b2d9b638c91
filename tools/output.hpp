// Results go to standard output, and messages to standard error.
#pragma once

#include <string>
#include <vector>

#include "runtime/settings.hpp"

namespace rondo::cli {

/// A line on standard error. Control characters, which a file name may hold, are shown as '?'.
void say(const std::string& text);
/// The same, but held back until other output follows, so that a refusal stays the only line.
void say_first(std::string text);
/// Says why the program stops.
void say_error(const std::string& text);

/// A line of standard error that the next message or status replaces. Only for a terminal.
void show_status(const std::string& text);

void print(const std::string& line);
void print_json(const Json& object);

/// The first row is the heading. `alignment` has '<' or '>' for each column.
using Table = std::vector<std::vector<std::string>>;
std::vector<std::string> format_table(const Table& table, std::string_view alignment);
void print_table(const Table& table, std::string_view alignment);

/// Rows of a history file: the columns that say what ran and how long it took.
void print_history(std::span<const Json> rows);

/// What Scores::to_json gives.
void print_scores(const Json& scores);

}  // namespace rondo::cli
