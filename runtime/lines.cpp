#include "runtime/lines.hpp"

#include "runtime/files.hpp"

namespace rondo {

void for_each_line(const std::filesystem::path& file, const std::function<void(std::string_view)>& visit,
                   const std::filesystem::path& name) {
  const std::string shown = name.empty() ? file : name;
  const MappedFile mapped(file);
  std::string_view text = mapped.text();
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) refuse("{} is UTF-16; save it as UTF-8", shown);
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  for (Index number = 1; !text.empty(); ++number) {
    const std::string_view line(text.begin(),
                                std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; }));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
    try {
      if (!line.empty()) visit(line);
    } catch (const std::invalid_argument& error) {
      refuse("{}, line {}: {}", shown, number, error.what());
    }
  }
}

Json parse_object(std::string_view line) {
  Json object = Json::parse(line, nullptr, false);
  if (!object.is_object()) refuse("it is not a JSON object in UTF-8");
  return object;
}

}  // namespace rondo
