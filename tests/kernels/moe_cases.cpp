// The cases of op_cases.cpp for mixtures of experts and latents.
#include <fmt/core.h>

#include <bit>

#include "graphs/models/moe_layers.hpp"
#include "tests/support/rig.hpp"

namespace rondo::test {
namespace {

struct ExpertSizes {
  int tokens, width, experts, active, hidden;
};

/// Two layers on the same weights, so that their gradients accumulate, under a balance loss that outweighs the rest in
/// the router's gradient. With `favourites`, all tokens go to the same experts, and the others get none.
OpCase experts(ExpertSizes s, bool favourites = false) {
  const Initial router = [=](Index i, float draw) {
    const bool favoured = i / s.width % 3 == 1 && i / s.width / 3 < s.active;
    return draw / std::sqrt(static_cast<float>(s.width)) + (favourites && favoured && i % s.width == 0 ? 3.0F : 0.0F);
  };
  const Initial input = [=](Index i, float draw) { return favourites && i % s.width == 0 ? 3 : draw; };
  return {fmt::format("experts_{}x{}_{}of{}x{}{}", s.tokens, s.width, s.active, s.experts, s.hidden,
                      favourites ? "_favourites" : ""),
          {{"router", {s.experts, s.width}, Role::other_matrix, router},
           matrix_spec("in", {s.experts, 2 * s.hidden, s.width}, Role::hidden_matrix),
           matrix_spec("out", {s.experts, s.width, s.hidden}, Role::hidden_matrix),
           gain_spec("gain", s.width)},
          [=](Rig& r) {
            const layers::ExpertParameters p{r.parameters["router"], r.parameters["in"], r.parameters["out"]};
            layers::RouterLoads loads;
            const Tensor stream = r.input("stream", s.tokens, s.width);
            r.output("normalized", layers::rms_norm(r.pass, "norm", stream, r.parameters["gain"]).normalized);
            r.output("y", layers::experts(r.pass, r.input("x", s.tokens, s.width, input), p, s.active, loads, stream));
            r.output("again", layers::experts(r.pass, r.input("x2", ceil_div(s.tokens, 2), s.width, input), p, s.active,
                                              loads, {}));
            const auto weight = static_cast<float>(std::bit_ceil<unsigned>(8 * s.tokens));
            const ops::Balance balance{.share = 0.5F,
                                       .weight = weight,
                                       .loss = make_tensor("balance", DType::f32, 1, 1),
                                       .picks = r.given("picks", DType::f32, 1, 2 * s.experts, normal(0.01F)),
                                       .accumulate = true};
            loads.balance(r.pass, balance);
            r.objective("balance", balance.loss, constant_values(weight));
            r.result("picks", balance.picks);
            r.stops_gradients = !favourites && s.active < s.experts && s.tokens > 10;  // a nudge would flip some picks
          }};
}

/// The routes themselves, which must be the same to the last slot. The logits have many ties.
OpCase routes(int tokens, int count, int active) {
  return {fmt::format("routes_{}_{}of{}", tokens, active, count),
          {},
          [=](Rig& r) {
            const auto coarse = [](Index /*index*/, float draw) { return std::round(4 * draw) / 4; };
            const ops::Route route(r.given("logits", DType::f32, tokens, count, coarse), active);
            r.program.add("route", route);
            r.result("picks", route.routes.picks);
            r.result("slot_of", route.routes.slot_of);
            r.result("groups", route.routes.groups);
            r.result("counts", route.tallies.row_range(0, count));
          },
          0};
}

/// After a norm, which then adds up the parts of its result's gradient in passing.
OpCase experts_after_a_norm(int tokens, int width) {
  OpCase c = experts({tokens, width, 9, 9, 64});
  c.name += "_after_a_norm";
  c.build = [=](Rig& r) {
    const Parameters& p = r.parameters;
    const auto [stream, x] = layers::rms_norm(r.pass, "before", r.input("x", tokens, width), p["gain"]);
    layers::RouterLoads loads;
    const Tensor y = layers::experts(r.pass, x, {p["router"], p["in"], p["out"]}, 9, loads, stream);
    r.output("y", y);
    loads.balance(r.pass,
                  {.loss = make_tensor("balance", DType::f32, 1, 1), .picks = make_tensor("picks", DType::f32, 1, 9)});
  };
  return c;
}

OpCase groups(ops::Grouping g, int width) {
  return {fmt::format("groups_{}x{}_of{}_shift{}x{}", g.batch, g.seq_len, g.size, g.shift, width),
          {{"encoder", {g.size, width}, Role::undecayed, normal()},
           {"decoder", {g.size, width}, Role::decayed, normal()},
           {"scales", {2}, Role::undecayed, normal()}},
          [=](Rig& r) {
            const Tensor x = r.input("x", g.batch * g.seq_len, width);
            const Tensor z =
                layers::pool(r.pass, "pool", x, {g.batch, g.seq_len, g.size}, {0, r.parameters["encoder"]});
            Tensor y = layers::spread(r.pass, "spread", x, z, g, {1, r.parameters["decoder"]});
            y = layers::spread(r.pass, "fixed", y, x, {1, x.rows}, {-0.5F});
            for (int i = 0; i < 2; ++i)
              y = layers::spread(r.pass, "scale", x, y, {1, x.rows}, {0, r.parameters["scales"].element(i)});
            r.output("y", y);
          },
          3e-2};
}

OpCase group_steps(int size, int shift, int now) {
  return {fmt::format("group_steps_of{}_shift{}_at{}", size, shift, now), {}, [=](Rig& r) {
            constexpr int kRows = 3, kWidth = 72;
            const ops::Gains gains{1, r.given("gains", DType::f32, size, kWidth)};
            const Tensor position = r.given("position", DType::i32, 1, kRows, constant_values(static_cast<float>(now)));
            const Tensor x = r.given("x", DType::bf16, kRows, kWidth);
            const ops::PoolStep pool{size,
                                     gains,
                                     position,
                                     x,
                                     r.given("sum", DType::f32, kRows, kWidth),
                                     r.program.activation("z", kRows, kWidth),
                                     make_tensor("group", DType::i32, 1, kRows),
                                     make_tensor("complete", DType::i32, 1, 1)};
            const ops::SpreadStep spread{
                size,        shift,
                gains,       position,
                pool.coarse, r.given("waiting", DType::f32, kRows, ops::SpreadStep::kept_groups(size, shift) * kWidth),
                x,           r.program.activation("y", kRows, kWidth)};
            r.program.add("pool", pool);
            r.program.add("spread", spread);
            for (const Tensor& t : {pool.sum, pool.group, pool.complete, spread.waiting, spread.fine})
              r.result(t.buffer->name, t);
          }};
}

}  // namespace

std::vector<OpCase> moe_cases() {
  return {routes(1, 1, 1),
          routes(333, 75, 8),
          routes(20001, 64, 8),
          routes(70, 512, 40),
          experts({1, 8, 2, 1, 64}),
          experts({9, 72, 5, 2, 64}),
          experts({150, 136, 4, 4, 192}),
          experts({301, 264, 75, 8, 64}),
          experts({300, 64, 9, 2, 128}, true),
          experts({2600, 328, 24, 4, 320}),
          experts({40, 16, 130, 40, 64}),
          experts({700, 136, 6, 3, 256}),
          experts({4400, 136, 20, 8, 128}),
          experts({5000, 264, 75, 4, 64}),
          experts_after_a_norm(77, 136),
          experts_after_a_norm(2300, 264),
          groups({1, 2, 2, 1}, 8),
          groups({3, 17, 2, 1}, 72),
          groups({2, 1001, 3, 7}, 264),
          group_steps(2, 1, 0),
          group_steps(2, 1, 5),
          group_steps(3, 6, 14)};
}

}  // namespace rondo::test
