#include "kernels/decider/decider.hpp"

#include <numeric>

#include "kernels/cpu/math.hpp"

namespace rondo::ops {

Footprint Decider::footprint() const {
  require(nats.rows == depth - 1 && w.rows >= depth - 2 && losses.cols == (depth - 2) * d_w.rows,
          "a decider has its depths");
  return {.reads = {states, nats, w, b}, .writes = {losses, d_w, d_b}};
}

void Decider::run() const {
  const cpu::In h = states, loss = nats;
  const cpu::Out w_partials = d_w, b_partials = d_b;
  const int prompt = prompt_length(seq_len);
  cpu::clear(w_partials);
  cpu::clear(b_partials);
  for (int row = 0; row < d_w.rows; ++row) {
    const auto rest = [&](int k) {
      return std::accumulate(loss[k - 2] + row * seq_len + prompt, loss[k - 2] + (row + 1) * seq_len, 0.0F);
    };
    for (int k = 2; k < depth; ++k) {
      bool gains = false;
      for (int j = k + 1; j <= depth; ++j)
        gains = gains || rest(k) - rest(j) > kRowGain * static_cast<float>(seq_len - prompt);
      std::vector<float> u(h.cols);
      for (int t = 0; t < prompt; ++t) {
        const float* state = h[(k - 1) * loss.cols + row * seq_len + t];
        cpu::add_scaled(u.data(), cpu::inverse_rms(state, h.cols) / static_cast<float>(prompt), state, h.cols);
      }
      const float logit = cpu::dot(cpu::In(w)[k - 2], u.data(), h.cols) + cpu::In(b)[0][k - 2];
      cpu::Out(losses).data[(k - 2) * d_w.rows + row] = binary_cross_entropy(logit, gains);
      b_partials[row][k - 2] = weight * (cpu::sigmoid(logit) - (gains ? 1.0F : 0.0F));
      cpu::add_scaled(w_partials[row] + (k - 2) * h.cols, b_partials[row][k - 2], u.data(), h.cols);
    }
  }
}

}  // namespace rondo::ops
