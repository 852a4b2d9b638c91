#include "runtime/frontier.hpp"

#include <numeric>
#include <ranges>

#include "runtime/verdict.hpp"

namespace rondo {
namespace {

/// One threshold on one window.
struct Point {
  float threshold = 0;
  GroupedMean bits, excess;   // the second over the deepest depth's
  std::vector<double> stops;  // scored positions, by depth less one
  double flops = 0;
  double changed = 0;  // early exits whose likeliest byte is another than the deepest depth's

  [[nodiscard]] double scored() const { return std::reduce(stops.begin(), stops.end()); }
};

class Explorer {
 public:
  Explorer(Engine& engine, const ExitPolicy& policy, const Window& window)
      : engine_(engine),
        policy_(policy),
        window_(window),
        deepest_(window.deepest),
        costs_(engine.workload().spec().model, engine.workload().spec().seq_len) {
    std::vector<float> thresholds = policy.thresholds();
    // The one that never exits goes first, to give the others their reference.
    for (const float threshold : thresholds | std::views::reverse) {
      Point point{.threshold = threshold, .stops = std::vector<double>(deepest_)};
      policy.by_token ? run_tokens(point) : run_rows(point);
      points.insert(points.begin(), point);
    }
  }

  [[nodiscard]] Json describe(const Point& point) const {
    Json shares = Json::array();
    double depth = 0;
    for (int k = 1; k <= deepest_; ++k) {
      shares.push_back(point.stops[k - 1] / point.scored());
      depth += k * shares.back().get<double>();
    }
    const double early = point.scored() - point.stops.back();
    return {{"threshold", std::isinf(point.threshold) ? Json() : Json(std::round(point.threshold * 1e6) / 1e6)},
            {"bpb", point.bits.estimate().mean},
            {"excess", point.excess.estimate().mean},
            {"excess_se", point.excess.estimate().error},
            {"mean_depth", depth},
            {"flops_per_byte", point.flops / static_cast<double>(window_.text.size() - 1)},
            {"exit_shares", shares},
            {"wrong_rate", early > 0 ? Json(point.changed / early) : Json()}};
  }

  /// Every position at depth k, on the bytes that the policy scores.
  [[nodiscard]] Json fixed(int k) const {
    GroupedMean bits;
    for (const Window::Row& row : window_.rows) {
      bits.add(window_.in_unit((policy_.by_token ? row.mean : row.mean_of_rest)[k - 1]),
               policy_.by_token ? row.length : row.rest);
    }
    return {{"depth", k}, {"bpb", bits.estimate().mean}, {"flops_per_byte", fixed_cost(k)}};
  }

  /// The cheapest within noise of the deepest depth.
  [[nodiscard]] std::size_t pick() const {
    const auto cost = [](const Point& p) {
      return p.excess.estimate().mean <= noise_of(p.excess.estimate()) ? p.flops : INFINITY;
    };
    return std::ranges::min_element(points, {}, cost) - points.begin();
  }

  std::vector<Point> points;

 private:
  [[nodiscard]] double fixed_cost(int k) const { return k * (costs_.iteration + costs_.out_proj) + costs_.head; }
  /// With a readout after every iteration.
  [[nodiscard]] double judged_cost(int k) const { return k * (costs_.iteration + costs_.out_proj + costs_.head); }

  void run_rows(Point& point) const {
    for (const Window::Row& row : window_.rows) {
      const int k = policy_.depth_of_row(row.prompt_facts, point.threshold, deepest_);
      point.flops += (row.length - row.rest) * judged_cost(deepest_) + row.rest * fixed_cost(k);
      if (row.rest == 0) continue;
      point.bits.add(window_.in_unit(row.mean_of_rest[k - 1]), row.rest);
      point.excess.add(window_.in_unit(row.mean_of_rest[k - 1] - row.mean_of_rest[deepest_ - 1]), row.rest);
      point.stops[k - 1] += row.rest;
      point.changed += row.changed_in_rest[k - 1];
    }
  }

  void run_tokens(Point& point) {
    const FindingRows at{deepest_};
    std::size_t position = 0, row = 0;
    for_each_row(engine_, engine_.workload().exiting(), point.threshold, window_.text, [&](const RowFindings& found) {
      double nats = 0;
      for (int t = 0; t < found.length; ++t, ++position) {
        const int k = static_cast<int>(found[at.exit_depth()][t]);
        const float top = found[at.fact(k, ops::kTop)][t];
        if (points.empty()) deepest_tops_.push_back(top);
        nats += found[at.fact(k, ops::kLoss)][t];
        point.stops[k - 1] += 1;
        point.flops += judged_cost(k) + (deepest_ - k) * costs_.mixers;
        point.changed += k < deepest_ && top != deepest_tops_[position] ? 1 : 0;
      }
      point.bits.add(window_.in_unit(nats), found.length);
      point.excess.add(window_.in_unit(nats - window_.rows[row++].mean[deepest_ - 1]), found.length);
    });
  }

  Engine& engine_;
  const ExitPolicy& policy_;
  const Window& window_;
  int deepest_;
  LoopedFlops costs_;
  std::vector<float> deepest_tops_;
};

/// The best that fixed depths give for at most `flops`, along the line through them.
double fixed_bpb_at(const Json& fixed, double flops) {
  double best = fixed[0]["bpb"];
  for (std::size_t i = 1; i < fixed.size(); ++i) {
    const double from = fixed[i - 1]["flops_per_byte"], to = fixed[i]["flops_per_byte"];
    if (flops < from) break;
    best = std::min(best, std::lerp(fixed[i - 1]["bpb"].get<double>(), fixed[i]["bpb"].get<double>(),
                                    std::min((flops - from) / (to - from), 1.0)));
  }
  return best;
}

}  // namespace

Json frontier(Engine& engine, const ExitPolicy& policy, const Window& first, const Window* second) {
  if (!policy.by_token && first.rows.front().rest == 0)
    throw std::invalid_argument("the rows are too short to have anything after their prompt");
  const Explorer explorer(engine, policy, first);
  Json result{{"rule", policy.rule_name},
              {"unit", first.text.unit().of_loss()},
              {"scope", policy.scope_name()},
              {"bytes", std::llround(explorer.points[0].scored())},
              {"points", Json::array()},
              {"fixed", Json::array()},
              {"picked", nullptr}};
  for (const Point& point : explorer.points) result["points"].push_back(explorer.describe(point));
  for (int k = 1; k <= first.deepest; ++k) result["fixed"].push_back(explorer.fixed(k));
  if (second == nullptr) return result;
  const Point& picked = explorer.points[Explorer(engine, policy, *second).pick()];
  Json described = explorer.describe(picked);
  const double fixed_bpb = fixed_bpb_at(result["fixed"], described["flops_per_byte"]);
  described["fixed_bpb"] = fixed_bpb;
  described["beats_fixed"] = fixed_bpb - picked.bits.estimate().mean > noise_of(picked.excess.estimate());
  result["picked"] = described;
  return result;
}

}  // namespace rondo
