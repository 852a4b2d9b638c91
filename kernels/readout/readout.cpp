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
    return cpu::mean_of_slices(matrix_, matrix_.rows / readouts_.depth, token_, readouts_.begin(readout),
                               readouts_.end(readout));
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
  require(readouts.first_mean >= 2 && readouts.count() <= Readouts::kMost &&
              losses.rows == readouts.count() + std::ssize(pulls) && outputs.rows == readouts.depth * targets.cols &&
              (!d_outputs || std::ssize(weights) == losses.rows),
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
    const auto scale_of = [&](int readout) { return cpu::inverse_rms(output.mean(readout).data(), outputs.cols); };
    const auto logits_of = [&](int readout) {
      Vector z = product.mean(readout);
      cpu::scale(z.data(), scale_of(readout), vocab);
      return z;
    };
    // Takes `dz`, the gradient of loss number `row`, back from a readout's logits.
    const auto descend = [&](int row, int readout, const Vector& dz) {
      if (!d_outputs || target < 0) return;
      const float r = scale_of(readout);
      product.add_gradient(readout, weights[row] * r, dz);
      const float along =
          cpu::dot(dz.data(), logits_of(readout).data(), vocab) * r * r / static_cast<float>(outputs.cols);
      output.add_gradient(readout, -weights[row] * along, output.mean(readout));
    };
    if (kept) std::ranges::copy(logits_of(readouts.index_of_mean(readouts.depth)), kept[token]);
    int row = 0;
    for (; row < readouts.count(); ++row) {
      Vector dz = logits_of(row);
      const float wanted = dz[std::max(target, 0)];
      const float log_sum = cpu::softmax(dz.data(), vocab);
      nats[row][token] = target < 0 ? 0 : log_sum - wanted;
      dz[std::max(target, 0)] -= 1;
      descend(row, row, dz);
    }
    for (const Pull& pull : pulls) {
      Vector dz = logits_of(pull.from);
      cpu::add_scaled(dz.data(), -1, logits_of(pull.toward).data(), vocab);
      nats[row][token] = target < 0 ? 0 : cpu::dot(dz.data(), dz.data(), vocab) / static_cast<float>(vocab);
      cpu::scale(dz.data(), 2 / static_cast<float>(vocab), vocab);
      descend(row++, pull.from, dz);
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
