// One file of a corpus: bytes, a shard of llm.c, or headerless ids.
#pragma once

#include "runtime/files.hpp"
#include "runtime/settings.hpp"

namespace rondo {

class CorpusFile {
 public:
  /// Refuses one that is missing, empty, compressed or cut short.
  CorpusFile(std::string name, const Settings& settings);
  explicit CorpusFile(std::vector<std::byte> bytes);

  [[nodiscard]] bool has_tokens() const { return width_ > 1; }
  [[nodiscard]] Index size() const { return std::ssize(items_) / width_; }
  [[nodiscard]] Bytes stored(Index first, Index count) const { return items_.subspan(first * width_, count * width_); }
  /// Refuses an id that is outside the vocabulary, with its place in the file.
  void read(Index first, std::span<int> ids) const;

 private:
  void open_shard();

  std::string name_;
  std::shared_ptr<const void> owner_;
  Bytes items_;
  int header_bytes_ = 0;
  int width_ = 1;
  int vocab_ = 256;
};

}  // namespace rondo
