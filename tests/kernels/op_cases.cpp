// The table behind ops_test.cpp. A new op needs a case here, and gets every check there.
#include <fmt/core.h>

#include "graphs/models/newton_schulz.hpp"
#include "kernels/gemm/gemm.hpp"
#include "kernels/optimizer/optimizer.hpp"
#include "kernels/ring/ring.hpp"
#include "kernels/sums/sums.hpp"
#include "tests/support/rig.hpp"

namespace rondo::test {
namespace {

ParameterSpec vector(const char* name, int size, const Initial& initial = normal(0.3F, 1)) {
  return {name, {size}, Role::undecayed, initial};
}

ParameterSpec matrix(const char* name, int rows, int cols) {
  return {name, {rows, cols}, Role::hidden_matrix, normal(1 / std::sqrt(static_cast<float>(cols)))};
}

/// From `least` up to `limit`, a few of them far more often than the rest.
Initial ids(int least, int limit) {
  return [=](Index /*index*/, float draw) {
    return static_cast<float>(least + static_cast<int>(draw * draw * 40) % (limit - least));
  };
}

OpCase embed(int tokens, int vocab, int width) {
  return {fmt::format("embed_{}x{}x{}", tokens, vocab, width),
          {{"table", {vocab, width}, Role::undecayed, normal()}},
          [=](Rig& r) {
            const Tensor text = r.given("tokens", DType::i32, 1, tokens, ids(0, vocab));
            r.output("y", layers::embed(r.pass, text, r.parameters["table"]));
            r.output("again", layers::embed(r.pass, text, r.parameters["table"]));  // accumulates
          }};
}

/// With a shift, a residual connection around it, and a second reader of its input.
OpCase rms_norm(int rows, int width) {
  return {fmt::format("rms_norm_{}x{}", rows, width),
          {vector("gain", width), vector("shift", width), matrix("w", width, 8)},
          [=](Rig& r) {
            const Tensor x = r.input("x", rows, width);
            const auto shifted = layers::rms_norm(r.pass, "first", x, r.parameters["gain"], &r.parameters["shift"]);
            r.output("shifted", shifted.normalized);
            r.output("stream", layers::linear(r.pass, "branch", r.input("b", rows, 8), r.parameters["w"],
                                              {.residual = shifted.stream}));
            r.output("plain", layers::rms_norm(r.pass, "second", x, r.parameters["gain"]).normalized);
          }};
}

OpCase linear(int rows, int in, int out) {
  return {fmt::format("linear_{}x{}x{}", rows, in, out), {matrix("w", out, in)}, [=](Rig& r) {
            const Tensor x = r.input("x", rows, in);
            r.output("y", layers::linear(r.pass, "first", x, r.parameters["w"]));
            r.output("again", layers::linear(r.pass, "second", x, r.parameters["w"]));
          }};
}

OpCase feed_forward(const char* kind, int rows, int width, int hidden, const Initial& x = normal()) {
  return {fmt::format("swiglu_{}_{}x{}x{}", kind, rows, width, hidden),
          {matrix("in", 2 * hidden, width), matrix("out", width, hidden)},
          [=](Rig& r) {
            r.output("y", layers::feed_forward(r.pass, r.input("x", rows, width, x), r.parameters["in"],
                                               r.parameters["out"]));
          }};
}

struct KdaValues {
  Initial qkv = normal(), decay = normal(2, -2), beta = normal(2), d_out = normal();
  double tolerance = 2e-2;
};

OpCase kda(const char* kind, HeadShape s, const KdaValues& values = {}) {
  return {fmt::format("kda_{}_{}x{}x{}x{}", kind, s.batch, s.seq_len, s.heads, s.head_dim),
          {{"conv", {3 * s.width(), ops::Kda::kTaps}, Role::undecayed, normal(0.5F)},
           vector("bias", s.width(), normal(0.3F)),
           vector("norm", s.head_dim)},
          [=](Rig& r) {
            const ops::KdaInputs in{r.input("qkv", s.tokens(), 3 * s.width(), values.qkv),
                                    r.input("decay", s.tokens(), s.width(), values.decay),
                                    r.input("gate", s.tokens(), s.width()),
                                    r.input("beta", s.tokens(), s.heads, values.beta)};
            const Tensor out = r.program.activation("out", s.tokens(), s.width());
            layers::kda(r.pass, s, in, {r.parameters["conv"], r.parameters["bias"], r.parameters["norm"]}, out);
            r.output("y", out, values.d_out);
          },
          values.tolerance};
}

OpCase attention(HeadShape s, int kv_heads) {
  return {fmt::format("attention_{}x{}x{}of{}x{}", s.batch, s.seq_len, s.heads, kv_heads, s.head_dim),
          {vector("q_norm", s.head_dim), vector("k_norm", s.head_dim)},
          [=](Rig& r) {
            const Tensor out = r.program.activation("out", s.tokens(), s.width());
            layers::attention(r.pass, s, r.input("qkv", s.tokens(), (s.heads + 2 * kv_heads) * s.head_dim),
                              {r.parameters["q_norm"], r.parameters["k_norm"]}, out);
            r.output("y", out);
          }};
}

/// Scores so far apart that later blocks often move a row's top. They also magnify the rounding of queries and keys.
OpCase sharp_attention() {
  OpCase c = attention({1, 300, 2, 64}, 1);
  c.name += "_sharp";
  c.parameters = {vector("q_norm", 64, normal(0.1F, 2.5F)), vector("k_norm", 64, normal(0.1F, 2.5F))};
  c.tolerance = 4e-2;
  return c;
}

OpCase readout(int tokens, int width, int vocab, ops::Readouts readouts, const std::vector<ops::Pull>& pulls = {}) {
  return {fmt::format("readout_{}x{}x{}_depth{}_from{}{}", tokens, width, vocab, readouts.depth, readouts.first_mean,
                      pulls.empty() ? "" : "_pulls"),
          {vector("gain", width, normal(1, 2)), matrix("head", vocab, width)},
          [=](Rig& r) {
            layers::Scoring objective{
                .readouts = readouts, .logits = make_tensor("logits", DType::f32, tokens, vocab), .pulls = pulls};
            objective.targets = r.given("targets", DType::i32, 1, tokens, [=](Index i, float draw) {
              return i % 7 == 0 ? static_cast<float>(vocab - 1) : ids(-1, vocab)(i, draw);
            });
            for (int i = 0; i < readouts.count() + std::ssize(pulls); ++i)
              objective.weights.push_back(0.25F * static_cast<float>(1 + i % 5));
            const Tensor x = r.input("x", readouts.depth * tokens, width);
            const Tensor nats = layers::readout(r.pass, x, r.parameters["gain"], r.parameters["head"], objective);
            r.objective("nats", nats, [=](Index i, float) { return objective.weights[i / tokens]; });
            const Tensor sums = make_tensor("sums", DType::f32, 1, nats.rows);
            r.program.add("sum", ops::SumRows{nats, sums, 0.5F});
            r.result("sums", sums);
            r.result("logits", objective.logits);
            r.stops_gradients = !pulls.empty();
          }};
}

OpCase batched_product() {
  return {"gemm_batched_fp16",
          {},
          [](Rig& r) {
            const Tensor a = r.given("a", DType::f16, 3 * 40, 24), b = r.given("b", DType::f16, 3 * 40, 56);
            const Tensor out = make_tensor("out", a.dtype, 3 * 24, 56);
            r.program.add("product",
                          ops::Gemm{ops::transpose(a), b, out, r.given("c", DType::f16, 3 * 24, 56), 0.5F, -2, 3});
            r.result("out", out);
          },
          2e-3};
}

/// Tall, wide and square matrices, with two different shorter sides.
OpCase newton_schulz(int side, int steps) {
  return {
      fmt::format("newton_schulz_{}_steps{}", side, steps),
      {},
      [=](Rig& r) {
        std::vector<ScaledMatrix> matrices;
        for (const auto& [rows, cols] : {std::pair{11 * side + 8, side}, {side, 3 * side}, {side, side}, {24, 72}}) {
          const std::string name = fmt::format("{}x{}", rows, cols);
          const float unit_norm = 0.99F / std::sqrt(static_cast<float>(rows * cols));
          matrices.push_back({r.given(name, DType::f16, rows, cols, normal(unit_norm)), 2});
          r.result(name, matrices.back().matrix);
        }
        for (const auto& [rows, cols] : {std::pair{24, 40}, {40, 24}}) {
          const int count = side == 40 ? 65 : 3;
          const std::string name = fmt::format("a stack of {}x{}", rows, cols);
          matrices.push_back({r.given(name, DType::f16, count * rows, cols, normal(0.03F)), 2, count});
          r.result(name, matrices.back().matrix);
        }
        orthogonalize(r.program, r.constants, matrices, steps);
      },
      3e-2};
}

/// Rows 0 to 2 are two matrices with Muon, and rows 3 and 4 have AdamW.
OpCase optimizer(const char* kind, float loss, float gradient_size) {
  return {
      fmt::format("optimizer_{}", kind),
      {},
      [=](Rig& r) {
        const auto flat = [&](const char* name, int rows, const Initial& initial) {
          Tensor tensor = r.given(name, DType::f32, rows, ops::kFlatWidth, initial);
          r.result(name, tensor);
          return tensor;
        };
        const Tensor g = flat("g", 5, normal(gradient_size)), first = flat("first", 5, normal(1e-3F)),
                     w = flat("w", 5, normal(1e-2F));
        const Tensor second = flat("second", 2, [](Index, float draw) { return 1e-5F * (draw * draw + 0.1F); });
        const Tensor rounded = r.given("rounded", DType::bf16, 5, ops::kFlatWidth),
                     rate = r.given("rate", DType::f32, 1, 1, normal(0, 0.125F));
        const ops::GradientNorm norm{
            .sums = make_tensor("sums", DType::f32, 3, 5),
            .starts =
                r.given("starts", DType::i32, 1, 3, [](Index i, float) { return std::array{0.0F, 2.0F, 3.0F}[i]; }),
            .losses = r.given("losses", DType::f32, 1, 3, [=](Index i, float) { return i == 2 ? loss : 1; }),
            .count = r.given("count", DType::f32, 1, 1, normal(0, 3)),
            .verdict = make_tensor("verdict", DType::f32, 1, ops::kVerdictSize),
            .scales = make_tensor("scales", DType::f32, 1, 3)};
        const auto update = [&](int row, int rows) {
          return ops::WeightUpdate{norm.verdict, rate, 0.1F, w.row_range(row, rows), rounded.row_range(row, rows)};
        };
        const Tensor direction = make_tensor("direction", r.program.precision(DType::f16), 3, ops::kFlatWidth);
        r.program.add("rows", ops::RowProducts{g.row_range(0, 2), first.row_range(0, 2), norm.sums.col_range(0, 2)});
        r.program.add("rows", ops::RowProducts{g.row_range(2, 3), first.row_range(2, 1), norm.sums.col_range(2, 3)});
        r.program.add("clip", norm);
        r.program.add("adamw", ops::AdamW{{}, g.row_range(3, 2), first.row_range(3, 2), second, update(3, 2)});
        r.program.add(
            "direction",
            ops::MuonDirection{{}, norm.verdict, norm.scales, g.row_range(0, 3), first.row_range(0, 3), direction});
        r.program.add("update", ops::MuonUpdate{direction, update(0, 3)});
        r.result("count", norm.count);
        r.result("verdict", norm.verdict);
        r.result("direction", direction);
      },
      1e-3};
}

OpCase ring(int rows, int seq_len) {
  return {fmt::format("ring_{}x{}", rows, seq_len),
          {},
          [=](Rig& r) {
            constexpr int kSlot = 5;
            using ops::Ring;
            const Ring slots{
                r.given("inputs", DType::i32, Ring::kSlots, Ring::kHeaderWords + rows * (seq_len + 1), ids(-1, 256)),
                r.given("results", DType::f32, Ring::kSlots, Ring::kHeaderWords + 300),
                r.given("counter", DType::i32, 1, 1, normal(0, Ring::kSlots + kSlot))};
            const ops::Receive receive{slots, seq_len, make_tensor("tokens", DType::i32, 1, rows * seq_len),
                                       make_tensor("targets", DType::i32, 1, rows * seq_len),
                                       make_tensor("rate", DType::f32, 1, 1)};
            r.program.add("receive", receive);
            r.program.add("send", ops::Send{slots, r.given("values", DType::f32, 1, 299)});
            r.result("tokens", receive.tokens);
            r.result("targets", receive.targets);
            r.result("counter", slots.counter);
            r.result("results", slots.results.col_range(Ring::kHeaderWords, 300));
          },
          0};
}

/// The same values for every token, as one repeated byte gives.
Initial repeated_rows(int width) {
  return [=](Index index, float /*draw*/) { return Random(3).normal(index % width); };
}

std::vector<OpCase> training_cases() {
  const Initial with_zero_rows = [](Index index, float draw) { return index / 64 % 3 == 0 ? 0 : draw; };
  return {
      embed(1, 256, 8),
      embed(700, 259, 136),
      embed(9000, 256, 64),
      rms_norm(1, 8),
      rms_norm(77, 136),
      rms_norm(3300, 512),
      rms_norm(9, 1032),
      rms_norm(5, 4096),
      linear(1, 8, 2),
      linear(301, 136, 898),
      linear(4100, 64, 72),
      batched_product(),
      feed_forward("plain", 1, 8, 8),
      feed_forward("plain", 301, 136, 328),
      feed_forward("plain", 2600, 448, 2120),
      feed_forward("zero_gates", 50, 64, 64, with_zero_rows),
      feed_forward("saturated", 50, 64, 64, normal(20)),
      kda("plain", {3, 1, 2, 64}),
      kda("plain", {2, 15, 1, 32}),
      kda("plain", {2, 65, 3, 64}),
      kda("plain", {2, 100, 2, 128}),
      kda("plain", {3, 203, 5, 32}),
      kda("plain", {1, 1000, 2, 64}),
      kda("slow_decay", {2, 300, 2, 64}, {.decay = normal(1, -7)}),
      kda("closed_beta", {2, 40, 2, 64}, {.beta = normal(15, -10)}),
      kda("repeated_byte", {1, 200, 2, 64},
          {.qkv = repeated_rows(384), .decay = normal(0, -20), .beta = normal(0, 8), .tolerance = 6e-2}),
      kda("strong_decay", {2, 200, 2, 64}, {.decay = normal(0.5F, 5)}),
      kda("strongest_decay", {2, 200, 2, 64}, {.decay = normal(0, 30)}),
      kda("strongest_decay_tiny_gradient", {2, 200, 2, 64}, {.decay = normal(0, 30), .d_out = normal(1e-9F)}),
      attention({3, 1, 2, 64}, 1),
      sharp_attention(),
      attention({2, 15, 1, 32}, 1),
      attention({2, 65, 6, 64}, 2),
      attention({2, 128, 2, 128}, 1),
      attention({3, 203, 4, 32}, 4),
      attention({1, 1000, 4, 64}, 1),
      attention({1, 333, 4, 128, 42}, 2),
      attention({2, 150, 2, 256, 24}, 1),
      readout(1, 8, 256, {1, 2}),
      readout(77, 136, 259, {4, 4}),
      readout(500, 512, 256, {3, 2}),
      readout(5, 1032, 256, {16, 2}),
      readout(9, 64, 50257, {2, 2}),
      readout(31, 72, 259, {4, 2}, {{4, 6}, {6, 0}}),
      newton_schulz(40, 5),
      newton_schulz(136, 3),
      newton_schulz(320, 5),
      newton_schulz(64, 12),
      optimizer("clipped", 1, 1),
      optimizer("unclipped", 1, 1e-3F),
      optimizer("skipped", NAN, 1),
      ring(1, 1),
      ring(7, 203),
  };
}

}  // namespace

const std::vector<OpCase>& op_cases() {
  static const std::vector<OpCase> cases = [] {
    auto all = training_cases();
    std::ranges::move(depth_cases(), std::back_inserter(all));
    std::ranges::move(moe_cases(), std::back_inserter(all));
    return all;
  }();
  return cases;
}

}  // namespace rondo::test
