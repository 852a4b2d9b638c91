#include "runtime/corpus_file.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "runtime/refusal.hpp"
#include "runtime/unpack.hpp"

namespace rondo {
namespace {

/// The first words of a shard of llm.c.
struct ShardHeader {
  static constexpr int kBytes = 1024;
  static constexpr int kNarrow = 20240520, kWide = 20240801;

  explicit ShardHeader(Bytes file) { std::ranges::copy(file, reinterpret_cast<std::byte*>(words.data())); }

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

CorpusFile::CorpusFile(std::string name, const Settings& settings, bool mapped)
    : name_(std::move(name)),
      plain_(unpacked(name_, settings.text_field)),
      bytes_(static_cast<Index>(std::filesystem::file_size(plain_))),
      vocab_(settings.model.vocab) {
  if (mapped) {
    const auto file = std::make_shared<const MappedFile>(plain_);
    owner_ = file;
    content_ = file->bytes();
    bytes_ = std::ssize(content_);
  }
  const std::string& format = settings.token_format;
  if (const Bytes start = fetch(0, std::min<Index>(bytes_, sizeof(ShardHeader)));
      format != "bytes" && ShardHeader(start).present()) {
    open_shard(start);
  } else if (format == "uint16" || format == "int32") {
    width_ = format == "uint16" ? 2 : 4;
  }
  if (bytes_ % width_ != 0) refuse("{} has {} bytes, which is no whole number of {} ids", name_, bytes_, format);
  if (size() == 0) refuse("{} is empty", name_);
}

CorpusFile::CorpusFile(std::vector<std::byte> bytes) : bytes_(std::ssize(bytes)) {
  const auto owned = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  owner_ = owned;
  content_ = *owned;
}

void CorpusFile::open_shard(Bytes start) {
  const ShardHeader header(start);
  if (!header.has_known_version()) refuse("{} is an llm.c shard of the unknown version {}", name_, header.words[1]);
  width_ = header.width();
  header_bytes_ = ShardHeader::kBytes;
  if (const Index due = header_bytes_ + header.ids() * width_; due != bytes_)
    refuse("{} is a damaged llm.c shard: its {} ids take {} bytes, and it has {}", name_, header.ids(), due, bytes_);
}

Bytes CorpusFile::fetch(Index offset, Index count) const {
  if (owner_) return content_.subspan(offset, count);
  thread_local std::vector<std::byte> buffer;
  buffer.resize(count);
  if (read_at(plain_, offset, buffer) != buffer.size()) refuse("{} has been cut short since it was opened", name_);
  return buffer;
}

void CorpusFile::prefetch(Index first, Index count) const {
  if (!owner_) return;
  const Bytes part = stored(first, count);
  const std::size_t into_page = reinterpret_cast<std::uintptr_t>(part.data()) % getpagesize();
  madvise(const_cast<std::byte*>(part.data()) - into_page, part.size() + into_page, MADV_WILLNEED);
}

void CorpusFile::read(Index first, std::span<int> ids) const {
  const Bytes from = stored(first, std::ssize(ids));
  if (width_ == 1) {
    widen<std::uint8_t>(from, ids);
    return;
  }
  width_ == 2 ? widen<std::uint16_t>(from, ids) : widen<int>(from, ids);
  const auto wrong = std::ranges::find_if(ids, [&](int id) { return id < 0 || id >= vocab_; });
  if (wrong == ids.end()) return;
  const Index index = first + (wrong - ids.begin());
  refuse("{} has the id {} at byte offset {} (token {}), and vocab is {}", name_, *wrong,
         header_bytes_ + index * width_, index, vocab_);
}

}  // namespace rondo
