#include "runtime/scaling.hpp"

#include "runtime/metrics.hpp"
#include "runtime/run_folder.hpp"
#include "runtime/scaling_law.hpp"
#include "runtime/scoring.hpp"
#include "runtime/settings_text.hpp"

namespace rondo {
namespace {

namespace fs = std::filesystem;

constexpr int kFrontierPoints = 9;

/// The points of each architecture, moe-base first.
struct Ladders {
  explicit Ladders(std::span<const fs::path> runs) {
    Json window;
    for (const fs::path& path : runs) {
      const RunFolder run(path);
      if (!fs::is_directory(path) || !run.holds_run()) refuse("{} is not a run folder", path.string());
      const Settings s = make_settings({read_toml(run.config())});
      Json scores;
      read_log(
          run.metrics(),
          [&](const Json& record) {
            if (record.at("type") == "eval") scores = record;
          },
          "eval");
      if (scores.is_null() || scores.at("step") != s.steps) refuse("{} is not finished and scored", path.string());
      if (s.anneal_share == 0 || s.final_lr_share == 1) refuse("{} was not annealed", path.string());
      const Json own{scores.value("window", ""), scores.at("bytes"), s.seq_len};
      if (!window.is_null() && own != window)
        refuse("{} and {} were scored on different windows, or in rows of different lengths", runs[0].string(),
               path.string());
      window = own;
      unit = unit_of(scores);
      const double tokens = static_cast<double>(s.rows_per_step()) * s.seq_len;
      const Json& loss = judged_bpb(scores.at("depths").back());
      if (!loss.is_number()) refuse("the loss of {} is not finite", path.string());
      of(s.model.arch).push_back({flops_per_step(s) / 3 / tokens, tokens * static_cast<double>(s.steps), loss});
    }
  }

  std::vector<ScalingPoint>& of(const std::string& arch) {
    const auto found = std::ranges::find_if(all, [&](const auto& ladder) { return ladder.first == arch; });
    return (found != all.end() ? found : all.insert(arch == "moe-base" ? all.begin() : all.end(), {arch, {}}))->second;
  }

  std::vector<std::pair<std::string, std::vector<ScalingPoint>>> all;
  Unit unit;
};

/// `of(i)` is the value under resampled laws number i. One that has none counts against both ends.
template <class Of>
Json with_interval(double value, Of of) {
  std::vector<double> values;
  for (int i = 0; i < ScalingFit::kResamples; ++i) {
    if (const double x = of(i); !std::isnan(x)) values.push_back(x);
  }
  std::ranges::sort(values);
  const Index tail = ScalingFit::kResamples / 40 - (ScalingFit::kResamples - std::ssize(values));
  if (tail < 0) return {{"value", value}, {"low", nullptr}, {"high", nullptr}};
  return {{"value", value}, {"low", values[tail]}, {"high", values.rbegin()[tail]}};
}

Json describe(const ScalingFit& fit, std::span<const ScalingPoint> points) {
  Json result{{"residual", fit.residual}};
  for (const auto& parameter : {std::pair{"E", &ScalingLaw::e},
                                {"A", &ScalingLaw::a},
                                {"alpha", &ScalingLaw::alpha},
                                {"K", &ScalingLaw::k},
                                {"beta", &ScalingLaw::beta}}) {
    result[parameter.first] =
        with_interval(fit.law.*parameter.second, [&](int i) { return fit.resampled[i].*parameter.second; });
  }
  for (const ScalingPoint& p : points)
    result["points"].push_back(
        {{"flops_per_token", p.flops}, {"tokens", p.tokens}, {"compute", p.compute()}, {"loss", p.loss}});
  const auto [least, most] = std::ranges::minmax(points, {}, &ScalingPoint::compute);
  for (int step = 0; step < kFrontierPoints; ++step) {  // to ten times the most that was observed
    const double compute =
        least.compute() * std::pow(10 * most.compute() / least.compute(), step / (kFrontierPoints - 1.0));
    const ScalingPoint best = fit.law.optimum(compute);
    result["frontier"].push_back(
        {{"compute", compute},
         {"flops_per_token", best.flops},
         {"tokens", best.tokens},
         {"loss", with_interval(best.loss, [&](int i) { return fit.resampled[i].optimum(compute).loss; })},
         {"extrapolated", fit.extrapolates(best)}});
  }
  return result;
}

Json saving_at(double loss, const ScalingFit& own, const ScalingFit& reference) {
  const auto saved = [&](const ScalingLaw& law, const ScalingLaw& other) {
    return 100 * (1 - law.compute_for(loss) / other.compute_for(loss));
  };
  const auto outside = [&](const ScalingFit& fit) {
    return fit.extrapolates(fit.law.optimum(fit.law.compute_for(loss)));
  };
  return {{"loss", loss},
          {"saved_pct", with_interval(saved(own.law, reference.law),
                                      [&](int i) { return saved(own.resampled[i], reference.resampled[i]); })},
          {"extrapolated", outside(own) || outside(reference)}};
}

}  // namespace

Json fit_runs(std::span<const fs::path> runs, std::optional<double> loss) {
  if (runs.empty()) refuse("there is nothing to fit: name some run folders");
  if (loss && !(*loss > 0)) refuse("--loss is {}; it must be above 0", *loss);
  const Ladders ladders(runs);
  std::vector<ScalingFit> fits;
  Json all = Json::array();
  for (const auto& [arch, points] : ladders.all) {
    try {
      fits.emplace_back(points, fits.size());
    } catch (const std::invalid_argument& why) {
      refuse("the runs of {} cannot identify a scaling law: {}", arch, why.what());
    }
    Json own{{"arch", arch}, {"savings", Json::array()}};
    own.update(describe(fits.back(), points));
    for (int i = 0; fits.size() > 1 && i < (loss ? 1 : kFrontierPoints); i += 2)
      own["savings"].push_back(
          saving_at(loss.value_or(all[0]["frontier"][i]["loss"]["value"]), fits.back(), fits.front()));
    all.push_back(own);
  }
  return {{"unit", ladders.unit.of_loss()}, {"reference", all[0]["arch"]}, {"architectures", all}};
}

}  // namespace rondo
