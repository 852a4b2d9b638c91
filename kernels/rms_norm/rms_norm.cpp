#include "kernels/rms_norm/rms_norm.hpp"

#include "kernels/routing/parts.hpp"

namespace rondo::ops {

Footprint RmsNorm::footprint() const {
  require(x.cols % Tensor::kPadding == 0 && x.cols <= kMaxNormWidth, "a normalized row fits a thread block");
  return {.reads = {x, shift, gain}, .writes = {shifted, y}};
}

void RmsNorm::run() const {
  const cpu::In in = x, offset = shift, gains = gain;
  const cpu::Out sum = shifted, out = y;
#pragma omp parallel for
  for (int row = 0; row < in.rows; ++row) {
    if (offset) std::transform(in[row], in[row] + in.cols, offset[0], sum[row], std::plus{});
    cpu::rms_norm(offset ? sum[row] : in[row], gains[0], out[row], in.cols);
  }
}

Footprint RmsNormBackward::footprint() const {
  return {.reads = {shifted, gain, dy, skip, dy_parts.slot_of, dy_parts.rows}, .writes = {dx, d_gain, d_shift}};
}

void RmsNormBackward::run() const {
  const cpu::In in = shifted, gains = gain, d_out = dy, d_skip = skip;
  const cpu::Out d_in = dx, gain_partials = d_gain, shift_partials = d_shift;
  const int width = in.cols;
  cpu::clear(gain_partials);
  cpu::clear(shift_partials);
#pragma omp parallel for
  for (int part = 0; part < gain_partials.rows; ++part) {
    for (int row = part; row < in.rows; row += gain_partials.rows) {
      std::vector<float> gradient(d_out[row], d_out[row] + width);
      add_parts(dy_parts, row, gradient.data());
      cpu::rms_norm_backward(in[row], gains[0], gradient.data(), gain_partials[part], width);
      if (d_skip) cpu::add_scaled(gradient.data(), 1, d_skip[row], width);
      if (shift_partials) cpu::add_scaled(shift_partials[part], 1, gradient.data(), width);
      if (accumulate) cpu::add_scaled(gradient.data(), 1, d_in[row], width);
      std::ranges::copy(gradient, d_in[row]);
    }
  }
}

}  // namespace rondo::ops
