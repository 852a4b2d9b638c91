#include "graphs/models/looped.hpp"

#include <utility>

namespace rondo {
namespace {

/// The rows of block.mix_in, in order.
struct MixWidths {
  explicit MixWidths(const ModelConfig& c)
      : kda(c.kda_heads * c.head_dim),
        attention(c.attn_heads * c.head_dim),
        attention_qkv(attention + 2 * c.kv_heads * c.head_dim),
        total(5 * kda + attention_qkv + c.kda_heads) {}

  int kda, attention, attention_qkv, total;
};

/// Each head's channels start with decay rates spread evenly in the logarithm, from 0.001 to 0.32 a token.
ParameterSpec::Initial decay_logits(int head_dim) {
  return [=](Index index, float /*normal*/) {
    const double rate = std::pow(10, -3 + 2.5 * static_cast<double>(index % head_dim) / (head_dim - 1));
    const double share = rate / -ops::Kda::kDecayFloor;
    return static_cast<float>(std::log(share / (1 - share)));
  };
}

}  // namespace

std::vector<ParameterSpec> looped_parameters(const ModelConfig& c) {
  const MixWidths widths(c);
  const int d = c.d_model;
  std::vector<ParameterSpec> specs{
      {"embed", {c.vocab, d}, Role::undecayed, normal_values(1)},
      {"iter_embed", {c.max_depth, d}, Role::undecayed, constant_values(0)},
      gain_spec("block.mix_norm", d),
      matrix_spec("block.mix_in", {widths.total, d}, Role::hidden_matrix),
      matrix_spec("block.conv", {3 * widths.kda, ops::Kda::kTaps}, Role::undecayed),
      {"block.decay_bias", {widths.kda}, Role::undecayed, decay_logits(c.head_dim)},
      gain_spec("block.kda_norm", c.head_dim),
      gain_spec("block.q_norm", c.head_dim),
      gain_spec("block.k_norm", c.head_dim),
      matrix_spec("block.mix_out", {d, widths.kda + widths.attention}, Role::hidden_matrix, 0.5F),
      gain_spec("block.ffn_norm", d),
      matrix_spec("block.ffn_in", {2 * c.d_ffn, d}, Role::hidden_matrix),
      matrix_spec("block.ffn_out", {d, c.d_ffn}, Role::hidden_matrix, 0.5F),
      matrix_spec("out_proj", {d, d}, Role::hidden_matrix),
      gain_spec("final_norm", d),
      matrix_spec("head", {c.vocab, d}, Role::other_matrix, 0.1F),
  };
  if (c.decider) {
    specs.push_back({"decider.w", {c.max_depth - 2, d}, Role::apart, constant_values(0)});
    specs.push_back({"decider.b", {c.max_depth - 2}, Role::apart, constant_values(0)});
  }
  return specs;
}

LoopedFlops::LoopedFlops(const ModelConfig& c, int seq_len) {
  const MixWidths widths(c);
  const double d = c.d_model;
  mixers = 2 * d * widths.total + 6.0 * widths.kda * c.head_dim + 2.0 * (seq_len + 1) * widths.attention;
  iteration = mixers + 2 * d * (widths.kda + widths.attention + 3 * c.d_ffn);
  out_proj = 2 * d * d;
  head = 2 * d * c.vocab;
}

Block::MixerInputs Block::split(const Tensor& x) const {
  const ModelConfig& c = model.config;
  const MixWidths widths(c);
  int taken = 0;
  const auto take = [&](int width) { return x.col_range(std::exchange(taken, taken + width), width); };
  const auto heads = [&](int count) { return HeadShape{x.rows / model.seq_len, model.seq_len, count, c.head_dim}; };
  MixerInputs in{.kda = {.qkv = take(3 * widths.kda), .decay = take(widths.kda), .gate = take(widths.kda)},
                 .attention = take(widths.attention_qkv),
                 .mixed = model.pass.program.activation("mixed", x.rows, widths.kda + widths.attention),
                 .kda_shape = heads(c.kda_heads),
                 .attention_shape = heads(c.attn_heads)};
  in.kda.beta = take(c.kda_heads);
  in.kda_out = in.mixed.col_range(0, widths.kda);
  in.attention_out = in.mixed.col_range(widths.kda, widths.attention);
  return in;
}

void Block::run_mixers(const MixerInputs& in, int /*n*/) {
  const Parameters& p = model.parameters;
  layers::kda(model.pass, in.kda_shape, in.kda, {p["block.conv"], p["block.decay_bias"], p["block.kda_norm"]},
              in.kda_out);
  layers::attention(model.pass, in.attention_shape, in.attention, {p["block.q_norm"], p["block.k_norm"]},
                    in.attention_out);
}

Block::Mixed Block::mix(const layers::Stream& h, int n) {
  const Parameters& p = model.parameters;
  // Iterations past the deepest trained reuse its row.
  const Parameter shift = p["iter_embed"].row(std::min(n, model.deepest - 1));
  const auto [stream, x] =
      layers::normed_linear(model.pass, "mix_in", h, {"mix_norm", p["block.mix_norm"], &shift}, p["block.mix_in"]);
  const MixerInputs in = split(x);
  run_mixers(in, n);
  return {stream, in.mixed};
}

void Block::finish(const Mixed& mixed, const Tensor& into) const {
  const Parameters& p = model.parameters;
  const Tensor h = layers::linear(model.pass, "mix_out", mixed.mixed, p["block.mix_out"], {.residual = mixed.stream});
  layers::add_feed_forward(model.pass, h, {"ffn_norm", p["block.ffn_norm"]}, p["block.ffn_in"], p["block.ffn_out"],
                           into);
}

void Block::read_out(const Tensor& states, const Tensor& outputs, const Tensor& products) const {
  const Parameters& p = model.parameters;
  layers::linear(model.pass, "out_proj", states, p["out_proj"], {.into = outputs});
  layers::head_products(model.pass, outputs, p["final_norm"], p["head"], products);
}

Predictions Block::iterate(const Tensor& tokens, int depth) {
  const layers::Stream embedded(model.pass, tokens, model.parameters["embed"]);
  const Tensor states = model.pass.program.activation("states", depth * tokens.cols, model.config.d_model);
  for (int n = 0; n < depth; ++n) {
    const auto iteration = [=](Block& block) {
      block.finish(block.mix(n == 0 ? embedded : states.slice(n - 1, depth), n), states.slice(n, depth));
      return states.slice(n, depth);
    };
    // The last iteration's activations are needed at once, so there is nothing to gain by dropping them.
    model.pass.training() && n + 1 < depth
        ? model.pass.segment([=, own = Block(model)]() mutable { return iteration(own); })
        : iteration(*this);
  }
  return {embedded.expanded(model.pass), states};
}

Predictions Block::predict(const Tensor& tokens, int depth) {
  Predictions all = iterate(tokens, depth);
  all.outputs = model.pass.program.activation("out_proj", all.states.rows, model.config.d_model);
  all.products = model.pass.program.activation("head", all.states.rows, model.config.vocab);
  read_out(all.states, all.outputs, all.products);
  return all;
}

}  // namespace rondo
