#include "runtime/settings_text.hpp"

#include <fmt/core.h>
#include <toml++/toml.h>

#include <charconv>
#include <sstream>

#include "runtime/files.hpp"
#include "runtime/refusal.hpp"

namespace rondo {
namespace {

constexpr std::size_t kLargestFile = 16 << 20;

Json to_json(const toml::node& node) {
  if (const auto* list = node.as_array()) {
    Json items = Json::array();
    for (const toml::node& item : *list) items.push_back(to_json(item));
    return items;
  }
  if (const auto* number = node.as_integer()) return number->get();
  if (const auto* number = node.as_floating_point(); number != nullptr && std::isfinite(number->get()))
    return number->get();
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* truth = node.as_boolean()) return truth->get();
  std::ostringstream other;  // no key takes it, but the error can show it
  node.visit([&](const auto& value) { other << value; });
  return other.str();
}

/// `text` as a TOML value, if it is one.
std::optional<Json> toml_value(std::string_view text) {
  try {
    const toml::table table = toml::parse(fmt::format("value = {}", text));
    if (table.size() == 1) return to_json(*table.get("value"));
  } catch (const toml::parse_error&) {  // NOLINT(bugprone-empty-catch): then it is not one
  }
  return std::nullopt;
}

Json layer_of(const toml::table& table) {
  Json layer = Json::object();
  for (const auto& [name, value] : table) {
    if (value.is_table()) refuse("[{}] is a section, and settings are flat", name.str());
    layer[find_key(name.str()).name] = to_json(value);
  }
  Json checked = layer;
  if (checked.value("depths", Json()) == "all") checked.erase("depths");
  Settings().apply(checked);
  return layer;
}

/// Whatever goes wrong is said of the file.
template <class Read>
auto read_table(const std::filesystem::path& file, Read read) {
  const MappedFile text(file);
  try {
    if (text.bytes().size() > kLargestFile) throw std::invalid_argument("it is over 16 MiB, too large for settings");
    return read(toml::parse(text.text()));
  } catch (const toml::parse_error& error) {
    refuse("{}, line {}: {}", file.string(), error.source().begin.line, error.description());
  } catch (const std::invalid_argument& error) {
    refuse("{}: {}", file.string(), error.what());
  }
}

}  // namespace

Json read_toml(const std::filesystem::path& file) { return read_table(file, layer_of); }

std::vector<std::pair<std::string, Json>> read_toml_sections(const std::filesystem::path& file) {
  return read_table(file, [](const toml::table& table) {
    std::vector<std::pair<std::string, Json>> sections;
    for (const auto& [name, value] : table) {
      if (!value.is_table()) refuse("{} stands outside any [section]", name.str());
      sections.emplace_back(name.str(), layer_of(*value.as_table()));
    }
    std::ranges::sort(sections, {}, [&](const auto& section) { return table.get(section.first)->source().begin.line; });
    return sections;
  });
}

// JSON's numbers, lists and strings are TOML's too, but for one character that only TOML must escape.
std::string to_toml(const Json& value) {
  std::string text;
  for (const char c : value.dump()) text += c == '\x7F' ? std::string("\\u007F") : std::string(1, c);
  return text;
}

std::string to_toml_file(const Json& layer) {
  std::string text;
  for (const auto& item : layer.items()) text += fmt::format("{} = {}\n", item.key(), to_toml(item.value()));
  return text;
}

Json parse_value(std::string_view name, std::string_view text) {
  const Json example = find_key(name).get(Settings());
  const bool quoted = text.starts_with('"') || text.starts_with('\'') || text.starts_with('[');
  if (!quoted && (example.is_string() || name == "data" || name == "eval")) return text;
  if (const auto value = toml_value(example.is_array() && !quoted ? fmt::format("[{}]", text) : std::string(text)))
    return *value;
  double number = 0;  // .5 and 007 are not TOML, but are clear
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc{} && end == text.end() && std::isfinite(number) ? Json(number) : Json(text);
}

}  // namespace rondo
