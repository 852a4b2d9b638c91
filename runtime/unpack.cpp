#include "runtime/unpack.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <utility>

#include "runtime/decompress.hpp"
#include "runtime/lines.hpp"

namespace rondo {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

/// Trained on as raw bytes, these would give a loss of up to 8 bits and no hint why.
struct Format {
  std::string_view name, magic;
  void (*unpack)(Bytes, const AtomicFile&);
  std::string_view remedy;
  std::size_t offset = 0;
};

constexpr auto kFormats = std::to_array<Format>({
    {"xz", "\xFD\x37zXZ\0"sv, unxz},
    {"gzip", "\x1F\x8B\x08", gunzip},
    {"zstd", "\x28\xB5\x2F\xFD", unzstd},
    {"zstd", "\x50\x2A\x4D\x18", unzstd},
    {"bzip2", "1AY&SY", nullptr, "bzip2 -dc", 4},
    {"lz4", "\x04\x22\x4D\x18", nullptr, "lz4 -dc"},
    {"lzma", "\x5D\0\0\x80\0"sv, nullptr, "xz -dc"},
    {"zip", "PK\x03\x04", nullptr, "unzip"},
    {"7z", "7z\xBC\xAF\x27\x1C", nullptr, "7z x"},
    {"tar", "ustar\0"sv, nullptr, "tar -xf", 257},
    {"tar", "ustar  \0"sv, nullptr, "tar -xf", 257},
    {"Parquet", "PAR1\x15", nullptr, "tools/prepare.py FILE --out corpus.txt"},
});

/// Null for a plain file. `name` is what the user called it.
const Format* format_of(const fs::path& file, const fs::path& name) {
  std::array<char, 512> start{};
  const std::string_view content(start.data(), read_at(file, 0, std::as_writable_bytes(std::span(start))));
  for (const Format& format : kFormats) {
    if (!content.substr(std::min(format.offset, content.size())).starts_with(format.magic)) continue;
    if (format.unpack == nullptr)
      refuse("{} is packed as {}; unpack it first, with {}", name.string(), format.name, format.remedy);
    return &format;
  }
  return nullptr;
}

void write_texts(const fs::path& lines, const fs::path& name, const std::string& field, const AtomicFile& out) {
  std::string texts;
  const auto add = [&](std::string_view line) {
    if (is_blank(line)) return;
    const Json object = parse_object(line);
    const auto text = object.find(field);
    if (text == object.end() || !text->is_string()) refuse(R"(it has no text under "{}")", field);
    texts.append(text->get_ref<const std::string&>()).push_back('\n');
    if (texts.size() > 1 << 20) out.write(bytes_of(std::exchange(texts, {})));
  };
  for_each_line(lines, add, name);
  out.write(bytes_of(texts));
}

void decompress(const Format& format, const fs::path& file, const fs::path& name, const AtomicFile& out) {
  const MappedFile packed(file);
  try {
    format.unpack(packed.bytes(), out);
  } catch (const std::invalid_argument& why) {
    refuse("{} is a damaged {} file: {}", name.string(), format.name, why.what());
  }
}

/// Changes when the file does.
std::string version_of(const fs::path& file) {
  struct stat s{};
  if (stat(file.c_str(), &s) != 0) refuse("cannot read {}", file.string());
  return hash_of(bytes_of(fmt::format("{} {} {}.{} {}.{}", s.st_ino, s.st_size, s.st_mtim.tv_sec, s.st_mtim.tv_nsec,
                                      s.st_ctim.tv_sec, s.st_ctim.tv_nsec)));
}

fs::path cache_folder() {
  for (const auto& [variable, below] :
       {std::pair{"RONDO_CACHE", "."}, {"XDG_CACHE_HOME", "rondo"}, {"HOME", ".cache/rondo"}}) {
    if (const char* root = std::getenv(variable); root != nullptr && *root != 0)
      return fs::absolute(fs::path(root) / below);
  }
  refuse("there is no folder to unpack into; name one in RONDO_CACHE");
}

}  // namespace

fs::path unpacked(const fs::path& file, const std::string& text_field) {
  const Format* format = format_of(file, file);
  if (format == nullptr && text_field.empty()) return file;
  const fs::path folder = cache_folder() / hash_of(bytes_of(fs::canonical(file).string() + '\0' + text_field));
  fs::path result = folder / version_of(file);
  if (fs::exists(result)) return result;

  make_folder(folder);
  fs::permissions(folder, fs::perms::owner_all);  // the corpus may be private

  const File lock(folder, O_RDONLY);
  flock(lock.descriptor(), LOCK_EX);
  if (fs::exists(result)) return result;
  for (const fs::path& stale : std::vector<fs::path>(fs::directory_iterator(folder), {})) fs::remove(stale);

  // The mark by which backups, and folders of data, leave a cache out.
  File(folder / "CACHEDIR.TAG", O_WRONLY | O_CREAT).write(bytes_of("Signature: 8a477f597d28d172789f06886806bc55\n"));

  std::unique_ptr<AtomicFile> content;  // so far; null while that is the file itself
  const auto current = [&] { return content ? content->partial_path() : file; };
  for (int layer = 0; format != nullptr; ++layer, format = format_of(current(), file)) {
    if (layer == 4) refuse("{} is compressed over and over", file.string());
    auto inner = std::make_unique<AtomicFile>(folder / std::to_string(layer));
    decompress(*format, current(), file, *inner);
    content = std::move(inner);
  }
  if (!text_field.empty()) {
    auto texts = std::make_unique<AtomicFile>(result);
    write_texts(current(), file, text_field, *texts);
    content = std::move(texts);
  }
  content->commit_as(result);
  return result;
}

}  // namespace rondo
