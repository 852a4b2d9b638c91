#include "kernels/readout_norm/readout_norm.hpp"

#include "kernels/cpu/math.hpp"

namespace rondo::ops {
namespace {

std::vector<float> prefix_mean(cpu::In outputs, int tokens, int token, int k) {
  std::vector<float> mean(outputs.cols);
  for (int n = 0; n < k; ++n) {
    cpu::add_scaled(mean.data(), 1 / static_cast<float>(k), outputs[n * tokens + token], outputs.cols);
  }
  return mean;
}

}  // namespace

Footprint ReadoutNorm::footprint() const {
  require(readouts.first_mean >= 2 && outputs.rows / readouts.depth * readouts.count() == normalized.rows,
          "there is one slice per readout");
  return {.reads = {outputs, gain}, .writes = {normalized}};
}

void ReadoutNorm::run() const {
  const cpu::In in = outputs, gains = gain;
  const cpu::Out out = normalized;
  const int tokens = in.rows / readouts.depth;
#pragma omp parallel for
  for (int token = 0; token < tokens; ++token) {
    for (int row = token; row < in.rows; row += tokens) cpu::rms_norm(in[row], gains[0], out[row], in.cols);
    for (int k = readouts.first_mean; k <= readouts.depth; ++k) {
      const int row = readouts.index_of_mean(k) * tokens + token;
      cpu::rms_norm(prefix_mean(in, tokens, token, k).data(), gains[0], out[row], in.cols);
    }
  }
}

Footprint ReadoutNormBackward::footprint() const {
  return {.reads = {outputs, gain, d_normalized}, .writes = {d_outputs, d_gain}};
}

void ReadoutNormBackward::run() const {
  const cpu::In in = outputs, gains = gain, d_out = d_normalized;
  const cpu::Out d_in = d_outputs, partials = d_gain;
  const int tokens = in.rows / readouts.depth;
  const int width = in.cols;
  cpu::clear(partials);
#pragma omp parallel for
  for (int part = 0; part < partials.rows; ++part) {
    for (int token = part; token < tokens; token += partials.rows) {
      for (int row = token; row < in.rows; row += tokens) {
        std::copy_n(d_out[row], width, d_in[row]);
        cpu::rms_norm_backward(in[row], gains[0], d_in[row], partials[part], width);
      }
      for (int k = readouts.first_mean; k <= readouts.depth; ++k) {
        const float* from = d_out[readouts.index_of_mean(k) * tokens + token];
        std::vector<float> d_mean(from, from + width);
        cpu::rms_norm_backward(prefix_mean(in, tokens, token, k).data(), gains[0], d_mean.data(), partials[part],
                               width);
        for (int n = 0; n < k; ++n) {
          cpu::add_scaled(d_in[n * tokens + token], 1 / static_cast<float>(k), d_mean.data(), width);
        }
      }
    }
  }
}

}  // namespace rondo::ops
