#include "kernels/cross_entropy/cross_entropy.hpp"

#include "kernels/cpu/math.hpp"

namespace rondo::ops {

Footprint CrossEntropy::footprint() const {
  require(losses.size() == logits.rows && losses.cols == targets.cols, "there is one loss per row of logits");
  require(!d_logits || (std::ssize(weights) == losses.rows && losses.rows <= kMaxReadouts),
          "there is one weight per readout");
  return {.reads = {logits, targets}, .writes = {losses, d_logits}};
}

void CrossEntropy::run() const {
  const cpu::In in = logits;
  const View<const int> wanted = targets;
  const cpu::Out nats = losses, d_in = d_logits;
#pragma omp parallel for
  for (int row = 0; row < in.rows; ++row) {
    const int readout = row / wanted.cols;
    const int token = row % wanted.cols;
    const int target = wanted[0][token];
    std::vector<float> gradient(in.padded_cols);
    nats[readout][token] = 0;
    if (target >= 0) {
      std::copy_n(in[row], in.cols, gradient.begin());
      nats[readout][token] = cpu::softmax(gradient.data(), in.cols) - in[row][target];
      gradient[target] -= 1;
    }
    if (!d_in) continue;
    cpu::scale(gradient.data(), weights[readout], in.cols);
    std::ranges::copy(gradient, d_in[row]);
  }
}

}  // namespace rondo::ops
