// One file of a corpus: bytes, a shard of llm.c, or headerless ids.
#pragma once

#include "runtime/files.hpp"
#include "runtime/settings.hpp"

namespace rondo {

class CorpusFile {
 public:
  /// Refuses one that is missing, empty or damaged. Unless `mapped`, it is opened for each read, since a process can
  /// map only so many files.
  CorpusFile(std::string name, const Settings& settings, bool mapped);
  explicit CorpusFile(std::vector<std::byte> bytes);

  [[nodiscard]] bool has_tokens() const { return width_ > 1; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Index size() const { return (bytes_ - header_bytes_) / width_; }
  /// Valid until this thread's next call.
  [[nodiscard]] Bytes stored(Index first, Index count) const {
    return fetch(header_bytes_ + first * width_, count * width_);
  }
  /// Asks the system to have that part in memory soon.
  void prefetch(Index first, Index count) const;
  /// Refuses an id that is outside the vocabulary, with its place in the file.
  void read(Index first, std::span<int> ids) const;

 private:
  [[nodiscard]] Bytes fetch(Index offset, Index count) const;
  void open_shard(Bytes start);

  std::string name_;
  std::string plain_;  // the path of its unpacked content
  std::shared_ptr<const void> owner_;
  Bytes content_;  // if it is in memory
  Index bytes_ = 0;
  int header_bytes_ = 0;
  int width_ = 1;
  int vocab_ = 256;
};

}  // namespace rondo
