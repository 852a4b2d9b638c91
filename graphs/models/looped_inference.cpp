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
      block.finish(mixed, next);
      block.read_out(next, judge.outputs.slice(n, depth), judge.products.slice(n, depth));
      add_judge(m, judge, n + 1, next);
    };
    guarded ? program.add_guarded("rest_of_iteration", running.flag, rest) : rest();
  }
}

void DecodingBlock::run_mixers(const MixerInputs& in, int n) {
  const Parameters& p = model.parameters;
  const ModelConfig& c = model.config;
  const int rows = in.mixed.rows;
  HeadShape cached = in.attention_shape;
  cached.seq_len = state_.capacity;
  const Tensor history =
      state_.kept("the convolution's history", n, DType::f32, rows, (ops::Kda::kTaps - 1) * in.kda.qkv.cols);
  const Tensor memory = state_.kept("KDA's state", n, DType::f32, rows * c.kda_heads, c.head_dim * c.head_dim);
  const Tensor cache = state_.kept("the KV cache", n, in.mixed.dtype, cached.tokens(), 2 * c.kv_heads * c.head_dim);
  model.pass.program.add("kda",
                         ops::KdaStep{in.kda_shape,
                                      in.kda,
                                      {p["block.conv"].value, p["block.decay_bias"].value, p["block.kda_norm"].value},
                                      history,
                                      memory,
                                      in.kda_out});
  model.pass.program.add(
      "attention",
      ops::AttentionStep{cached, c.kv_heads, in.attention, p["block.q_norm"].value, p["block.k_norm"].value,
                         layers::rope_table(model.pass, cached), state_.position, cache, in.attention_out});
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
                         int depth) { return DecodingBlock(model, state).predict(state.tokens, depth); },
      .few_rows = 4};
  return kFamily;
}

}  // namespace rondo
