#include "runtime/corpus_paths.hpp"

#include <algorithm>
#include <set>

#include "runtime/files.hpp"
#include "runtime/refusal.hpp"

namespace rondo {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

bool mentions(const fs::path& file, std::string_view text) {
  return fs::is_regular_file(file) && MappedFile(file).text().find(text) != std::string_view::npos;
}

/// Other programs' files have these names too, so their content decides.
bool is_rondos_own(const fs::path& folder) {
  if (mentions(folder / "experiment.json", R"({"build":)") || fs::exists(folder / "CACHEDIR.TAG")) return true;
  if (!fs::exists(folder / "metrics.jsonl")) return false;
  // A run that has just begun has an empty log, and is writing its settings.
  return fs::exists(folder / "config.toml"s.append(AtomicFile::kSuffix)) ||
         mentions(folder / "config.toml", "eval_bytes = ");
}

/// `seen` keeps a link from leading into a folder twice.
void walk(const fs::path& folder, std::set<fs::path>& seen, std::vector<std::string>& files) {
  if (is_rondos_own(folder) || !seen.insert(fs::canonical(folder)).second) return;
  std::vector<fs::directory_entry> entries(fs::directory_iterator(folder), {});
  std::ranges::sort(entries, {},
                    [](const fs::directory_entry& entry) -> const std::string& { return entry.path().native(); });
  for (const fs::directory_entry& entry : entries) {
    if (entry.path().filename().native().starts_with('.')) continue;
    if (entry.is_directory()) {
      walk(entry, seen, files);
    } else if (!entry.is_regular_file() || entry.file_size() > 0) {
      files.push_back(entry.path());
    }
  }
}

}  // namespace

std::vector<std::string> files_of(std::span<const std::string> paths) try {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    const std::size_t before = files.size();
    std::set<fs::path> seen;
    fs::is_directory(path) ? walk(path, seen, files) : files.push_back(path);
    if (files.size() == before)
      refuse("the folder {} has no file to read, other than hidden ones and rondo's own", path);
  }
  return files;
} catch (const fs::filesystem_error& error) {
  refuse("cannot read {}: {}", error.path1().string(), error.code().message());
}

bool lies_in(const fs::path& file, const fs::path& folder) {
  const fs::path way =
      fs::weakly_canonical(fs::absolute(file)).lexically_relative(fs::weakly_canonical(fs::absolute(folder)));
  return !way.empty() && *way.begin() != "..";
}

void check_outside_data(const fs::path& written, const Json& layer) {
  for (const char* key : {"data", "eval"}) {
    for (const Json& path : layer.value(key, Json())) {
      if (path.is_string() && lies_in(written, path.get<std::string>()))
        refuse("{} would be written into the data, {}", written.string(), path.get<std::string>());
    }
  }
}

}  // namespace rondo
