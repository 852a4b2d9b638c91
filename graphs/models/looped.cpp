#include "graphs/models/looped.hpp"

#include <numeric>
#include <utility>

namespace rondo {
namespace {

/// The rows of block.mix_in, in order.
struct MixWidths {
  explicit MixWidths(const LoopedConfig& c)
      : kda(c.kda_heads * c.head_dim),
        attention(c.attn_heads * c.head_dim),
        attention_qkv(attention + 2 * c.kv_heads * c.head_dim),
        total(5 * kda + attention_qkv + c.kda_heads) {}

  int kda, attention, attention_qkv, total;
};

ParameterSpec::Initial constant(float value) {
  return [=](Index /*index*/, float /*normal*/) { return value; };
}

ParameterSpec::Initial normal(float deviation) {
  return [=](Index /*index*/, float draw) { return draw * deviation; };
}

ParameterSpec matrix(const char* name, int rows, int cols, Role role, float scale = 1) {
  return {name, {rows, cols}, role, normal(scale / std::sqrt(static_cast<float>(cols)))};
}

ParameterSpec gain(const char* name, int size) { return {name, {size}, Role::undecayed, constant(1)}; }

/// Each head's channels start with decay rates spread evenly in the logarithm, from 0.001 to 0.32 a token.
ParameterSpec::Initial decay_logits(int head_dim) {
  return [=](Index index, float /*normal*/) {
    const double rate = std::pow(10, -3 + 2.5 * static_cast<double>(index % head_dim) / (head_dim - 1));
    const double share = rate / -ops::Kda::kDecayFloor;
    return static_cast<float>(std::log(share / (1 - share)));
  };
}

/// One iteration, which leaves its result in `into`.
Tensor block(Pass& pass, const LoopedConfig& c, const Parameters& p, const LoopedInput& input, const Tensor& h,
             const Parameter& iter_embed, const Tensor& into) {
  const MixWidths widths(c);
  const auto heads = [&](int count) { return HeadShape{h.rows / input.seq_len, input.seq_len, count, c.head_dim}; };

  const auto [before_mix, mix_input] = layers::rms_norm(pass, "mix_norm", h, p["block.mix_norm"], &iter_embed);
  const Tensor x = layers::linear(pass, "mix_in", mix_input, p["block.mix_in"]);
  int taken = 0;
  const auto take = [&](int width) { return x.col_range(std::exchange(taken, taken + width), width); };
  ops::KdaInputs kda_inputs{.qkv = take(3 * widths.kda), .decay = take(widths.kda), .gate = take(widths.kda)};
  const Tensor attention_inputs = take(widths.attention_qkv);
  kda_inputs.beta = take(c.kda_heads);

  const Tensor mixed = pass.program.activation("mixed", h.rows, widths.kda + widths.attention);
  layers::kda(pass, heads(c.kda_heads), kda_inputs, {p["block.conv"], p["block.decay_bias"], p["block.kda_norm"]},
              mixed.col_range(0, widths.kda));
  layers::attention(pass, heads(c.attn_heads), attention_inputs, {p["block.q_norm"], p["block.k_norm"]},
                    mixed.col_range(widths.kda, widths.attention));
  const Tensor after_mix = layers::linear(pass, "mix_out", mixed, p["block.mix_out"], {.residual = before_mix});

  const auto [before_ffn, ffn_input] = layers::rms_norm(pass, "ffn_norm", after_mix, p["block.ffn_norm"]);
  return layers::feed_forward(pass, ffn_input, p["block.ffn_in"], p["block.ffn_out"],
                              {.residual = before_ffn, .into = into});
}

}  // namespace

std::vector<ParameterSpec> looped_parameters(const LoopedConfig& c) {
  const MixWidths widths(c);
  const int d = c.d_model;
  return {
      {"embed", {c.vocab, d}, Role::undecayed, normal(1)},
      {"iter_embed", {c.max_depth, d}, Role::undecayed, constant(0)},
      gain("block.mix_norm", d),
      matrix("block.mix_in", widths.total, d, Role::hidden_matrix),
      matrix("block.conv", 3 * widths.kda, ops::Kda::kTaps, Role::undecayed),
      {"block.decay_bias", {widths.kda}, Role::undecayed, decay_logits(c.head_dim)},
      gain("block.kda_norm", c.head_dim),
      gain("block.q_norm", c.head_dim),
      gain("block.k_norm", c.head_dim),
      matrix("block.mix_out", d, widths.kda + widths.attention, Role::hidden_matrix, 0.5F),
      gain("block.ffn_norm", d),
      matrix("block.ffn_in", 2 * c.d_ffn, d, Role::hidden_matrix),
      matrix("block.ffn_out", d, c.d_ffn, Role::hidden_matrix, 0.5F),
      matrix("out_proj", d, d, Role::hidden_matrix),
      gain("final_norm", d),
      matrix("head", c.vocab, d, Role::other_matrix, 0.1F),
  };
}

Tensor looped_losses(Pass& pass, const LoopedConfig& config, const Parameters& p, const LoopedInput& input) {
  const int depth = input.objective.readouts.depth;
  // Stacked by iteration, so that all readouts are one product.
  const Tensor states = pass.program.activation("states", depth * input.tokens.cols, config.d_model);
  Tensor h = layers::embed(pass, input.tokens, p["embed"]);
  for (int n = 0; n < depth; ++n) {
    h = block(pass, config, p, input, h, p["iter_embed"].row(std::min(n, input.last_embedding - 1)),
              states.slice(n, depth));
  }
  for (int n = depth; n < config.max_depth; ++n) pass.leave_unused(p["iter_embed"].row(n));

  const Tensor outputs = layers::linear(pass, "out_proj", states, p["out_proj"]);
  return layers::readout(pass, outputs, p["final_norm"], p["head"], input.objective);
}

std::vector<double> objective_weights(const LoopedConfig& config, int depth) {
  const ops::Readouts readouts = training_readouts(depth);
  std::vector<double> weights(readouts.count());
  std::fill_n(weights.begin(), depth, config.iteration_loss_weight / depth);
  weights[readouts.index_of_mean(depth)] += 1 - config.iteration_loss_weight;
  return weights;
}

}  // namespace rondo
