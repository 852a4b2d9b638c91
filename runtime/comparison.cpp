#include "runtime/comparison.hpp"

#include <fmt/core.h>

#include "runtime/verdict.hpp"

namespace rondo {
namespace {

/// In bits per byte: an interval around zero that is wider than this is no evidence of a tie.
constexpr double kWidestTie = 0.02;

template <class Value>
Estimate over_seeds(const Arm& arm, Value value) {
  GroupedMean mean;
  for (const RunResult& run : arm.runs) mean.add(std::invoke(value, run));
  return mean.estimate();
}

/// Over the runs that had a warm step. Null if none had.
Json step_ms(const Arm& arm) {
  GroupedMean mean;
  for (const RunResult& run : arm.runs) {
    if (run.timed()) mean.add(run.step_ms);
  }
  const Estimate ms = mean.estimate();
  return ms.groups > 0 ? Json(ms.mean) : Json();
}

/// For each arm but the first: its bits per byte at the deepest depth, less those of `other(arm)`, paired by seed.
template <class Other>
std::vector<ConfidenceInterval> differences(std::span<const Arm> arms, Other other) {
  std::vector<Estimate> family;
  for (const Arm& arm : arms.subspan(1)) {
    GroupedMean paired;
    for (std::size_t seed = 0; seed < arm.runs.size(); ++seed)
      paired.add(arm.runs[seed].curve.back() - other(arm).runs[seed].curve.back());
    family.push_back(paired.estimate());
  }
  return holm_intervals(family);
}

/// The outcome, and the rule that decided it.
std::pair<const char*, std::string> judge(const Arm& arm, std::span<const Arm> arms,
                                          const ConfidenceInterval& difference) {
  const std::string& rival = arms[arm.rival].name;
  if (difference.low > 0) return {"dropped", "worse than " + rival};
  if (arm.most_slowdown) {
    const Json own = step_ms(arm), reference = step_ms(arms[0]);
    if (own.is_null() || reference.is_null()) return {"inconclusive", "no warm step was timed; run more steps"};
    const double slowdown = own.get<double>() / reference.get<double>() - 1;
    if (slowdown > *arm.most_slowdown)
      return {"dropped", fmt::format("steps {:.0f} % slower than {}", 100 * slowdown, arms[0].name)};
  }
  const Estimate gain = over_seeds(arm, [](const RunResult& run) { return run.curve.front() - run.curve.back(); });
  if (arm.needs_depth_gain && gain.mean <= noise_of(gain)) return {"dropped", "its gain from depth is within noise"};
  if (arm.needs_useful_decider) {
    if (over_seeds(arm, &RunResult::floor_share).mean > 0.9) return {"dropped", "over 90 % of rows stop at the floor"};
    if (over_seeds(arm, &RunResult::beats_fixed).mean <= 0.5)
      return {"dropped", "its frontier is no better than fixed depths"};
  }
  if (difference.high < 0) return {"better", "better than " + rival};
  if (difference.high - difference.low <= kWidestTie) return {"tie", "no different from " + rival};
  return {"inconclusive", fmt::format("the interval is wider than {}; run more seeds", kWidestTie)};
}

}  // namespace

std::size_t best_of(std::span<const Arm> arms, std::initializer_list<std::size_t> candidates) {
  return std::ranges::min(candidates, {},
                          [&](std::size_t i) { return over_seeds(arms[i], &RunResult::confirming_bpb).mean; });
}

Json compare_arms(std::span<const Arm> arms) {
  const auto against_rival = differences(arms, [&](const Arm& arm) -> const Arm& { return arms[arm.rival]; });
  const auto against_reference = differences(arms, [&](const Arm&) -> const Arm& { return arms[0]; });
  Json rows = Json::array();
  std::optional<std::size_t> winner;
  for (std::size_t i = 0; i < arms.size(); ++i) {
    const Arm& arm = arms[i];
    Json curve = Json::array();
    for (std::size_t k = 0; k < arm.runs[0].curve.size(); ++k)
      curve.push_back(over_seeds(arm, [k](const RunResult& run) { return run.curve[k]; }).mean);
    Json row{{"arm", arm.name}, {"settings", arm.settings}, {"bpb", curve.back()},
             {"curve", curve},  {"step_ms", step_ms(arm)},  {"rival", nullptr},
             {"low", nullptr},  {"high", nullptr},          {"outcome", "reference"},
             {"rule", ""}};
    if (!arm.deviation_pct.is_null()) {
      row.update({{"deviation_pct", arm.deviation_pct}, {"train_s", nullptr}});
      if (!row["step_ms"].is_null())
        row["train_s"] = 1e-3 * row["step_ms"].get<double>() * arm.settings.at("steps").get<double>();
    }
    if (i > 0) {
      const auto [outcome, rule] = judge(arm, arms, against_rival[i - 1]);
      row.update({{"rival", arms[arm.rival].name},
                  {"low", against_rival[i - 1].low},
                  {"high", against_rival[i - 1].high},
                  {"outcome", outcome},
                  {"rule", rule}});
      if (row["outcome"] != "dropped" && against_reference[i - 1].high < 0)
        winner = best_of(arms, {winner.value_or(i), i});
    }
    rows.push_back(row);
  }
  return {{"seeds", arms[0].runs.size()}, {"arms", rows}, {"winner", winner ? Json(arms[*winner].name) : Json()}};
}

}  // namespace rondo
