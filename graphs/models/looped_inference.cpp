#include "graphs/models/looped_inference.hpp"

#include "graphs/models/looped_objective.hpp"

namespace rondo {

void run_with_exits(Block& block, const ExitPass& pass) {
  const ModelPass& m = block.model;
  Program& program = m.pass.program;
  const int depth = pass.exits.deepest;
  const Tensor h = layers::embed(m.pass, pass.tokens, m.parameters["embed"]);
  ops::Judge judge{.outputs = program.activation("out_proj", depth * h.rows, m.config.d_model),
                   .products = program.activation("head", depth * h.rows, m.config.vocab),
                   .targets = pass.targets,
                   .facts = pass.findings,
                   .logits = pass.logits,
                   .exits = pass.exits};
  judge.exits.depths = pass.findings.row_range(FindingRows{depth}.exit_depth(), 1);
  judge.exits.held = h;
  for (int n = 0; n < depth; ++n) {
    const ops::AnyRunning running{judge.exits.depths, make_tensor("running", DType::i32, 1, 1)};
    const bool guarded = pass.skips && n >= ops::earliest_exit(pass.exits.rule);
    if (guarded) program.add("any_running", running);
    const Block::Mixed mixed = block.mix(h, n);
    const auto rest = [&] {
      const Tensor next = program.activation("state", h.rows, h.cols);
      block.finish(mixed, n, next);
      block.read_out(next, judge.outputs.slice(n, depth), judge.products.slice(n, depth));
      add_judge(m, judge, n + 1, next);
    };
    guarded ? program.add_guarded("rest_of_iteration", running.flag, rest) : rest();
  }
}

Block::Mixed DecodingBlock::mix(const Tensor& h, int n) {
  const Parameters& p = model.parameters;
  Program& program = model.pass.program;
  const ModelConfig& c = model.config;
  const Tensor history = state_.kept("the convolution's history", n, DType::f32, h.rows,
                                     (ops::Kda::kTaps - 1) * 3 * c.kda_heads * c.head_dim);
  const Tensor memory = state_.kept("KDA's state", n, DType::f32, h.rows * c.kda_heads, c.head_dim * c.head_dim);
  const Tensor cache = state_.kept("the KV cache", n, h.dtype, h.rows * state_.capacity, 2 * c.kv_heads * c.head_dim);
  const Tensor x = program.activation("mix_in", h.rows, p["block.mix_in"].value.rows);
  program.add("mix_in", ops::Project{.x = h,
                                     .shift = iter_embed(n).value,
                                     .gain = p["block.mix_norm"].value,
                                     .normalize = true,
                                     .weight = p["block.mix_in"].factor(),
                                     .out = x});
  MixerInputs in = split(x);
  in.attention_shape.seq_len = state_.capacity;
  program.add("kda", ops::KdaStep{in.kda_shape,
                                  in.kda,
                                  {p["block.conv"].value, p["block.decay_bias"].value, p["block.kda_norm"].value},
                                  history,
                                  memory,
                                  in.kda_out});
  program.add("attention",
              ops::AttentionStep{in.attention_shape, model.config.kv_heads, in.attention, p["block.q_norm"].value,
                                 p["block.k_norm"].value, layers::rope_table(model.pass, in.attention_shape),
                                 state_.position, cache, in.attention_out});
  return {h, in.mixed};
}

void DecodingBlock::finish(const Mixed& mixed, int n, const Tensor& into) {
  const Parameters& p = model.parameters;
  Program& program = model.pass.program;
  const Tensor h = program.activation("mix_out", into.rows, into.cols);
  const Tensor gated = program.activation("swiglu", into.rows, model.config.d_ffn);
  program.add("mix_out", ops::Project{.x = mixed.mixed,
                                      .weight = p["block.mix_out"].factor(),
                                      .residual = mixed.stream,
                                      .residual_shift = iter_embed(n).value,
                                      .out = h});
  program.add("ffn_in", ops::Project{.x = h,
                                     .gain = p["block.ffn_norm"].value,
                                     .normalize = true,
                                     .weight = p["block.ffn_in"].factor(),
                                     .gated = true,
                                     .out = gated});
  program.add("ffn_out", ops::Project{.x = gated, .weight = p["block.ffn_out"].factor(), .residual = h, .out = into});
}

void DecodingBlock::read_out(const Tensor& states, const Tensor& outputs, const Tensor& products) {
  const Parameters& p = model.parameters;
  model.pass.program.add("out_proj", ops::Project{.x = states, .weight = p["out_proj"].factor(), .out = outputs});
  model.pass.program.add(
      "head", ops::Project{.x = outputs, .gain = p["final_norm"].value, .weight = p["head"].factor(), .out = products});
}

const Family& looped_family() {
  static constexpr Family kFamily{
      .parameters = [](const ModelConfig& config, bool /*muon*/) { return looped_parameters(config); },
      .objective = [](const ModelConfig& config, const StepShape& step) -> std::unique_ptr<Objective> {
        return std::make_unique<LoopedObjective>(config, step);
      },
      .predict = [](const ModelPass& model, const Tensor& tokens,
                    int depth) { return Block(model).predict(tokens, depth); },
      .predict_next = [](const ModelPass& model, DecodingState& state,
                         int depth) { return DecodingBlock(model, state).predict(state.tokens, depth); }};
  return kFamily;
}

}  // namespace rondo
