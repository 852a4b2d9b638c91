#include "runtime/exit_policy.hpp"

#include <fmt/format.h>

#include "runtime/refusal.hpp"

namespace rondo {
namespace {

using ops::ExitRule;

ExitRule rule_called(const std::string& name) {
  if (name == "margin") return ExitRule::margin;
  if (name == "settled") return ExitRule::settled;
  if (name == "decider") return ExitRule::decider;
  refuse(R"(--exit is "{}"; it must be margin, settled or decider)", name);
}

}  // namespace

ExitPolicy::ExitPolicy(std::string rule_text, const std::string& scope_text, std::optional<double> chosen)
    : rule_name(std::move(rule_text)),
      rule(rule_called(rule_name)),
      by_token(scope_text == "token"),
      threshold(chosen) {
  if (!by_token && scope_text != "row") refuse(R"(--exit-scope is "{}"; it must be row or token)", scope_text);
  if (by_token && rule == ExitRule::decider)
    throw std::invalid_argument("the decider judges whole rows: use --exit-scope row");
  if (threshold && !(*threshold >= 0)) refuse("--threshold is {}; it must be 0 or more", *threshold);
}

void ExitPolicy::check(const Settings& model, const Notify& notify) const {
  if (!model.model.looped()) refuse("--exit is for the looped model, and this is {}", model.model.arch);
  if (rule == ExitRule::decider && !model.model.decider) {
    throw std::invalid_argument("this model has no decider; train one with --set decider=true");
  }
  if (model.deepest() <= ops::earliest_exit(rule)) {
    refuse("{} stops at depth {} at the earliest, and this model was trained to depth {}", rule_name,
           ops::earliest_exit(rule), model.deepest());
  }
  std::vector<int> untrained;
  for (int k = ops::earliest_exit(rule); k < model.deepest(); ++k) {
    if (!model.trains_mean_of(k)) untrained.push_back(k);
  }
  if (!untrained.empty())
    notify(fmt::format("warning: an exit at depth {} predicts with a mean that was never trained",
                       fmt::join(untrained, " or ")));
}

std::vector<float> ExitPolicy::thresholds() const {
  const float never = rule == ExitRule::decider ? 0 : INFINITY;
  if (threshold) return {static_cast<float>(*threshold), never};
  if (rule == ExitRule::decider) return {1, 0.9F, 0.8F, 0.7F, 0.6F, 0.5F, 0.4F, 0.3F, 0.2F, 0.1F, 0.05F, never};
  if (rule == ExitRule::settled) return {0, 0.1F, 0.25F, 0.5F, 1, 2, 3, 4, 6, 8, 16, never};
  return {0, 0.1F, 0.2F, 0.3F, 0.4F, 0.5F, 0.6F, 0.75F, 0.9F, 1, 1.2F, 1.4F, 2, never};
}

int ExitPolicy::depth_of_row(std::span<const float> prompt_facts, float at, int deepest) const {
  int k = 1;
  while (!ops::exits(rule, at, k, deepest,
                     [&](int j, ops::Fact which) { return prompt_facts[FindingRows::fact(j, which)]; }))
    ++k;
  return k;
}

}  // namespace rondo
