#include "kernels/gemm/gemm.hpp"

#include "kernels/cpu/math.hpp"

namespace rondo::ops {

Index Gemm::scratch_bytes() const {
  // Room is only needed to split the inner dimension, which only pays when the result cannot fill the chip. Given any,
  // cuBLASLt may also put a memset before a product, and that costs a graph microseconds on both host and device.
  constexpr Index kMiB = 1 << 20;
  constexpr Index kSplits = 16;
  const Index inner = a.tensor.size() / out.rows;
  if (out.size() > kMiB || inner < 1024) return 0;
  return std::min(kSplits * out.padded().size() * size_of(DType::f32), 32 * kMiB);
}

Footprint Gemm::footprint() const {
  const auto shape = [&](const Factor& f) {
    const std::pair stored{f.tensor.rows / batch, f.tensor.cols};
    return f.transposed ? std::pair{stored.second, stored.first} : stored;
  };
  const auto [m, inner] = shape(a);
  const auto [inner_of_b, n] = shape(b);
  require(inner == inner_of_b && m * batch == out.rows && n == out.cols, "the shapes of a product agree");
  return {.reads = {a.tensor, b.tensor, addend, after}, .writes = {out}, .flops = 2.0 * batch * m * n * inner};
}

void Gemm::run() const {
  for (int i = 0; i < batch; ++i) {
    const auto matrix = [&](const Tensor& t) -> cpu::Out { return t.padded().slice(i, batch); };
    const cpu::Out result = matrix(out);
    if (addend && addend.address() != out.address()) {
      const cpu::Out start = matrix(addend);
      for (int row = 0; row < result.rows; ++row) std::copy_n(start[row], result.cols, result[row]);
    }
    cpu::multiply({matrix(a.tensor), a.transposed}, {matrix(b.tensor), b.transposed}, result, alpha, addend ? beta : 0);
  }
}

}  // namespace rondo::ops
