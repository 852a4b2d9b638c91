// The safetensors format: the length of a JSON header, the header, then the tensors' bytes.
#pragma once

#include <map>
#include <vector>

#include "runtime/files.hpp"

namespace rondo {

struct StoredTensor {
  std::string dtype;  ///< "F32" or "I32"
  std::vector<int> shape;
  Bytes bytes;

  /// In the memory of `values`, if that is large enough.
  [[nodiscard]] std::vector<float> floats(std::vector<float> values = {}) const;
};

/// The tensors' bytes belong to whoever made this.
struct Safetensors {
  std::map<std::string, std::string> metadata;
  std::map<std::string, StoredTensor> tensors;
};

void write_safetensors(const Safetensors& content, const AtomicFile& file);

/// Throws a std::invalid_argument that says what is wrong, without naming the file.
Safetensors parse_safetensors(Bytes file);

}  // namespace rondo
