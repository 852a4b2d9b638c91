#include "kernels/cpu/math.hpp"
#include "kernels/decode/sampling.hpp"

namespace rondo::ops {

using Vector = std::vector<float>;

Footprint Project::footprint() const {
  const int active = picks ? picks.cols : 1;
  require(gated ? weight.cols == x.cols && active * weight.rows == 2 * experts * out.cols
                : active * weight.cols == x.cols && weight.rows == experts * out.cols,
          "the shapes of a product agree");
  return {.reads = {x, shift, gain, weight, residual, picks, shares},
          .writes = {out, shifted},
          .flops = 2.0 * x.rows * active * static_cast<double>(weight.size()) / experts};
}

void Project::run() const {
  const cpu::In in = x;
  const ProjectWeights<float> w(*this);
  const cpu::Out result = out;
  cpu::clear(result);
  for (int row = 0; row < in.rows; ++row) {
    Vector input(in[row], in[row] + in.cols);
    if (shift) cpu::add_scaled(input.data(), 1, cpu::In(shift)[0], in.cols);
    if (shifted) std::ranges::copy(input, cpu::Out(shifted)[row]);
    if (normalize) cpu::scale(input.data(), cpu::inverse_rms(input.data(), in.cols), in.cols);
    if (gain) std::ranges::transform(input, std::span(cpu::In(gain)[0], in.cols), input.begin(), std::multiplies{});
    const auto product = [&](int column, int part) {
      float sum = 0;
      for (int first = 0; first < in.cols; first += weight.cols)
        sum += cpu::dot(w.at(row, column, part, first), &input[first], weight.cols);
      return sum;
    };
#pragma omp parallel for if (Index{in.cols} * result.cols > 1 << 15)
    for (int i = 0; i < result.cols; ++i)
      result[row][i] = gated ? w.share(row, i) * cpu::silu(product(i, 0)) * product(i, 1) : product(i, 0);
    if (residual) cpu::add_scaled(result[row], 1, cpu::In(residual)[row], result.cols);
  }
}

Footprint KdaStep::footprint() const {
  return {.reads = {in.qkv, in.decay, in.gate, in.beta, weights.conv, weights.decay_bias, weights.norm},
          .writes = {history, state, out}};
}

void KdaStep::run() const {
  const int dim = shape.head_dim;
  const int channels = in.qkv.cols;
  const cpu::In taps = weights.conv;
  for (int row = 0; row < shape.batch; ++row) {
    float* past = cpu::Out(history)[row];
    const float* now = cpu::In(in.qkv)[row];
    Vector activated(channels);
    for (int c = 0; c < channels; ++c) {
      activated[c] = cpu::silu(cpu::dot(
          taps[c], std::array{past[c], past[channels + c], past[2 * channels + c], now[c]}.data(), Kda::kTaps));
    }
    std::copy_n(now, channels, std::shift_left(past, past + 3 * channels, channels));
    for (int head = 0; head < shape.heads; ++head) {
      const int first = head * dim;
      float *q = &activated[first], *k = q + shape.width(), *error = k + shape.width();
      for (float* x : {q, k}) cpu::scale(x, cpu::inverse_length(x, dim), dim);
      float* s = cpu::Out(state)[row * shape.heads + head];
      for (int i = 0; i < dim; ++i) {
        const float logit = cpu::In(in.decay)[row][first + i] + cpu::In(weights.decay_bias)[0][first + i];
        cpu::scale(s + i * dim, std::exp(Kda::kDecayFloor * cpu::sigmoid(logit)), dim);
        cpu::add_scaled(error, -k[i], s + i * dim, dim);
      }
      const float beta = cpu::sigmoid(cpu::In(in.beta)[row][head]);
      Vector recalled(dim);
      for (int i = 0; i < dim; ++i) {
        cpu::add_scaled(s + i * dim, beta * k[i], error, dim);
        cpu::add_scaled(recalled.data(), q[i] / std::sqrt(static_cast<float>(dim)), s + i * dim, dim);
      }
      float* result = cpu::Out(out)[row] + first;
      cpu::rms_norm(recalled.data(), cpu::In(weights.norm)[0], result, dim);
      for (int i = 0; i < dim; ++i) result[i] *= cpu::sigmoid(cpu::In(in.gate)[row][first + i]);
    }
  }
}

Footprint AttentionStep::footprint() const {
  return {.reads = {qkv, q_gain, k_gain, rope, position}, .writes = {cache, out}};
}

void AttentionStep::run() const {
  const int dim = shape.head_dim;
  const cpu::Out kept = cache, result = out;
  cpu::clear(result);
  for (int row = 0; row < shape.batch; ++row) {
    const int now = View<const int>(position)[0][row];
    const float* in = cpu::In(qkv)[row];
    const auto prepare = [&](int head, const Tensor& gain, float* to) {
      cpu::rms_norm(in + head * dim, cpu::In(gain)[0], to, dim, shape.padding);
      cpu::rotate(to, cpu::In(rope)[now], dim, 1);
    };
    float* newest = kept[row * shape.seq_len + now];
    std::copy_n(in + shape.width(), kept.cols, newest);
    for (int head = 0; head < kv_heads; ++head) prepare(shape.heads + head, k_gain, newest + head * dim);
    for (int head = 0; head < shape.heads; ++head) {
      Vector q(dim), p(now + 1);
      prepare(head, q_gain, q.data());
      const auto key = [&](int t) { return kept[row * shape.seq_len + t] + head / (shape.heads / kv_heads) * dim; };
      for (int t = 0; t <= now; ++t)
        p[t] = cpu::dot(q.data(), key(t), dim) / std::sqrt(static_cast<float>(shape.channels()));
      cpu::softmax(p.data(), now + 1);
      for (int t = 0; t <= now; ++t) cpu::add_scaled(result[row] + head * dim, p[t], key(t) + kv_heads * dim, dim);
    }
  }
}

void Sample::run() const {
  for (int row = 0; row < logits.rows; ++row) {
    int& now = View<int>(position)[0][row];
    const int drawn = draw(sampling, cpu::In(logits)[row], row, now, [&](auto term, auto join) {
      auto all = term(0);
      for (int id = 1; id < sampling.choices; ++id) all = join(all, term(id));
      return all;
    });
    const int next = View<const int>(given)[0][row];
    View<int>(tokens).data[row] = next >= 0 ? next : drawn;
    cpu::Out(picked).data[row] = static_cast<float>(View<int>(tokens).data[row]);
    ++now;
  }
}

}  // namespace rondo::ops
