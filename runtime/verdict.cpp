#include "runtime/verdict.hpp"

#include <fmt/core.h>

namespace rondo {
namespace {

/// Of rows that gain from more depth: from this share on they are many.
constexpr double kManyRows = 0.25;

/// The best is picked on the second window, and the others must be within noise of it on both.
int shallowest_near_best(const Window& first, const Window& second) {
  int best = 1;
  for (int k = 2; k <= first.deepest; ++k) best = second.gain(best, k).mean > 0 ? k : best;
  const auto near = [&](const Window& w, int k) { return w.gain(k, best).mean <= noise_of(w.gain(k, best)); };
  int k = 1;
  while (!near(first, k) || !near(second, k)) ++k;
  return k;
}

std::string next_move(const std::string& last_step, double gaining_rows, int deepest, int ship) {
  const std::string rows = fmt::format("{:.0f} % of rows gain from it", 100 * gaining_rows);
  const std::string step = fmt::format("The step to depth {}", deepest);
  const bool many = gaining_rows >= kManyRows;
  if (last_step == "overthinks") return step + " makes the model worse: try anchor_weight.";
  if (last_step == "inconclusive")
    return step + " is judged differently on the two windows: score more, with --eval-bytes.";
  if (last_step == "flat" && !many)
    return fmt::format("{} gains nothing, and only {}: ship depth {}.", step, rows, ship);
  if (last_step == "flat")
    return fmt::format("{} gains nothing on average, yet {}: ship depth {}, or see what eval --exit saves.", step, rows,
                       ship);
  if (many) return fmt::format("{} pays, and {}: try the arms and the decider, with rondo ab.", step, rows);
  return fmt::format("{} pays, though only {}: see what eval --exit saves.", step, rows);
}

}  // namespace

const char* verdict_on(const Estimate& gain, const Estimate& confirmation) {
  const auto both = [&](auto holds) {
    return holds(gain.mean, noise_of(gain)) && holds(confirmation.mean, noise_of(confirmation));
  };
  if (both([](double x, double noise) { return x > noise; })) return "pays";
  if (both([](double x, double noise) { return x < -noise; })) return "overthinks";
  return both([](double x, double noise) { return std::abs(x) <= noise; }) ? "flat" : "inconclusive";
}

void withhold_verdicts(Json& summary, const std::string& why) {
  for (Json& depth : summary["depths"]) depth["verdict"] = nullptr;
  summary.update({{"verdict", nullptr}, {"ship_depth", nullptr}, {"advice", why}});
}

void add_verdicts(Json& summary, const Window& first, const Window& second) {
  const auto judge = [&](int from, int to) { return verdict_on(first.gain(from, to), second.gain(from, to)); };
  const int deepest = first.deepest;
  withhold_verdicts(summary, "This model has one depth, so there is none to choose.");
  Json& depths = summary["depths"];
  for (int k = 2; k <= std::ssize(depths); ++k) depths[k - 1]["verdict"] = judge(k - 1, k);
  if (deepest == 1) return;
  const int ship = shallowest_near_best(first, second);
  summary["verdict"] = judge(1, deepest);
  summary["ship_depth"] = ship;
  summary["advice"] =
      fmt::format("From depth 1 to {}: {} ({:+.4f} {}). The shallowest depth within noise of the best is {}. {}",
                  deepest, judge(1, deepest), first.gain(deepest, 1).mean, first.text.unit().of_loss(), ship,
                  next_move(judge(deepest - 1, deepest), depths[deepest - 2]["oracle_rate_rows"], deepest, ship));
}

}  // namespace rondo
