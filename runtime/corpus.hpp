// A sequence of bytes made of pieces of memory-mapped files. Nothing is decoded, copied or altered.
#pragma once

#include <memory>
#include <vector>

#include "kernels/tensor.hpp"
#include "runtime/files.hpp"

namespace rondo {

class Corpus {
 public:
  Corpus() = default;
  /// The files one after another. A missing, empty or compressed one is refused.
  explicit Corpus(std::span<const std::string> files);
  explicit Corpus(std::vector<std::byte> bytes);

  [[nodiscard]] Index size() const { return ends_.empty() ? 0 : ends_.back(); }
  /// The bytes from `offset` on as token ids, and -1 past the end.
  void read(Index offset, std::span<int> ids) const;
  [[nodiscard]] std::string text(Index offset, Index count) const;
  /// Within one piece.
  [[nodiscard]] bool contains(std::string_view passage) const;
  /// Appends `count` bytes of `other`, from `offset` on.
  void append(const Corpus& other, Index offset, Index count);

  /// Tells one corpus from another, however it is cut into files. Past 256 MiB it samples, so that start-up stays
  /// short.
  [[nodiscard]] std::string digest() const;

 private:
  void append(Bytes piece);
  /// Calls `visit` with each piece of the range, as far as the corpus goes.
  template <class Visit>
  void for_pieces(Index offset, Index count, Visit visit) const;

  std::vector<std::shared_ptr<const void>> owners_;
  std::vector<Bytes> pieces_;
  std::vector<Index> ends_;
};

}  // namespace rondo
