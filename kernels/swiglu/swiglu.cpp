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
  for (int row = 0; row < result.rows; ++row) cpu::swiglu(in[row], 1, result[row], result.cols);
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
  for (int row = 0; row < both.rows; ++row) cpu::swiglu_backward(both[row], 1, d_out[row], width);
}

}  // namespace rondo::ops
