// A sequence of bytes or of token ids, made of pieces of files, which are read in place and never altered.
#pragma once

#include <memory>
#include <numbers>
#include <vector>

#include "runtime/corpus_file.hpp"

namespace rondo {

/// What a corpus is a sequence of, and what losses on it are given in.
struct Unit {
  bool tokens = false;

  [[nodiscard]] const char* item() const { return tokens ? "token" : "byte"; }
  [[nodiscard]] const char* of_loss() const { return tokens ? "nats per token" : "bits per byte"; }
  [[nodiscard]] double from_nats(double nats) const { return tokens ? nats : nats / std::numbers::ln2; }
  bool operator==(const Unit&) const = default;
};

class Corpus {
 public:
  Corpus() = default;
  /// The files of `paths` (see files_of) one after another, read as `settings` say.
  Corpus(std::span<const std::string> paths, const Settings& settings);
  explicit Corpus(std::vector<std::byte> bytes);

  [[nodiscard]] Unit unit() const { return unit_; }
  /// Sizes and offsets count bytes or ids.
  [[nodiscard]] Index size() const { return ends_.empty() ? 0 : ends_.back(); }
  /// From `offset` on, and -1 past the end. Refuses an id that is outside the vocabulary.
  void read(Index offset, std::span<int> ids) const;
  void prefetch(Index offset, Index count) const;
  /// The names of a file of this corpus and of one of `other` with the same content, if there is such a pair.
  [[nodiscard]] std::optional<std::pair<std::string, std::string>> shared_file(const Corpus& other) const;
  /// As it is stored.
  [[nodiscard]] std::string text(Index offset, Index count) const;
  /// Within one piece.
  [[nodiscard]] bool contains(std::string_view passage) const;
  /// Appends `count` items of `other`, from `offset` on.
  void append(const Corpus& other, Index offset, Index count);

  /// Tells one corpus from another, however it is cut into files. Past 2^28 items it samples, so that start-up stays
  /// short.
  [[nodiscard]] std::string digest() const;

 private:
  struct Piece {
    std::shared_ptr<const CorpusFile> file;
    Index first, count;

    [[nodiscard]] Bytes bytes() const { return file->stored(first, count); }
  };

  void append(const Piece& piece);
  /// Calls `visit` with each piece of the range, as far as the corpus goes.
  template <class Visit>
  void for_pieces(Index offset, Index count, Visit visit) const;

  Unit unit_;
  std::vector<Piece> pieces_;
  std::vector<Index> ends_;
};

}  // namespace rondo
