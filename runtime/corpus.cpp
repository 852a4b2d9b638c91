#include "runtime/corpus.hpp"

#include <fmt/core.h>
#include <xxhash.h>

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

}  // namespace

Corpus::Corpus(std::span<const std::string> files) {
  for (const std::string& name : files) {
    const auto file = std::make_shared<const MappedFile>(name);
    if (file->bytes().empty()) throw std::invalid_argument(fmt::format("{} is empty", name));
    refuse_packed(name, file->text());
    owners_.push_back(file);
    append(file->bytes());
  }
}

Corpus::Corpus(std::vector<std::byte> bytes) {
  const auto owned = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  owners_.push_back(owned);
  append(*owned);
}

template <class Visit>
void Corpus::for_pieces(Index offset, Index count, Visit visit) const {
  auto index = static_cast<std::size_t>(std::ranges::upper_bound(ends_, offset) - ends_.begin());
  for (; count > 0 && index < pieces_.size(); ++index) {
    const Index left = ends_[index] - offset;
    const Bytes piece = pieces_[index].last(left).first(std::min(left, count));
    visit(piece);
    offset += std::ssize(piece);
    count -= std::ssize(piece);
  }
}

void Corpus::append(Bytes piece) {
  ends_.push_back(size() + std::ssize(piece));
  pieces_.push_back(piece);
}

void Corpus::append(const Corpus& other, Index offset, Index count) {
  if (owners_ != other.owners_) owners_.insert(owners_.end(), other.owners_.begin(), other.owners_.end());
  other.for_pieces(offset, count, [&](Bytes piece) { append(piece); });
}

void Corpus::read(Index offset, std::span<int> ids) const {
  auto next = ids.begin();
  for_pieces(offset, std::ssize(ids), [&](Bytes piece) {
    next = std::ranges::transform(piece, next, [](std::byte byte) { return std::to_integer<int>(byte); }).out;
  });
  std::fill(next, ids.end(), -1);
}

std::string Corpus::text(Index offset, Index count) const {
  std::string all;
  for_pieces(offset, count,
             [&](Bytes piece) { all.append(reinterpret_cast<const char*>(piece.data()), piece.size()); });
  return all;
}

bool Corpus::contains(std::string_view passage) const {
  return std::ranges::any_of(pieces_, [&](Bytes piece) {
    return memmem(piece.data(), piece.size(), passage.data(), passage.size()) != nullptr;
  });
}

std::string Corpus::digest() const {
  constexpr Index kSamples = 256;
  constexpr Index kSample = 1 << 20;
  const std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> state(XXH3_createState(), XXH3_freeState);
  XXH3_64bits_reset(state.get());
  for (Index i = 0; i < kSamples; ++i) {
    const Index start = std::max(i * kSample, (size() - kSample) * i / (kSamples - 1));
    for_pieces(start, kSample, [&](Bytes piece) { XXH3_64bits_update(state.get(), piece.data(), piece.size()); });
  }
  return fmt::format("{} bytes, hash {:016x}", size(), XXH3_64bits_digest(state.get()));
}

}  // namespace rondo
