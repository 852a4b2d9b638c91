#include "graphs/models/looped_inference.hpp"

namespace rondo {
namespace {

/// A Judge with room for the outputs and products of `depth` iterations.
ops::Judge make_judge(const Looped& m, int depth, const Tensor& targets, const Tensor& facts) {
  return {.outputs = m.pass.program.activation("out_proj", depth * targets.cols, m.config.d_model),
          .products = m.pass.program.activation("head", depth * targets.cols, m.config.vocab),
          .targets = targets,
          .facts = facts};
}

void add_judge(const Looped& m, ops::Judge judge, int k, const Tensor& state) {
  judge.k = k;
  judge.state = state;
  if (state && m.config.decider && k >= 2 && k < m.deepest) {
    judge.decider_w = m.parameters["decider.w"].value.row_range(k - 2, 1);
    judge.decider_b = m.parameters["decider.b"].value.col_range(k - 2, 1);
  }
  m.pass.program.add("judge", judge);
}

}  // namespace

void measure_depths(Block& block, const Tensor& tokens, const Tensor& targets, int depth, const Tensor& findings) {
  const FindingRows rows{depth};
  Program& program = block.model.pass.program;
  const auto [embedded, states] = block.iterate(tokens, depth);
  const ops::Judge judge = make_judge(block.model, depth, targets, findings);
  block.read_out(states, judge.outputs, judge.products);
  for (int k = 1; k <= depth; ++k) add_judge(block.model, judge, k, states.slice(k - 1, depth));
  program.add("moves", ops::Moves{depth, block.model.deepest, embedded, states, judge.outputs,
                                  findings.row_range(rows.facts(), depth * ops::kMoves)});
  program.add(
      "readout",
      ops::Readout{
          {depth, depth + 1}, judge.outputs, judge.products, targets, findings.row_range(rows.loss_alone(1), depth)});
}

void run_with_exits(Block& block, const ExitPass& pass) {
  const Looped& m = block.model;
  Program& program = m.pass.program;
  const int depth = pass.exits.deepest;
  const Tensor h = layers::embed(m.pass, pass.tokens, m.parameters["embed"]);
  ops::Judge judge = make_judge(m, depth, pass.targets, pass.findings);
  judge.logits = pass.logits;
  judge.exits = pass.exits;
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

DecodingState::DecodingState(const LoopedConfig& c, Backend backend, int rows, int depth, int positions)
    : capacity(positions) {
  const auto kept = [](const char* name, DType dtype, int height, int width) {
    return make_tensor(name, dtype, height, width, Residence::persistent);
  };
  tokens = kept("tokens", DType::i32, 1, rows);
  position = kept("position", DType::i32, 1, rows);
  logits = kept("logits", DType::f32, rows, c.vocab);
  for (int n = 0; n < depth; ++n) {
    iterations.push_back(
        {kept("the convolution's history", DType::f32, rows, (ops::Kda::kTaps - 1) * 3 * c.kda_heads * c.head_dim),
         kept("KDA's state", DType::f32, rows * c.kda_heads, c.head_dim * c.head_dim),
         kept("the KV cache", backend == Backend::cuda ? DType::bf16 : DType::f32, rows * capacity,
              2 * c.kv_heads * c.head_dim)});
  }
}

Block::Mixed DecodingBlock::mix(const Tensor& h, int n) {
  const Parameters& p = model.parameters;
  Program& program = model.pass.program;
  const DecodingState::Iteration& kept = state_.iterations[n];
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
                                  kept.history,
                                  kept.state,
                                  in.kda_out});
  program.add("attention",
              ops::AttentionStep{in.attention_shape, model.config.kv_heads, in.attention, p["block.q_norm"].value,
                                 p["block.k_norm"].value, layers::rope_table(model.pass, in.attention_shape),
                                 state_.position, kept.cache, in.attention_out});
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

void DecodingBlock::predict(int depth, const Tensor& targets) {
  ops::Judge judge =
      make_judge(model, depth, targets, make_tensor("facts", DType::f32, FindingRows{depth}.facts(), targets.cols));
  judge.logits = state_.logits;
  read_out(iterate(state_.tokens, depth).states, judge.outputs, judge.products);
  add_judge(model, judge, depth, {});
}

}  // namespace rondo
