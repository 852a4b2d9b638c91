#include "kernels/swiglu/swiglu.hpp"

#include "kernels/cpu/math.hpp"

namespace rondo::ops {

Footprint Swiglu::footprint() const {
  require(out.cols % Tensor::kPadding == 0 && hidden.cols == 2 * out.cols, "gate and up are aligned halves");
  return {.reads = {x, weight}, .writes = {hidden, out}, .flops = product().footprint().flops};
}

void Swiglu::run() const {
  product().run();
  const cpu::In in = hidden;
  const cpu::Out result = out;
#pragma omp parallel for
  for (int row = 0; row < result.rows; ++row) {
    for (int i = 0; i < result.cols; ++i) result[row][i] = cpu::silu(in[row][i]) * in[row][result.cols + i];
  }
}

Footprint SwigluBackward::footprint() const {
  return {.reads = {dy, weight, out}, .writes = {hidden}, .flops = product().footprint().flops};
}

void SwigluBackward::run() const {
  const int width = out.cols;
  std::vector<float> storage(out.size());
  const cpu::Out d_out{storage.data(), out.rows, width, width, width};
  cpu::multiply(cpu::In(dy), cpu::In(weight), d_out);
  const cpu::Out both = hidden;
#pragma omp parallel for
  for (int row = 0; row < both.rows; ++row) {
    for (int i = 0; i < width; ++i) {
      const float gate = both[row][i];
      const float up = both[row][width + i];
      both[row][i] = d_out[row][i] * up * cpu::silu_slope(gate);
      both[row][width + i] = d_out[row][i] * cpu::silu(gate);
    }
  }
}

}  // namespace rondo::ops
