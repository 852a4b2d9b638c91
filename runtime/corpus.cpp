#include "runtime/corpus.hpp"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "runtime/corpus_paths.hpp"
#include "runtime/refusal.hpp"

namespace rondo {
namespace {

/// So that a wrong vocabulary or format is refused before training. Ids past `most` are checked when they are used.
void check_ids(const CorpusFile& file, Index most) {
  std::vector<int> ids(std::min<Index>(most, 1 << 16));
  for (Index first = 0; first < std::min(file.size(), most); first += std::ssize(ids))
    file.read(first, std::span(ids).first(std::min(std::ssize(ids), file.size() - first)));
}

}  // namespace

Corpus::Corpus(std::span<const std::string> paths, const Settings& settings) {
  constexpr std::size_t kMostMapped = 8192;
  const std::vector<std::string> files = files_of(paths);
  constexpr Index kCheckedIds = 1 << 27;
  for (const std::string& name : files) {
    const auto file = std::make_shared<const CorpusFile>(name, settings, pieces_.size() < kMostMapped);
    if (!pieces_.empty() && file->has_tokens() != unit_.tokens) {
      refuse("{} holds {}s, and {} holds {}s", files[0], unit_.item(), name, Unit{file->has_tokens()}.item());
    }
    unit_ = {file->has_tokens()};
    if (unit_.tokens) check_ids(*file, ceil_div(kCheckedIds, std::ssize(files)));
    append({file, 0, file->size()});
  }
}

Corpus::Corpus(std::vector<std::byte> bytes) {
  const auto file = std::make_shared<const CorpusFile>(std::move(bytes));
  append({file, 0, file->size()});
}

template <class Visit>
void Corpus::for_pieces(Index offset, Index count, Visit visit) const {
  auto index = static_cast<std::size_t>(std::ranges::upper_bound(ends_, offset) - ends_.begin());
  for (; count > 0 && index < pieces_.size(); ++index) {
    const Piece& whole = pieces_[index];
    const Index left = ends_[index] - offset;
    const Piece piece{whole.file, whole.first + whole.count - left, std::min(left, count)};
    visit(piece);
    offset += piece.count;
    count -= piece.count;
  }
}

void Corpus::append(const Piece& piece) {
  ends_.push_back(size() + piece.count);
  pieces_.push_back(piece);
}

void Corpus::append(const Corpus& other, Index offset, Index count) {
  unit_ = other.unit_;
  other.for_pieces(offset, count, [&](const Piece& piece) { append(piece); });
}

void Corpus::read(Index offset, std::span<int> ids) const {
  for_pieces(offset, std::ssize(ids), [&](const Piece& piece) {
    piece.file->read(piece.first, ids.first(piece.count));
    ids = ids.subspan(piece.count);
  });
  std::ranges::fill(ids, -1);
}

void Corpus::prefetch(Index offset, Index count) const {
  for_pieces(offset, count, [](const Piece& piece) { piece.file->prefetch(piece.first, piece.count); });
}

std::optional<std::pair<std::string, std::string>> Corpus::shared_file(const Corpus& other) const {
  // Files that differ nearly always do so in their size or at their ends, and only the rest need a digest.
  const auto glance = [](const Piece& p) {
    const Index ends = std::min<Index>(p.count, 4096);
    const std::string start = hash_of(p.file->stored(p.first, ends));
    return start + hash_of(p.file->stored(p.first + p.count - ends, ends));
  };
  const auto digest_of = [](const Piece& piece) {
    Corpus alone;
    alone.append(piece);
    return alone.digest();
  };
  std::map<Index, std::multimap<std::string, const Piece*>> own;
  for (const Piece& piece : pieces_) own[piece.count].emplace(glance(piece), &piece);
  for (const Piece& piece : other.pieces_) {
    if (!own.contains(piece.count)) continue;
    for (auto [like, end] = own[piece.count].equal_range(glance(piece)); like != end; ++like) {
      if (digest_of(*like->second) == digest_of(piece)) return {{like->second->file->name(), piece.file->name()}};
    }
  }
  return std::nullopt;
}

std::string Corpus::text(Index offset, Index count) const {
  std::string all;
  for_pieces(offset, count, [&](const Piece& piece) {
    const Bytes bytes = piece.bytes();
    all.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  });
  return all;
}

bool Corpus::contains(std::string_view passage) const {
  return std::ranges::any_of(pieces_, [&](const Piece& piece) {
    const Bytes bytes = piece.bytes();
    return memmem(bytes.data(), bytes.size(), passage.data(), passage.size()) != nullptr;
  });
}

std::string Corpus::digest() const {
  constexpr Index kSamples = 256;
  constexpr Index kSample = 1 << 20;
  const std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> state(XXH3_createState(), XXH3_freeState);
  XXH3_64bits_reset(state.get());
  for (Index i = 0; i < kSamples; ++i) {
    const Index start = std::max(i * kSample, (size() - kSample) * i / (kSamples - 1));
    for_pieces(start, kSample, [&](const Piece& piece) {
      const Bytes bytes = piece.bytes();
      XXH3_64bits_update(state.get(), bytes.data(), bytes.size());
    });
  }
  return fmt::format("{} {}s, hash {:016x}", size(), unit_.item(), XXH3_64bits_digest(state.get()));
}

}  // namespace rondo
