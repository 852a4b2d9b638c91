#include "kernels/attention/attention.hpp"

#include "kernels/cpu/math.hpp"

namespace rondo::ops {
namespace {

/// One block of one head's queries, with the keys and values that it can see and its matrix of probabilities.
class QueryBlock {
 public:
  QueryBlock(const Attention& op, int sequence, int head, int first)
      : head_dim_(op.shape.head_dim),
        channels_(op.shape.channels()),
        origin_(sequence * op.shape.seq_len),
        first_(first),
        count_(std::min(Attention::kBlock, op.shape.seq_len - first)),
        storage_(static_cast<std::size_t>(count_) * (first + count_)) {
    key_head = op.shape.heads + head / (op.shape.heads / op.kv_heads);
    q = queries(op.rotated, head);
    k = keys(op.rotated, key_head);
    v = keys(op.qkv, key_head + op.kv_heads);
    p = {storage_.data(), count_, k.rows, k.rows, k.rows};
    cpu::multiply(q, {k, true}, p, scale());
    for (int i = 0; i < count_; ++i) {
      cpu::softmax(p[i], first + i + 1);
      std::fill(p[i] + first + i + 1, p[i] + p.cols, 0.0F);
    }
  }

  [[nodiscard]] float scale() const { return 1 / std::sqrt(static_cast<float>(channels_)); }
  [[nodiscard]] cpu::Out queries(cpu::Out matrix, int head) const {
    return cpu::block(matrix, origin_ + first_, head * head_dim_, count_, head_dim_);
  }
  [[nodiscard]] cpu::Out keys(cpu::Out matrix, int head) const {
    return cpu::block(matrix, origin_, head * head_dim_, first_ + count_, head_dim_);
  }

  cpu::Out q, k, v, p;
  int key_head;  // counted on from the query heads

 private:
  int head_dim_, channels_, origin_, first_, count_;
  std::vector<float> storage_;
};

/// Query heads that share a key head are visited by one thread.
template <class Visit>
void for_each_block(const Attention& op, Visit visit) {
  const int group = op.shape.heads / op.kv_heads;
#pragma omp parallel for
  for (int pair = 0; pair < op.shape.batch * op.kv_heads; ++pair) {
    for (int head = pair % op.kv_heads * group; head < (pair % op.kv_heads + 1) * group; ++head) {
      for (int first = 0; first < op.shape.seq_len; first += Attention::kBlock) {
        visit(QueryBlock(op, pair / op.kv_heads, head, first), head);
      }
    }
  }
}

double causal_product_flops(const HeadShape& shape) {
  return 1.0 * shape.tokens() * (shape.seq_len + 1) * shape.heads * shape.channels();
}

}  // namespace

Footprint Attention::footprint() const {
  require(shape.heads % kv_heads == 0 && qkv.cols == (shape.heads + 2 * kv_heads) * shape.head_dim,
          "query heads share key heads evenly");
  return {.reads = {qkv, q_gain, k_gain, rope},
          .writes = {out, rotated, log_sums},
          .flops = 2 * causal_product_flops(shape)};
}

void Attention::run() const {
  const cpu::In in = qkv, q_gains = q_gain, k_gains = k_gain, angles = rope;
  const cpu::Out turned = rotated;
  const int dim = shape.head_dim;
#pragma omp parallel for
  for (int token = 0; token < shape.tokens(); ++token) {
    for (int col = 0; col < turned.cols; col += dim) {
      cpu::rms_norm(in[token] + col, col < shape.width() ? q_gains[0] : k_gains[0], turned[token] + col, dim,
                    shape.padding);
      cpu::rotate(turned[token] + col, angles[token % shape.seq_len], dim, 1);
    }
  }
  for_each_block(*this, [&](const QueryBlock& b, int head) { cpu::multiply(b.p, b.v, b.queries(out, head)); });
}

Footprint AttentionBackward::footprint() const {
  const Attention& f = forward;
  return {.reads = {f.qkv, f.q_gain, f.k_gain, f.rope, f.out, f.rotated, f.log_sums, d_out},
          .writes = {d_qkv, d_q_gain, d_k_gain, row_dots},
          .flops = 4 * causal_product_flops(f.shape)};
}

void AttentionBackward::run() const {
  const HeadShape& shape = forward.shape;
  const cpu::Out d_in = d_qkv, q_partials = d_q_gain, k_partials = d_k_gain;
  for (const cpu::Out& matrix : {d_in, q_partials, k_partials}) cpu::clear(matrix);
  for_each_block(forward, [&](const QueryBlock& b, int head) {
    const cpu::Out d_o = b.queries(d_out, head);
    std::vector<float> storage(static_cast<std::size_t>(b.p.rows) * b.p.cols);
    cpu::Out d_scores = b.p;
    d_scores.data = storage.data();
    cpu::multiply(d_o, {b.v, true}, d_scores);
    for (int i = 0; i < b.p.rows; ++i) {
      const float mean = cpu::dot(b.p[i], d_scores[i], b.p.cols);
      for (int j = 0; j < b.p.cols; ++j) d_scores[i][j] = b.p[i][j] * (d_scores[i][j] - mean);
    }
    cpu::multiply(d_scores, b.k, b.queries(d_in, head), b.scale());
    cpu::multiply({d_scores, true}, b.q, b.keys(d_in, b.key_head), b.scale(), 1);
    cpu::multiply({b.p, true}, d_o, b.keys(d_in, b.key_head + forward.kv_heads), 1, 1);
  });

  const cpu::In in = forward.qkv, q_gains = forward.q_gain, k_gains = forward.k_gain, angles = forward.rope;
  const int dim = shape.head_dim;
  const int parts = partials_per_head(shape);
#pragma omp parallel for
  for (int part = 0; part < parts; ++part) {
    for (int token = part; token < shape.tokens(); token += parts) {
      for (int col = 0; col < forward.rotated.cols; col += dim) {
        const bool query = col < shape.width();
        cpu::rotate(d_in[token] + col, angles[token % shape.seq_len], dim, -1);
        cpu::rms_norm_backward(in[token] + col, query ? q_gains[0] : k_gains[0], d_in[token] + col,
                               query ? q_partials[part] : k_partials[part], dim, shape.padding);
      }
    }
  }
}

}  // namespace rondo::ops
