// The definition: one token at a time.
#include "kernels/kda/kda.hpp"

#include <array>

#include "kernels/cpu/math.hpp"

namespace rondo::ops {
namespace {

using Vector = std::vector<float>;

enum Part : std::uint8_t { kQuery, kKey, kValue, kParts };

/// One head of one sequence. Its state is a dim x dim matrix, keys down and values across.
class Head {
 public:
  Head(const Kda& op, int sequence, int head)
      : dim(op.shape.head_dim),
        length(op.shape.seq_len),
        index(head),
        scale(1 / std::sqrt(static_cast<float>(dim))),
        width_(op.shape.width()),
        origin_(sequence * length),
        taps_(op.weights.conv) {
    for (const Part part : {kQuery, kKey, kValue}) convolve(of(op.in.qkv, part), part);
    const cpu::Out decay = of(op.in.decay), beta_logits = of_beta(op.in.beta);
    const float* bias = cpu::In(op.weights.decay_bias)[0] + head * dim;
    for (int t = 0; t < length; ++t) {
      beta.push_back(cpu::sigmoid(beta_logits[t][0]));
      for (int i = 0; i < dim; ++i) {
        rate.push_back(cpu::sigmoid(decay[t][i] + bias[i]));
        keep.push_back(std::exp(Kda::kDecayFloor * rate.back()));
      }
    }
  }

  [[nodiscard]] int channel(Part part) const { return part * width_ + index * dim; }
  [[nodiscard]] cpu::Out of(cpu::Out matrix, Part part = kQuery) const {
    return cpu::block(matrix, origin_, channel(part), length, dim);
  }
  [[nodiscard]] cpu::Out of_beta(cpu::Out matrix) const { return cpu::block(matrix, origin_, index, length, 1); }
  [[nodiscard]] float tap(Part part, int i, int j) const { return taps_[channel(part) + i][j]; }
  [[nodiscard]] const float* at(Part part, int t) const { return &activated[part][t * dim]; }

  /// v - (decayed state)^T k
  [[nodiscard]] Vector surprise(const Vector& state, int t) const {
    Vector error(at(kValue, t), at(kValue, t) + dim);
    for (int i = 0; i < dim; ++i)
      cpu::add_scaled(error.data(), -at(kKey, t)[i] * keep[t * dim + i], &state[i * dim], dim);
    return error;
  }

  void advance(Vector& state, int t) const {
    const Vector error = surprise(state, t);
    for (int i = 0; i < dim; ++i) {
      cpu::scale(&state[i * dim], keep[t * dim + i], dim);
      cpu::add_scaled(&state[i * dim], beta[t] * at(kKey, t)[i], error.data(), dim);
    }
  }

  [[nodiscard]] Vector recall(const Vector& state, int t) const {
    Vector recalled(dim);
    for (int i = 0; i < dim; ++i) cpu::add_scaled(recalled.data(), scale * at(kQuery, t)[i], &state[i * dim], dim);
    return recalled;
  }

  int dim, length, index;
  float scale;
  std::array<Vector, kParts> convolved, activated;  // before SiLU; after it and the L2 norm
  Vector rate, keep, beta;

 private:
  void convolve(cpu::Out x, Part part) {
    convolved[part].resize(static_cast<std::size_t>(length) * dim);
    activated[part].resize(convolved[part].size());
    for (int t = 0; t < length; ++t) {
      float* sum = &convolved[part][t * dim];
      float* y = &activated[part][t * dim];
      for (int back = 0; back < Kda::kTaps && back <= t; ++back) {
        for (int i = 0; i < dim; ++i) sum[i] += x[t - back][i] * tap(part, i, Kda::kTaps - 1 - back);
      }
      std::transform(sum, sum + dim, y, cpu::silu);
      if (part != kValue) cpu::scale(y, cpu::inverse_length(y, dim), dim);
    }
  }

  int width_, origin_;
  cpu::In taps_;
};

/// The backward pass of one head. The heads of a sequence write to different columns of the same rows of partials.
class HeadBackward {
 public:
  HeadBackward(const KdaBackward& op, int sequence, int head)
      : op_(op), h_(op.forward, sequence, head), dim_(h_.dim), d_state_(static_cast<std::size_t>(dim_) * dim_) {
    d_bias_ = cpu::Out(op.partials.decay_bias)[sequence] + head * dim_;
    d_gain_ = cpu::Out(op.partials.norm)[sequence * op.forward.shape.heads + head];
    for (Vector& gradient : d_activated_) gradient.resize(h_.keep.size());
  }

  /// Returns the gradient of this head's taps, as [part][channel][tap].
  Vector run() {
    // Keeping every state would take length * dim^2 floats, so keep one per chunk and recompute the rest.
    std::vector<Vector> starts;
    Vector state(d_state_.size());
    for (int t = 0; t < h_.length; ++t) {
      if (t % Kda::kChunk == 0) starts.push_back(state);
      h_.advance(state, t);
    }
    std::vector<Vector> states(Kda::kChunk + 1);
    for (int chunk = static_cast<int>(starts.size()) - 1; chunk >= 0; --chunk) {
      const int first = chunk * Kda::kChunk;
      const int count = std::min(Kda::kChunk, h_.length - first);
      states[0] = starts[chunk];
      for (int i = 0; i < count; ++i) h_.advance(states[i + 1] = states[i], first + i);
      for (int i = count - 1; i >= 0; --i) retreat(states[i], states[i + 1], first + i);
    }
    Vector d_taps(static_cast<std::size_t>(kParts) * dim_ * Kda::kTaps);
    for (const Part part : {kQuery, kKey, kValue}) deconvolve(part, &d_taps[part * dim_ * Kda::kTaps]);
    return d_taps;
  }

 private:
  /// Back through the gate and the output norm, to the gradient of what was recalled.
  Vector ungate(const Vector& recalled, int t) {
    const float* gain = cpu::In(op_.forward.weights.norm)[0];
    const float* gate = h_.of(op_.forward.in.gate)[t];
    const float* d_out = h_.of(op_.d_out)[t];
    float* d_gate = h_.of(op_.d_in.gate)[t];
    Vector gradient(dim_);
    cpu::rms_norm(recalled.data(), gain, d_gate, dim_);
    for (int i = 0; i < dim_; ++i) {
      const float open = cpu::sigmoid(gate[i]);
      gradient[i] = d_out[i] * open;
      d_gate[i] *= gradient[i] * (1 - open);
    }
    cpu::rms_norm_backward(recalled.data(), gain, gradient.data(), d_gain_, dim_);
    return gradient;
  }

  /// Back through token t, which turned the state `before` into `after`.
  void retreat(const Vector& before, const Vector& after, int t) {
    const int here = t * dim_;
    const float* k = h_.at(kKey, t);
    const Vector d_recalled = ungate(h_.recall(after, t), t);
    const Vector error = h_.surprise(before, t);
    float* d_error = &d_activated_[kValue][here];
    for (int i = 0; i < dim_; ++i) {
      d_activated_[kQuery][here + i] = h_.scale * cpu::dot(&after[i * dim_], d_recalled.data(), dim_);
      cpu::add_scaled(&d_state_[i * dim_], h_.scale * h_.at(kQuery, t)[i], d_recalled.data(), dim_);
      cpu::add_scaled(d_error, h_.beta[t] * k[i], &d_state_[i * dim_], dim_);
    }
    h_.of_beta(op_.d_in.beta)[t][0] = cpu::dot(d_error, error.data(), dim_) * (1 - h_.beta[t]);
    float* d_decay = h_.of(op_.d_in.decay)[t];
    for (int i = 0; i < dim_; ++i) {
      float* d_row = &d_state_[i * dim_];
      const float keep = h_.keep[here + i];
      const float rate = h_.rate[here + i];
      d_activated_[kKey][here + i] =
          h_.beta[t] * cpu::dot(d_row, error.data(), dim_) - keep * cpu::dot(&before[i * dim_], d_error, dim_);
      cpu::add_scaled(d_row, -k[i], d_error, dim_);
      cpu::scale(d_row, keep, dim_);
      d_decay[i] = cpu::dot(d_row, &before[i * dim_], dim_) * Kda::kDecayFloor * rate * (1 - rate);
      d_bias_[i] += d_decay[i];
    }
  }

  /// Back through the L2 norm, SiLU and the convolution.
  void deconvolve(Part part, float* d_taps) {
    const cpu::Out x = h_.of(op_.forward.in.qkv, part), dx = h_.of(op_.d_in.qkv, part);
    cpu::clear(dx);
    Vector y(dim_);
    for (int t = 0; t < h_.length; ++t) {
      const float* sum = &h_.convolved[part][t * dim_];
      float* gradient = &d_activated_[part][t * dim_];
      if (part != kValue) {
        std::transform(sum, sum + dim_, y.begin(), cpu::silu);
        cpu::add_scaled(gradient, -cpu::dot(gradient, h_.at(part, t), dim_), h_.at(part, t), dim_);
        cpu::scale(gradient, cpu::inverse_length(y.data(), dim_), dim_);
      }
      for (int i = 0; i < dim_; ++i) {
        const float d_sum = gradient[i] * cpu::silu_slope(sum[i]);
        for (int back = 0; back < Kda::kTaps && back <= t; ++back) {
          const int j = Kda::kTaps - 1 - back;
          dx[t - back][i] += d_sum * h_.tap(part, i, j);
          d_taps[i * Kda::kTaps + j] += d_sum * x[t - back][i];
        }
      }
    }
  }

  const KdaBackward& op_;
  Head h_;
  int dim_;
  Vector d_state_;
  std::array<Vector, kParts> d_activated_;
  float* d_bias_;
  float* d_gain_;
};

/// Three products of a vector with the state, per token and head.
double recurrence_flops(const HeadShape& shape) { return 6.0 * shape.tokens() * shape.width() * shape.head_dim; }

}  // namespace

Footprint Kda::footprint() const {
  require(in.qkv.cols == 3 * shape.width() && in.beta.cols == shape.heads, "KDA's inputs match its heads");
  return {.reads = {in.qkv, in.decay, in.gate, in.beta, weights.conv, weights.decay_bias, weights.norm},
          .writes = {out, saved},
          .flops = recurrence_flops(shape)};
}

void Kda::run() const {
  const float* gain = cpu::In(weights.norm)[0];
#pragma omp parallel for
  for (int pair = 0; pair < shape.batch * shape.heads; ++pair) {
    const Head h(*this, pair / shape.heads, pair % shape.heads);
    const cpu::Out gate = h.of(in.gate), result = h.of(out);
    Vector state(static_cast<std::size_t>(h.dim) * h.dim);
    for (int t = 0; t < h.length; ++t) {
      h.advance(state, t);
      cpu::rms_norm(h.recall(state, t).data(), gain, result[t], h.dim);
      for (int i = 0; i < h.dim; ++i) result[t][i] *= cpu::sigmoid(gate[t][i]);
    }
  }
}

Footprint KdaBackward::footprint() const {
  Footprint all = forward.footprint();
  all.reads.insert(all.reads.end(), {forward.saved, d_out});
  all.writes = {d_in.qkv,      d_in.decay,          d_in.gate,     d_in.beta,
                partials.conv, partials.decay_bias, partials.norm, d_activated};
  all.flops *= 2;
  return all;
}

void KdaBackward::run() const {
  const HeadShape& shape = forward.shape;
  for (const Tensor& tensor : {d_in.beta, partials.conv, partials.decay_bias, partials.norm}) cpu::clear(tensor);
  std::vector<Vector> d_taps(static_cast<std::size_t>(shape.batch) * shape.heads);
#pragma omp parallel for
  for (int pair = 0; pair < shape.batch * shape.heads; ++pair) {
    d_taps[pair] = HeadBackward(*this, pair / shape.heads, pair % shape.heads).run();
  }
  const int per_head = shape.head_dim * Kda::kTaps;
  for (int pair = 0; pair < shape.batch * shape.heads; ++pair) {
    for (int part = 0; part < kParts; ++part) {
      float* total = cpu::Out(partials.conv)[0] + (part * shape.heads + pair % shape.heads) * per_head;
      cpu::add_scaled(total, 1, &d_taps[pair][part * per_head], per_head);
    }
  }
}

}  // namespace rondo::ops
