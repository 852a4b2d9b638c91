// Memory as ops see it: buffers that get an address late, and matrices inside them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>

#ifdef __CUDACC__
#define RONDO_HOST_DEVICE __host__ __device__
#else
#define RONDO_HOST_DEVICE
#endif

struct __nv_bfloat16;  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming): CUDA's own name
struct __half;         // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)

namespace rondo {

using Index = std::int64_t;
using Bf16 = __nv_bfloat16;
using Half = __half;

template <class T>
RONDO_HOST_DEVICE constexpr T ceil_div(T value, std::type_identity_t<T> unit) {
  return (value + unit - 1) / unit;
}

template <class T>
RONDO_HOST_DEVICE constexpr T round_up(T value, std::type_identity_t<T> unit) {
  return ceil_div(value, unit) * unit;
}

enum class DType : std::uint8_t { f32, bf16, f16, i32, byte };

constexpr int size_of(DType dtype) {
  if (dtype == DType::byte) return 1;
  return dtype == DType::bf16 || dtype == DType::f16 ? 2 : 4;
}

constexpr const char* name_of(DType dtype) {
  return std::array{"f32", "bf16", "f16", "i32", "byte"}[static_cast<int>(dtype)];
}

/// Any type that is not a number is a record laid over raw bytes.
template <class T>
inline constexpr DType kDTypeOf = DType::byte;
template <>
inline constexpr DType kDTypeOf<float> = DType::f32;
template <>
inline constexpr DType kDTypeOf<Bf16> = DType::bf16;
template <>
inline constexpr DType kDTypeOf<Half> = DType::f16;
template <>
inline constexpr DType kDTypeOf<int> = DType::i32;

enum class Residence : std::uint8_t {
  persistent,  ///< starts as zeros and outlives a Program
  transient,   ///< holds garbage until written, and is reused after its last reader
  host,        ///< persistent host memory that the device reads and writes in place
};

struct Buffer {
  std::string name;
  Index bytes = 0;
  Residence residence = Residence::transient;
  std::shared_ptr<Buffer> parent;  ///< set by `stack`: this buffer lies inside that one
  Index offset = 0;                ///< in the parent, or else in the memory plan
  std::byte* address = nullptr;    ///< of a buffer with no parent, once an executor holds it

  [[nodiscard]] Buffer& root() { return parent ? parent->root() : *this; }
  [[nodiscard]] Index offset_in_root() const { return parent ? offset + parent->offset_in_root() : 0; }
};

/// A matrix with an address: what a CPU loop or a kernel is handed.
template <class T>
struct View {
  T* data = nullptr;
  int rows = 0;
  int cols = 0;
  int padded_cols = 0;
  Index stride = 0;

  RONDO_HOST_DEVICE T* operator[](Index row) const { return data + row * stride; }
  RONDO_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
};

/// A row-major matrix in a buffer. The mathematics sees `rows` x `cols`. Up to the padded shape it is filled with
/// zeros, which whoever writes the tensor writes too, so that a matrix product can run on aligned sizes.
struct Tensor {
  static constexpr int kPadding = 8;  ///< elements: 16 bytes of bf16, the widest load

  std::shared_ptr<Buffer> buffer;
  DType dtype = DType::f32;
  int rows = 0;
  int cols = 0;
  int padded_rows = 0;
  int padded_cols = 0;
  Index stride = 0;  ///< elements from one row to the next; what lies past `padded_cols` is never touched
  Index offset = 0;  ///< elements from the start of the buffer

  /// An op's optional argument is an empty tensor.
  explicit operator bool() const { return buffer != nullptr; }

  [[nodiscard]] Tensor row_range(int first, int count) const;
  [[nodiscard]] Tensor col_range(int first, int count) const;
  /// The `index`th of `count` equal blocks of rows.
  [[nodiscard]] Tensor slice(int index, int count) const { return row_range(index * (rows / count), rows / count); }
  /// The start of a gapless tensor under another shape.
  [[nodiscard]] Tensor reshaped(int new_rows, int new_cols) const;
  /// The same memory with its padding counted as content.
  [[nodiscard]] Tensor padded() const;

  [[nodiscard]] Index size() const { return Index{rows} * cols; }
  [[nodiscard]] Index bytes() const { return size() * size_of(dtype); }
  [[nodiscard]] Index offset_in_root() const { return buffer->offset_in_root() + offset * size_of(dtype); }
  [[nodiscard]] std::byte* address() const;

  /// Throws unless T is this tensor's type. An empty tensor gives an empty view.
  template <class T>
  operator View<T>() const {  // NOLINT(google-explicit-constructor): lets a tensor be passed to a kernel
    if (!buffer) return {};
    constexpr DType kWanted = kDTypeOf<std::remove_const_t<T>>;
    expect(kWanted);
    constexpr int kUnit = kWanted == DType::byte ? sizeof(T) : 1;
    return {reinterpret_cast<T*>(address()), rows, cols / kUnit, padded_cols / kUnit, stride / kUnit};
  }

 private:
  void expect(DType wanted) const;
};

/// A gapless, unpadded tensor in a new buffer.
Tensor make_tensor(const std::string& name, DType dtype, int rows, int cols,
                   Residence residence = Residence::transient);

/// A tensor in a new buffer, with padded columns and rows that start on a cache line.
Tensor make_padded(const std::string& name, DType dtype, int rows, int cols,
                   Residence residence = Residence::transient);

/// `top` above `bottom` as one tensor, with no copy: their buffers, which are not placed yet, become neighbours.
Tensor stack(const Tensor& top, const Tensor& bottom);

/// Whether two tensors of one buffer, or of one memory plan, have a byte in common.
bool overlap(const Tensor& a, const Tensor& b);

}  // namespace rondo
