#include "runtime/matching.hpp"

#include <ranges>

#include "graphs/models/moe.hpp"
#include "kernels/attention/attention.hpp"

namespace rondo {
namespace {

/// Of `make(step)`, `make(2 * step)` and so on up to `most`: the first whose `count` is closest to that of `base`.
template <class Make>
ModelConfig closest(const Budget& base, double Budget::* count, int seq_len, int step, int most, Make make) {
  const auto distance = [&](int i) { return std::abs(Budget(make(i * step), seq_len).*count - base.*count); };
  return make(step * std::ranges::min(std::views::iota(1, most / step + 1), {}, distance));
}

/// Parameters are linear in the number of experts.
int closest_experts(ModelConfig c, const Budget& base) {
  const double at_own = Budget(c, 1).backbone;
  const int own = c.experts++;
  const double wanted = own + (base.backbone - at_own) / (Budget(c, 1).backbone - at_own);
  return static_cast<int>(std::clamp<double>(std::round(wanted), c.active_experts, ops::Routes::kMostExperts));
}

}  // namespace

Match::Match(const Settings& variant, const Notify& notify) {
  if (variant.model.looped())
    refuse("only MoEs are matched: name an MoE preset, and moe-loop or latent-loop as the architecture");
  const int seq_len = variant.seq_len;
  ModelConfig plain = variant.model;
  plain.arch = "moe-base";
  plain.learn_visit_scales = false;
  plain.latent_encoder = "mean";
  const Budget base(plain, seq_len);

  const ModelConfig heads = closest(base, &Budget::kv, seq_len, 2, ops::Attention::kWidestHead, [&](int head_dim) {
    ModelConfig c = variant.model;
    c.head_dim = head_dim;
    return c;
  });
  const ModelConfig c = heads.arch == plain.arch
                            ? plain
                            : closest(base, &Budget::flops, seq_len, 16, std::max(plain.d_model, 16), [&](int d_model) {
                                ModelConfig candidate = heads;
                                candidate.d_model = d_model;
                                candidate.d_expert =
                                    std::max((2 * plain.d_expert * d_model + plain.d_model) / (2 * plain.d_model), 1);
                                candidate.experts = closest_experts(candidate, base);
                                return candidate;
                              });
  const Budget own(c, seq_len);
  const double exact_steps = static_cast<double>(variant.steps) * base.flops / own.flops;
  const Index steps = std::max(std::llround(exact_steps), 1LL);

  layer = {{"d_model", c.d_model},
           {"head_dim", c.head_dim},
           {"experts", c.experts},
           {"d_expert", c.d_expert},
           {"steps", steps}};
  const auto percent = [](double value, double wanted) { return 100 * (value / wanted - 1); };
  deviation_pct = {{"backbone", percent(own.backbone, base.backbone)},
                   {"kv", percent(own.kv, base.kv)},
                   {"flops", percent(own.flops, base.flops)},
                   {"training_flops", percent(static_cast<double>(steps), exact_steps)}};
  for (const auto& item : deviation_pct.items()) {
    if (const double off = item.value(); std::abs(off) > 1)
      notify(fmt::format("warning: {} misses the budget of moe-base by {:+.2f} % in {}", c.arch, off, item.key()));
  }
}

}  // namespace rondo
