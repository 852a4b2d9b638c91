#include "kernels/readout/readout.hpp"

#include "kernels/cpu/math.hpp"

namespace rondo::ops {
namespace {

using Vector = std::vector<float>;

/// One token's rows of a matrix that has a slice per iteration, and their gradients.
class Stack {
 public:
  Stack(cpu::In matrix, const Readouts& readouts, int token)
      : matrix_(matrix), readouts_(readouts), token_(token), gradients_(readouts.depth, Vector(matrix.padded_cols)) {}

  [[nodiscard]] Vector mean(int readout) const {
    Vector sum(matrix_.cols);
    for (int n = readouts_.begin(readout); n < readouts_.end(readout); ++n)
      cpu::add_scaled(sum.data(), share(readout), matrix_[row(n)], matrix_.cols);
    return sum;
  }

  /// Adds `factor` * `x` to the gradient of that mean.
  void add_gradient(int readout, float factor, const Vector& x) {
    for (int n = readouts_.begin(readout); n < readouts_.end(readout); ++n) {
      cpu::add_scaled(gradients_[n].data(), factor * share(readout), x.data(), matrix_.cols);
    }
  }

  void write_gradients(cpu::Out to) const {
    for (int n = 0; n < readouts_.depth; ++n) std::ranges::copy(gradients_[n], to[row(n)]);
  }

 private:
  [[nodiscard]] int row(int n) const { return n * (matrix_.rows / readouts_.depth) + token_; }
  [[nodiscard]] float share(int readout) const {
    return 1 / static_cast<float>(readouts_.end(readout) - readouts_.begin(readout));
  }

  cpu::In matrix_;
  Readouts readouts_;
  int token_;
  std::vector<Vector> gradients_;
};

}  // namespace

Footprint Readout::footprint() const {
  require(readouts.first_mean >= 2 && readouts.count() <= Readouts::kMost && losses.rows == readouts.count() &&
              outputs.rows == readouts.depth * targets.cols && (!d_outputs || std::ssize(weights) == readouts.count()),
          "there is a slice per iteration, and a loss and a weight per readout");
  return {.reads = {outputs, products, targets},
          .writes = {losses, logits, d_outputs, d_outputs ? products : Tensor{}}};
}

void Readout::run() const {
  const cpu::Out nats = losses, kept = logits;
  const int vocab = products.cols;
#pragma omp parallel for
  for (int token = 0; token < targets.cols; ++token) {
    const int target = View<const int>(targets)[0][token];
    Stack output(outputs, readouts, token), product(products, readouts, token);
    for (int readout = 0; readout < readouts.count(); ++readout) {
      const Vector x = output.mean(readout);
      const float r = cpu::inverse_rms(x.data(), outputs.cols);
      Vector z = product.mean(readout);
      cpu::scale(z.data(), r, vocab);
      if (kept && readout == readouts.index_of_mean(readouts.depth)) std::ranges::copy(z, kept[token]);
      Vector dz = z;
      const float log_sum = cpu::softmax(dz.data(), vocab);
      nats[readout][token] = target < 0 ? 0 : log_sum - z[target];
      if (!d_outputs || target < 0) continue;
      dz[target] -= 1;
      product.add_gradient(readout, weights[readout] * r, dz);
      output.add_gradient(
          readout, -weights[readout] * cpu::dot(dz.data(), z.data(), vocab) * r * r / static_cast<float>(outputs.cols),
          x);
    }
    if (!d_outputs) continue;
    product.write_gradients(products);
    output.write_gradients(d_outputs);
  }
}

Footprint FoldGain::footprint() const { return {.reads = {head, gain}, .writes = {folded}}; }

void FoldGain::run() const {
  const cpu::In in = head.padded(), gains = gain;
  const cpu::Out out = folded;
  for (int row = 0; row < in.rows; ++row)
    std::transform(in[row], in[row] + in.cols, gains[0], out[row], std::multiplies{});
}

Footprint FoldGainBackward::footprint() const { return {.reads = {head, gain, d_folded}, .writes = {d_head, d_gain}}; }

void FoldGainBackward::run() const {
  const cpu::In in = head.padded(), gains = gain, d_out = d_folded;
  const cpu::Out d_in = d_head.padded(), partials = d_gain;
  if (!accumulate) cpu::clear(d_in);
  cpu::clear(partials);
  for (int row = 0; row < in.rows; ++row) {
    for (int i = 0; i < in.cols; ++i) {
      d_in[row][i] += d_out[row][i] * gains[0][i];
      partials[0][i] += d_out[row][i] * in[row][i];
    }
  }
}

}  // namespace rondo::ops
