// The cases of the ops that measure depth or decode.
#include <fmt/core.h>

#include "graphs/models/looped_inference.hpp"
#include "tests/support/rig.hpp"

namespace rondo::test {
namespace {

Initial counting(int period, int least = 0) {
  return [=](Index index, float /*draw*/) { return static_cast<float>(least + index * 7 % period); };
}

Tensor activation(Rig& r, const char* name, int rows, int cols, const Initial& initial = normal()) {
  return r.given(name, r.program.activation(name, rows, cols), initial);
}

Tensor floats(Rig& r, const char* name, int rows, int cols, const Initial& initial = normal()) {
  return r.given(name, DType::f32, rows, cols, initial);
}

Tensor checked(Rig& r, const Tensor& tensor) {
  r.result(tensor.buffer->name, tensor);
  return tensor;
}

OpCase moves(int depth, int width) {
  return {fmt::format("moves_{}x{}", depth, width),
          {},
          [=](Rig& r) {
            r.program.add("moves", ops::Moves{depth, (depth + 1) / 2, activation(r, "embedded", 9, width),
                                              activation(r, "states", 9 * depth, width),
                                              activation(r, "outputs", 9 * depth, width),
                                              checked(r, make_tensor("moves", DType::f32, depth * ops::kMoves, 7))});
          },
          1e-4};
}

OpCase judge(const char* name, ops::ExitRule rule, float threshold, int vocab) {
  return {fmt::format("judge_{}_{}", name, vocab),
          {},
          [=](Rig& r) {
            constexpr int kTokens = 61, kDepth = 5, kWidth = 264;
            ops::Judge op{.outputs = activation(r, "outputs", kDepth * kTokens, kWidth),
                          .products = activation(r, "products", kDepth * kTokens, vocab, normal(3)),
                          .targets = r.given("targets", DType::i32, 1, kTokens, counting(vocab, -1)),
                          .facts = make_tensor("facts", DType::f32, kDepth * ops::kFacts, kTokens),
                          .logits = checked(r, make_tensor("logits", DType::f32, kTokens, vocab)),
                          .decider_w = floats(r, "w", 1, kWidth),
                          .decider_b = floats(r, "b", 1, 1),
                          .exits = {rule, kDepth, floats(r, "threshold", 1, 1, normal(0, threshold)),
                                    r.given("limits", DType::i32, 1, kTokens, counting(9, 1)),
                                    checked(r, make_tensor("depths", DType::f32, 1, kTokens)),
                                    checked(r, r.program.activation("held", kTokens, kWidth))}};
            const Tensor states = activation(r, "states", kDepth * kTokens, kWidth);
            const Tensor running = checked(r, make_tensor("running", DType::i32, 1, kDepth));
            for (op.k = 1; op.k <= kDepth; ++op.k) {
              op.state = states.slice(op.k - 1, kDepth);
              r.program.add("judge", op);
              r.program.add("running", ops::AnyRunning{op.exits.depths, running.col_range(op.k - 1, 1)});
            }
            for (int row = 0; row < op.facts.rows; ++row)
              r.result(fmt::format("fact {}", row), op.facts.row_range(row, 1));
          },
          1e-4};
}

OpCase decider(int rows, int seq_len, int width) {
  return {fmt::format("decider_{}x{}x{}", rows, seq_len, width),
          {{"w", {3, width}, Role::apart, normal(0.2F)}, {"b", {3}, Role::apart, normal()}},
          [=](Rig& r) {
            const Tensor losses = layers::decider(r.pass, activation(r, "states", 4 * rows * seq_len, width),
                                                  floats(r, "nats", 3, rows * seq_len), seq_len,
                                                  {r.parameters["w"], r.parameters["b"]}, 0.5F);
            r.objective("losses", losses, normal(0, 0.5F));
          },
          1e-4};
}

OpCase project(int rows, int in, int out) {
  return {fmt::format("project_{}x{}x{}", rows, in, out), {}, [=](Rig& r) {
            const Tensor x = activation(r, "x", rows, in),
                         weight = r.given("weight", DType::bf16, 2 * out, in, normal(0.05F));
            r.program.add("all", ops::Project{x, floats(r, "shift", 1, in), floats(r, "gain", 1, in), true, weight,
                                              true, activation(r, "residual", rows, out),
                                              checked(r, r.program.activation("all", rows, out)),
                                              checked(r, r.program.activation("shifted", rows, in))});
            r.program.add("exact", ops::Project{.x = x,
                                                .weight = weight,
                                                .out = checked(r, make_padded("exact", DType::f32, rows, 2 * out))});
            r.program.add("plain", ops::Project{.x = x,
                                                .weight = weight,
                                                .out = checked(r, r.program.activation("plain", rows, 2 * out))});
          }};
}

OpCase picked(int rows, int width, int experts, int active, int hidden) {
  return {fmt::format("picked_{}x{}_{}of{}x{}", rows, width, active, experts, hidden), {}, [=](Rig& r) {
            const Tensor picks = r.given("picks", DType::i32, rows, active,
                                         [=](Index i, float) { return static_cast<float>((3 * i + 1) % experts); });
            const ops::Project in{.x = activation(r, "x", rows, width),
                                  .weight = r.given("in", DType::bf16, 2 * experts * hidden, width, normal(0.05F)),
                                  .gated = true,
                                  .out = checked(r, r.program.activation("gated", rows, active * hidden)),
                                  .picks = picks,
                                  .shares = floats(r, "shares", rows, active),
                                  .experts = experts};
            r.program.add("in", in);
            r.program.add("out",
                          ops::Project{.x = in.out,
                                       .weight = r.given("out", DType::bf16, experts * width, hidden, normal(0.05F)),
                                       .out = checked(r, r.program.activation("y", rows, width)),
                                       .picks = picks,
                                       .experts = experts});
          }};
}

void add_attention_step(Rig& r, const HeadShape& s, const Tensor& position) {
  const int dim = s.head_dim;
  r.program.add("attention",
                ops::AttentionStep{s, 2, activation(r, "heads", s.batch, 8 * dim), floats(r, "q_gain", 1, dim),
                                   floats(r, "k_gain", 1, dim), layers::rope_table(r.pass, s), position,
                                   checked(r, r.given("cache", DType::bf16, s.tokens(), 4 * dim)),
                                   checked(r, r.program.activation("attended", s.batch, s.width()))});
}

/// Many heads get fewer warps each.
OpCase attention_steps(int dim) {
  return {fmt::format("attention_steps_{}", dim), {}, [=](Rig& r) {
            const HeadShape s{90, 70, 4, dim};
            const Tensor position =
                r.given("position", DType::i32, 1, s.batch, [](Index i, float) { return static_cast<float>(i % 70); });
            add_attention_step(r, s, position);
          }};
}

OpCase mixer_steps(int dim) {
  return {fmt::format("mixer_steps_{}", dim), {}, [=](Rig& r) {
            HeadShape s{3, 700, 4, dim};
            if (dim <= 128)
              r.program.add("kda",
                            ops::KdaStep{s,
                                         {activation(r, "qkv", 3, 3 * s.width()), activation(r, "decay", 3, s.width()),
                                          activation(r, "gate", 3, s.width()), activation(r, "beta", 3, 4)},
                                         {floats(r, "conv", 3 * s.width(), 4), floats(r, "bias", 1, s.width()),
                                          floats(r, "norm", 1, dim)},
                                         checked(r, floats(r, "history", 3, 9 * s.width())),
                                         checked(r, floats(r, "state", 12, dim * dim)),
                                         checked(r, r.program.activation("recalled", 3, s.width()))});
            s.padding = dim / 4;
            const Tensor position =
                r.given("position", DType::i32, 1, 3, [](Index i, float) { return std::array{0.0F, 5.0F, 699.0F}[i]; });
            add_attention_step(r, s, position);
          }};
}

OpCase sample(const char* name, ops::Sampling sampling) {
  return {fmt::format("sample_{}", name),
          {},
          [=](Rig& r) {
            r.program.add("sample", ops::Sample{sampling, floats(r, "logits", 50, sampling.choices + 3, normal(2)),
                                                r.given("given", DType::i32, 1, 50, counting(5, -4)),
                                                checked(r, r.given("position", DType::i32, 1, 50, counting(99))),
                                                checked(r, make_tensor("tokens", DType::i32, 1, 50)),
                                                checked(r, make_tensor("picked", DType::f32, 1, 50))});
          },
          0};
}

}  // namespace

std::vector<OpCase> depth_cases() {
  return {moves(1, 8),
          moves(5, 264),
          judge("margin", ops::ExitRule::margin, 0.5F, 256),
          judge("settled", ops::ExitRule::settled, 0.03125F, 523),
          decider(3, 1, 8),
          decider(5, 70, 264),
          project(1, 8, 1),
          project(3, 1160, 131),
          project(9, 264, 64),
          picked(1, 72, 5, 2, 64),
          picked(3, 1096, 11, 7, 192),
          attention_steps(32),
          attention_steps(256),
          mixer_steps(32),
          mixer_steps(64),
          mixer_steps(128),
          mixer_steps(256),
          sample("greedy", {.temperature = 0}),
          sample("free", {.seed = 3}),
          sample("narrowed", {0.7F, 20, 0.8F, 4}),
          sample("tokens", {1.5F, 40, 0.9F, 5, 5003})};
}

}  // namespace rondo::test
