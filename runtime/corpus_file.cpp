#include "runtime/corpus_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace rondo {
namespace {

using namespace std::string_view_literals;

/// Trained on as raw bytes, these would give a loss of 8 bits and no hint why.
void refuse_packed(const std::string& file, std::string_view content) {
  struct Format {
    std::string_view name, magic, remedy;
    std::size_t offset = 0;
  };
  constexpr auto kFormats = std::to_array<Format>({
      {"xz", "\xFD\x37zXZ\0"sv, "xz -dc"},
      {"gzip", "\x1F\x8B\x08", "gzip -dc"},
      {"zstd", "\x28\xB5\x2F\xFD", "zstd -dc"},
      {"zstd", "\x50\x2A\x4D\x18", "zstd -dc"},
      {"bzip2", "1AY&SY", "bzip2 -dc", 4},
      {"lz4", "\x04\x22\x4D\x18", "lz4 -dc"},
      {"lzma", "\x5D\0\0"sv, "xz -dc"},
      {"zip", "PK\x03\x04", "unzip -p"},
      {"7z", "7z\xBC\xAF\x27\x1C", "7z e -so"},
  });
  for (const Format& format : kFormats) {
    if (!content.substr(std::min(format.offset, content.size())).starts_with(format.magic)) continue;
    throw std::invalid_argument(
        fmt::format("{} is compressed ({}); unpack it first, with {}", file, format.name, format.remedy));
  }
  if (content.starts_with("PAR1") && content.ends_with("PAR1")) {
    throw std::invalid_argument(fmt::format("{} is a Parquet table; write its text to a plain file first", file));
  }
}

/// The first words of a shard of llm.c.
struct ShardHeader {
  static constexpr int kBytes = 1024;
  static constexpr int kNarrow = 20240520, kWide = 20240801;

  explicit ShardHeader(Bytes file) { std::memcpy(words.data(), file.data(), std::min(file.size(), sizeof(words))); }

  [[nodiscard]] bool present() const { return words[0] == kNarrow || words[0] == kWide; }
  [[nodiscard]] int width() const { return words[0] == kNarrow ? 2 : 4; }
  [[nodiscard]] bool has_known_version() const { return words[1] == (words[0] == kNarrow ? 1 : 7); }
  [[nodiscard]] Index ids() const { return static_cast<std::uint32_t>(words[2]); }

  std::array<int, 3> words{};
};

template <class Stored>
void widen(Bytes from, std::span<int> ids) {
  std::ranges::copy(std::span(reinterpret_cast<const Stored*>(from.data()), ids.size()), ids.begin());
}

}  // namespace

CorpusFile::CorpusFile(std::string name, const Settings& settings)
    : name_(std::move(name)), vocab_(settings.model.vocab) {
  const auto file = std::make_shared<const MappedFile>(name_);
  owner_ = file;
  items_ = file->bytes();
  const std::string& format = settings.token_format;
  if (format != "bytes" && ShardHeader(items_).present()) {
    open_shard();
  } else if (format == "uint16" || format == "int32") {
    width_ = format == "uint16" ? 2 : 4;
  }
  if (items_.empty()) throw std::invalid_argument(fmt::format("{} is empty", name_));
  refuse_packed(name_, file->text());
  if (items_.size() % width_ != 0) {
    throw std::invalid_argument(
        fmt::format("{} has {} bytes, which is no whole number of {} ids", name_, items_.size(), format));
  }
}

CorpusFile::CorpusFile(std::vector<std::byte> bytes) {
  const auto owned = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  owner_ = owned;
  items_ = *owned;
}

void CorpusFile::open_shard() {
  const ShardHeader header(items_);
  if (!header.has_known_version())
    throw std::invalid_argument(fmt::format("{} is an llm.c shard of the unknown version {}", name_, header.words[1]));
  width_ = header.width();
  header_bytes_ = ShardHeader::kBytes;
  if (const Index due = header_bytes_ + header.ids() * width_; due != std::ssize(items_)) {
    throw std::invalid_argument(fmt::format("{} is a damaged llm.c shard: its {} ids take {} bytes, and it has {}",
                                            name_, header.ids(), due, items_.size()));
  }
  items_ = items_.subspan(header_bytes_);
}

void CorpusFile::read(Index first, std::span<int> ids) const {
  const Bytes from = stored(first, std::ssize(ids));
  if (width_ == 1) return widen<std::uint8_t>(from, ids);
  width_ == 2 ? widen<std::uint16_t>(from, ids) : widen<int>(from, ids);
  const auto wrong = std::ranges::find_if(ids, [&](int id) { return id < 0 || id >= vocab_; });
  if (wrong == ids.end()) return;
  const Index index = first + (wrong - ids.begin());
  throw std::invalid_argument(fmt::format("{} has the id {} at byte offset {} (token {}), and vocab is {}", name_,
                                          *wrong, header_bytes_ + index * width_, index, vocab_));
}

}  // namespace rondo
