#include "runtime/files.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "runtime/refusal.hpp"

namespace rondo {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const char* action, const fs::path& path) {
  const int cause = errno;
  throw std::system_error(cause, std::generic_category(), fmt::format("cannot {} {}", action, path.string()));
}

/// A rename would put a file in the place of anything, /dev/null included.
fs::path replaceable(const fs::path& path) {
  if (fs::exists(path) && !fs::is_regular_file(path)) {
    refuse("cannot write {}: it is not a plain file", path.string());
  }
  return path;
}

/// Open it with O_NONBLOCK, or a pipe would block before it is refused.
void check_plain(const fs::path& path) {
  if (fs::is_regular_file(path)) return;
  refuse("{} is {}", path.string(), fs::is_directory(path) ? "a folder, not a file" : "not a plain file");
}

}  // namespace

std::string hash_of(Bytes bytes) { return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size())); }

File::File(fs::path path, int flags)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ >= 0) return;
  if (errno == ENOSPC || errno == EDQUOT || errno == EIO) fail("open", path_);
  refuse("cannot open {}: {}", path_.string(), std::strerror(errno));
}

File::~File() { close(descriptor_); }

void File::write(Bytes bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail("write", path_);
    bytes = bytes.subspan(std::max<ssize_t>(written, 0));
  }
}

void File::sync() const {
  if (fsync(descriptor_) != 0) fail("write", path_);
}

std::size_t read_at(const fs::path& path, std::size_t offset, std::span<std::byte> into) {
  const File file(path, O_RDONLY | O_NONBLOCK);
  check_plain(path);
  const ssize_t count = pread(file.descriptor(), into.data(), into.size(), static_cast<off_t>(offset));
  if (count < 0) fail("read", path);
  return count;
}

MappedFile::MappedFile(const fs::path& path) {
  const File file(path, O_RDONLY | O_NONBLOCK);
  check_plain(path);
  const std::size_t size = fs::file_size(path);
  if (size == 0) return;
  data_ = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (data_ == MAP_FAILED) fail("map", path);
  size_ = size;
}

MappedFile::~MappedFile() {
  if (size_ > 0) munmap(data_, size_);
}

AtomicFile::AtomicFile(const fs::path& path)
    : path_(replaceable(path)),
      partial_(path.string().append(kSuffix)),
      file_(partial_, O_WRONLY | O_CREAT | O_TRUNC) {}

AtomicFile::~AtomicFile() {
  std::error_code gone_already;
  fs::remove(partial_, gone_already);
}

void AtomicFile::commit(const fs::path& keep_old_as) {
  file_.sync();
  if (!keep_old_as.empty() && fs::exists(path_)) fs::rename(path_, keep_old_as);
  fs::rename(partial_, path_);
  File(fs::absolute(path_).parent_path(), O_RDONLY).sync();
}

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) refuse("cannot create {}: {}", path.string(), error.message());
}

nlohmann::ordered_json read_json(const fs::path& path) {
  auto content = nlohmann::ordered_json::parse(MappedFile(path).text(), nullptr, false);
  if (!content.is_object()) refuse("{} is damaged: it is not a JSON object", path.string());
  return content;
}

void write_file(const fs::path& path, std::string_view text) {
  AtomicFile file(path);
  file.write(bytes_of(text));
  file.commit();
}

}  // namespace rondo
