#include "graphs/models/moe.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "kernels/experts/experts.hpp"
#include "kernels/optimizer/optimizer.hpp"

namespace rondo {
namespace {

int stored_head_dim(const ModelConfig& c) {
  return static_cast<int>(std::bit_ceil<unsigned>(std::max(c.head_dim, 32)));
}

bool is_latent(const ModelConfig& c, int visit) {
  return c.arch == "latent-loop" && std::ranges::count(c.latent_visits, visit + 1) > 0;
}

/// Of the weights that a visit does not share. The last visit at full length has the plain names.
std::string prefix_of(const ModelConfig& c, int visit, int visits) {
  const int plain = is_latent(c, 1) && !is_latent(c, 0) ? 0 : visits - 1;
  if (visit == plain) return "";
  return c.arch == "latent-loop" ? "latent_" : fmt::format("visit{}_", visit + 1);
}

/// Each half of a head is padded on its own, so that RoPE pairs the same channels.
void add_attention(std::vector<ParameterSpec>& specs, const ModelConfig& c, const std::string& prefix,
                   float out_scale) {
  const int d = c.d_model, stored = stored_head_dim(c);
  const int half = c.head_dim / 2, stored_half = stored / 2;
  specs.insert(specs.end(),
               {gain_spec(prefix + "norm", d),
                matrix_spec(prefix + "qkv", {(c.attn_heads + 2 * c.kv_heads) * c.head_dim, d}, Role::hidden_matrix)
                    .padded({half * d, stored_half * d, d}),
                gain_spec(prefix + "q_norm", c.head_dim).padded({half, stored_half, stored}),
                gain_spec(prefix + "k_norm", c.head_dim).padded({half, stored_half, stored}),
                matrix_spec(prefix + "out", {d, c.attn_heads * c.head_dim}, Role::hidden_matrix, out_scale)
                    .padded({half, stored_half, c.attn_heads * stored}),
                gain_spec(prefix + "moe_norm", d)});
}

void add_experts(std::vector<ParameterSpec>& specs, const ModelConfig& c, const std::string& prefix, float out_scale,
                 bool muon) {
  constexpr int kPadding = ops::Experts::kPadding;
  const int d = c.d_model;
  const int stored = round_up(c.d_expert, muon ? ops::kFlatWidth / std::gcd(d, ops::kFlatWidth / kPadding) : kPadding);
  specs.insert(specs.end(), {matrix_spec(prefix + "router", {c.experts, d}, Role::other_matrix),
                             matrix_spec(prefix + "ffn_in", {c.experts, 2 * c.d_expert, d}, Role::hidden_matrix)
                                 .padded({c.d_expert * d, stored * d, d}),
                             matrix_spec(prefix + "ffn_out", {c.experts, d, c.d_expert}, Role::hidden_matrix, out_scale)
                                 .padded({c.d_expert, stored, stored})});
}

}  // namespace

std::vector<Stage> stages_of(const ModelConfig& c) {
  const auto layers = [](int begin, int end, const std::string& attention = "", const std::string& experts = "") {
    std::vector<Stage::Layer> all;
    for (int i = begin; i < end; ++i)
      all.push_back({fmt::format("layers.{}.{}attn.", i, attention), fmt::format("layers.{}.{}moe.", i, experts)});
    return all;
  };
  const int outer = c.layers / 4;
  const int visits = c.arch == "moe-base" ? 1 : c.visits;
  std::vector<Stage> stages{{layers(0, outer)}};
  for (int visit = 0; visit < visits; ++visit) {
    const std::string own = prefix_of(c, visit, visits);
    stages.push_back({layers(outer, c.layers - outer, c.share_attention ? "" : own, c.share_experts ? "" : own), visit,
                      is_latent(c, visit)});
  }
  stages.push_back({layers(c.layers - outer, c.layers)});
  return stages;
}

std::vector<ParameterSpec> moe_parameters(const ModelConfig& c, bool muon) {
  const int d = c.d_model;
  const float out_scale = 1 / std::sqrt(2 * static_cast<float>(c.layers));
  std::vector<ParameterSpec> specs{{"embed", {c.vocab, d}, Role::undecayed, normal_values(1)},
                                   gain_spec("final_norm", d),
                                   matrix_spec("head", {c.vocab, d}, Role::other_matrix, 0.1F)};
  std::set<std::string> known;
  for (const Stage& stage : stages_of(c)) {
    for (const auto& [attention, experts] : stage.layers) {
      if (known.insert(attention).second) add_attention(specs, c, attention, out_scale);
      if (known.insert(experts).second) add_experts(specs, c, experts, out_scale, muon);
    }
  }
  if (c.arch == "latent-loop")
    specs.push_back({"decoder_delta", {c.latent_group, d}, Role::decayed, constant_values(0)});
  if (c.latent_encoder == "conv")
    specs.push_back(
        {"encoder", {c.latent_group, d}, Role::undecayed, constant_values(1 / static_cast<float>(c.latent_group))});
  if (c.learn_visit_scales) {
    specs.push_back(
        {"visit_scales", {c.visits}, Role::undecayed, [scales = c.visit_scales](Index visit, float /*normal*/) {
           return scales.empty() ? 1 : static_cast<float>(scales[visit]);
         }});
  }
  return specs;
}

Budget::Budget(const ModelConfig& c, int seq_len) {
  for (const ParameterSpec& spec : moe_parameters(c, false))
    backbone += spec.name == "embed" || spec.name == "head" ? 0 : static_cast<double>(spec.size());
  const double d = c.d_model, queries = c.attn_heads * c.head_dim, keys_and_values = 2 * c.kv_heads * c.head_dim;
  flops = 2 * d * c.vocab;
  for (const Stage& stage : stages_of(c)) {
    const int group = stage.latent ? c.latent_group : 1;
    const int length = seq_len / group;
    const auto layers = static_cast<double>(stage.layers.size());
    const double projections = 2 * d * (2 * queries + keys_and_values), pairs = 2 * queries * (length + 1);
    kv += layers * keys_and_values / group;
    flops +=
        layers * length / seq_len * (projections + pairs + 2 * d * (c.experts + 3.0 * c.active_experts * c.d_expert));
  }
}

Predictions MoeStack::run(const Tensor& tokens) {
  const std::vector<Stage> stages = stages_of(model.config);
  const Parameter& table = model.parameters["embed"];
  // A visit of the core may start with something other than a norm.
  layers::Stream h = stages.front().layers.empty() ? layers::embed(model.pass, tokens, table)
                                                   : layers::Stream(model.pass, tokens, table);
  const Tensor embedded = h.tokens ? Tensor{} : h.rows;
  for (const Stage& stage : stages) h = stage.latent ? visit_latents(stage, h.rows) : run_stage(stage, h);
  return {embedded, h.rows, h.rows};
}

Predictions MoeStack::predict(const Tensor& tokens) {
  Predictions all = run(tokens);
  all.products =
      layers::head_products(model.pass, all.outputs, model.parameters["final_norm"], model.parameters["head"]);
  return all;
}

layers::Stream MoeStack::run_stage(const Stage& stage, layers::Stream h) {
  for (const Stage::Layer& layer : stage.layers) {
    h = model.pass.training()
            ? model.pass.segment([=, own = MoeStack(*this)]() mutable { return own.run_layer(stage, layer, h); })
            : run_layer(stage, layer, h);
  }
  return h;
}

Tensor MoeStack::run_layer(const Stage& stage, const Stage::Layer& layer, const layers::Stream& x) {
  Pass& pass = model.pass;
  const ModelConfig& c = model.config;
  std::optional<layers::Gains> scale;
  if (stage.visit >= 0 && c.learn_visit_scales) {
    scale = {0, model.parameters["visit_scales"].element(stage.visit)};
  } else if (stage.visit >= 0 && !c.visit_scales.empty() && c.visit_scales[stage.visit] != 1) {
    scale = {static_cast<float>(c.visit_scales[stage.visit])};
  }
  const auto own = [&](const char* name) -> const Parameter& { return model.parameters[layer.attention + name]; };
  const auto shared = [&](const char* name) -> const Parameter& { return model.parameters[layer.experts + name]; };
  const layers::Projected qkv = layers::normed_linear(pass, "qkv", x, {"attention_norm", own("norm")}, own("qkv"));
  Tensor h = qkv.stream;
  // `branch(residual)` returns its result plus the residual, if it is given one.
  const auto add_branch = [&](auto branch) {
    h = scale ? layers::spread(pass, "visit_scale", h, branch(Tensor{}), {1, h.rows}, *scale) : branch(h);
  };
  const int length = stage.latent ? std::max(model.seq_len / c.latent_group, 1) : model.seq_len;
  const HeadShape shape{h.rows / length, length, c.attn_heads, stored_head_dim(c), stored_head_dim(c) - c.head_dim};
  const Tensor mixed = pass.program.activation("attention", h.rows, shape.width());
  attend(shape, qkv.y, {own("q_norm"), own("k_norm")}, stage.latent, mixed);
  add_branch(
      [&](const Tensor& residual) { return layers::linear(pass, "attention_out", mixed, own("out"), {residual}); });
  add_branch([&](const Tensor& residual) {
    return layers::normed_experts(pass, h, {"moe_norm", own("moe_norm")},
                                  {shared("router"), shared("ffn_in"), shared("ffn_out")}, c.active_experts, *loads,
                                  residual);
  });
  return h;
}

void MoeStack::attend(const HeadShape& shape, const Tensor& qkv, const layers::AttentionParameters& gains, bool latent,
                      const Tensor& out) {
  layers::attention(model.pass, shape, qkv, gains, out, positions(latent));
}

Tensor MoeStack::visit_latents(const Stage& stage, const Tensor& h) {
  ops::Grouping grouping{h.rows / model.seq_len, model.seq_len, model.config.latent_group};
  if (grouping.groups() == 0) return h;  // its own parameters keep the zero gradient that they start with
  const Tensor change = increment(stage, layers::pool(model.pass, "encode", h, grouping, encoder()));
  grouping.shift = write_shift();
  return layers::spread(model.pass, "write_back", h, change, grouping, decoder());
}

Tensor MoeStack::increment(const Stage& stage, const Tensor& z) {
  return layers::spread(model.pass, "increment", run_stage(stage, z).rows, z, {1, z.rows}, {-1});
}

layers::Gains MoeStack::encoder() const {
  if (model.config.latent_encoder == "conv") return {0, model.parameters["encoder"]};
  return {1 / static_cast<float>(model.config.latent_group)};
}

layers::Gains MoeStack::decoder() const { return {1, model.parameters["decoder_delta"]}; }

layers::Positions MoeStack::positions(bool latent) const {
  const int group = latent ? model.config.latent_group : 1;
  return {group - 1, group};  // a latent stands where its last token does
}

}  // namespace rondo
