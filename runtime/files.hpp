// Reading files in place, and writing them so that a crash leaves the old one or the new one.
#pragma once

#include <cstddef>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>

namespace rondo {

using Bytes = std::span<const std::byte>;

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

/// XXH3, as 16 hexadecimal digits.
std::string hash_of(Bytes bytes);

/// An open file.
class File {
 public:
  /// `flags` are those of open(2). A file that cannot be opened is bad input.
  File(std::filesystem::path path, int flags);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  void write(Bytes bytes) const;
  /// Waits until what was written is on the disk.
  void sync() const;
  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  std::filesystem::path path_;
  int descriptor_;
};

/// Returns how many bytes there were. Refuses anything but a plain file.
std::size_t read_at(const std::filesystem::path& path, std::size_t offset, std::span<std::byte> into);

class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  [[nodiscard]] Bytes bytes() const { return {static_cast<const std::byte*>(data_), size_}; }
  [[nodiscard]] std::string_view text() const { return {static_cast<const char*>(data_), size_}; }

 private:
  void* data_ = nullptr;
  std::size_t size_ = 0;
};

/// Written under a name that ends in kSuffix, and gone again unless committed.
class AtomicFile {
 public:
  static constexpr std::string_view kSuffix = ".partial";

  explicit AtomicFile(const std::filesystem::path& path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(Bytes bytes) const { file_.write(bytes); }
  /// With `keep_old_as`, the file that is replaced moves there.
  void commit(const std::filesystem::path& keep_old_as = {});
  /// Under another name in its folder.
  void commit_as(const std::filesystem::path& path) {
    path_ = path;
    commit();
  }
  [[nodiscard]] const std::filesystem::path& partial_path() const { return partial_; }

 private:
  std::filesystem::path path_, partial_;
  File file_;
};

/// With its parents, unless it is there.
void make_folder(const std::filesystem::path& path);

nlohmann::ordered_json read_json(const std::filesystem::path& path);

void write_file(const std::filesystem::path& path, std::string_view text);

}  // namespace rondo
