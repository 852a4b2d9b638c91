#include "kernels/tensor.hpp"

#include <fmt/core.h>

#include <limits>
#include <stdexcept>

#include "kernels/op.hpp"

namespace rondo {
namespace {

constexpr int kCacheLine = 128;

Index pitch(const Tensor& t) { return t.stride * size_of(t.dtype); }
Index row_bytes(const Tensor& t) { return Index{t.padded_cols} * size_of(t.dtype); }
Index extent(const Tensor& t) { return (t.padded_rows - 1) * pitch(t) + row_bytes(t); }

}  // namespace

Tensor Tensor::row_range(int first, int count) const {
  require(first >= 0 && count > 0 && first + count <= rows, "a row range lies inside its tensor");
  Tensor part = *this;
  part.offset += first * stride;
  part.rows = count;
  part.padded_rows = first + count == rows ? padded_rows - first : count;
  return part;
}

Tensor Tensor::col_range(int first, int count) const {
  require(first >= 0 && count > 0 && first + count <= cols, "a column range lies inside its tensor");
  Tensor part = *this;
  part.offset += first;
  part.cols = count;
  part.padded_cols = first + count == cols ? padded_cols - first : count;
  return part;
}

Tensor Tensor::reshaped(int new_rows, int new_cols) const {
  require((stride == cols || rows == 1) && Index{new_rows} * new_cols <= size(), "only a gapless tensor is reshaped");
  return {buffer, dtype, new_rows, new_cols, new_rows, new_cols, new_cols, offset};
}

Tensor Tensor::padded() const {
  return {buffer, dtype, padded_rows, padded_cols, padded_rows, padded_cols, stride, offset};
}

std::byte* Tensor::address() const {
  if (!buffer) return nullptr;
  std::byte* base = buffer->root().address;
  if (base == nullptr) throw std::logic_error(fmt::format("{} has no memory", buffer->name));
  return base + offset_in_root();
}

void Tensor::expect(DType wanted) const {
  if (dtype != wanted) throw std::logic_error(fmt::format("{} is read as another type than it has", buffer->name));
}

Tensor make_tensor(const std::string& name, DType dtype, int rows, int cols, Residence residence) {
  const Index elements = Index{rows} * cols;
  if (dtype != DType::byte && elements > std::numeric_limits<int>::max()) {
    throw std::invalid_argument(fmt::format(
        "the model is too large: {} would have {} x {} elements, and a tensor holds at most 2^31", name, rows, cols));
  }
  auto buffer = std::make_shared<Buffer>(Buffer{name, elements * size_of(dtype), residence});
  return {std::move(buffer), dtype, rows, cols, rows, cols, cols};
}

Tensor make_padded(const std::string& name, DType dtype, int rows, int cols, Residence residence) {
  Tensor tensor = make_tensor(name, dtype, rows, round_up(cols, kCacheLine / size_of(dtype)), residence);
  tensor.cols = cols;
  tensor.padded_cols = round_up(cols, Tensor::kPadding);
  return tensor;
}

Tensor stack(const Tensor& top, const Tensor& bottom) {
  require(top.dtype == bottom.dtype && top.cols == bottom.cols && top.stride == bottom.stride,
          "stacked tensors have the same rows");
  const Index seam = top.rows * pitch(top);
  Tensor both = top;
  both.rows = both.padded_rows = top.rows + bottom.rows;
  Buffer& upper = top.buffer->root();
  Buffer& lower = bottom.buffer->root();
  if (&upper == &lower) {
    require(top.offset_in_root() + seam == bottom.offset_in_root(), "stacked parts of a buffer are neighbours");
    return both;
  }
  require(top.offset_in_root() + seam == upper.bytes && bottom.offset_in_root() == 0,
          "tensors are stacked where their buffers end and begin");
  upper.parent = std::make_shared<Buffer>(Buffer{upper.name, upper.bytes + lower.bytes, upper.residence});
  lower.parent = upper.parent;
  lower.offset = upper.bytes;
  return both;
}

bool overlap(const Tensor& a, const Tensor& b) {
  const Index gap = (b.buffer->root().offset + b.offset_in_root()) - (a.buffer->root().offset + a.offset_in_root());
  if (gap >= extent(a) || -gap >= extent(b)) return false;
  if (pitch(a) != pitch(b)) return true;
  // Two column ranges of one matrix interleave without touching.
  const Index column = (gap % pitch(a) + pitch(a)) % pitch(a);
  return column < row_bytes(a) || column + row_bytes(b) > pitch(a);
}

}  // namespace rondo
