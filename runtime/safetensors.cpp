#include "runtime/safetensors.hpp"

#include <fmt/core.h>

#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "kernels/tensor.hpp"
#include "runtime/refusal.hpp"

namespace rondo {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t kElementBytes = 4;
constexpr std::uint64_t kLargestHeader = 16 << 20;
constexpr const char* kMetadata = "__metadata__";

StoredTensor parse_tensor(const std::string& name, const nlohmann::json& entry, Bytes data) {
  StoredTensor tensor{.dtype = entry.at("dtype"), .shape = entry.at("shape")};
  if (tensor.dtype != "F32" && tensor.dtype != "I32") {
    refuse("{} has type {}, not F32", name, tensor.dtype);
  }
  const auto [begin, end] = entry.at("data_offsets").get<std::pair<std::uint64_t, std::uint64_t>>();
  if (begin > end || end > data.size()) refuse("it ends before {} does", name);
  double expected = kElementBytes;  // a product of sizes could overflow an integer
  for (const int size : tensor.shape) expected *= size;
  if (expected != static_cast<double>(end - begin)) refuse("{} is not as long as its shape", name);
  tensor.bytes = data.subspan(begin, end - begin);
  return tensor;
}

}  // namespace

std::vector<float> StoredTensor::floats(std::vector<float> values) const {
  values.resize(bytes.size() / kElementBytes);
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

void write_safetensors(const Safetensors& content, const AtomicFile& file) {
  nlohmann::json header{{kMetadata, content.metadata}};
  std::size_t offset = 0;
  for (const auto& [name, tensor] : content.tensors) {
    header[name] = {
        {"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {offset, offset + tensor.bytes.size()}}};
    offset += tensor.bytes.size();
  }
  std::string text = header.dump();
  text.resize(round_up(text.size(), 8), ' ');
  const std::uint64_t length = text.size();
  file.write(std::as_bytes(std::span(&length, 1)));
  file.write(bytes_of(text));
  for (const auto& [name, tensor] : content.tensors) file.write(tensor.bytes);
}

Safetensors parse_safetensors(Bytes file) {
  std::uint64_t length = 0;
  if (file.size() < sizeof(length)) throw std::invalid_argument("it is too short to be a safetensors file");
  std::memcpy(&length, file.data(), sizeof(length));
  file = file.subspan(sizeof(length));
  if (length > kLargestHeader) throw std::invalid_argument("it is not a safetensors file");
  if (length > file.size()) throw std::invalid_argument("it ends inside its header");
  try {
    const auto header = nlohmann::json::parse(std::string_view(reinterpret_cast<const char*>(file.data()), length));
    Safetensors content;
    for (const auto& [name, entry] : header.get_ref<const nlohmann::json::object_t&>()) {
      if (name == kMetadata) {
        entry.get_to(content.metadata);
      } else {
        content.tensors[name] = parse_tensor(name, entry, file.subspan(length));
      }
    }
    return content;
  } catch (const nlohmann::json::exception&) {
    throw std::invalid_argument("its header is not that of a safetensors file");
  }
}

}  // namespace rondo
