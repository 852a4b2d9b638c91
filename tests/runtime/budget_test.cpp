// Matching budgets, and fitting scaling laws.
#include "graphs/models/moe.hpp"
#include "runtime/matching.hpp"
#include "runtime/scaling_law.hpp"
#include "tests/support/support.hpp"

namespace rondo::test {
namespace {

Match matched(const char* preset, const char* arch, std::string* warnings = nullptr) {
  return {make_settings({Json{{"preset", preset}, {"arch", arch}}}), [=](const std::string& text) {
            if (warnings != nullptr) *warnings += text;
          }};
}

TEST(Match, DerivesThePapersConfigurations) {
  const auto sizes = [](const Match& m) {
    return std::array<int, 3>{m.layer["d_model"], m.layer["head_dim"], m.layer["experts"]};
  };
  EXPECT_THAT(sizes(matched("moe-base-1.3b", "moe-loop")), ElementsAre(864, 86, 91));
  EXPECT_THAT(sizes(matched("moe-base-1.3b", "latent-loop")), ElementsAre(944, 102, 75));
  double largest = 0;
  std::string warnings;
  for (const char* preset : {"moe-base-1.3b", "moe-base-3b", "moe-base-7b"}) {
    for (const char* arch : {"moe-loop", "latent-loop"}) {
      const Match match = matched(preset, arch, &warnings);
      for (const double off : match.deviation_pct) largest = std::max(largest, std::abs(off));
    }
  }
  EXPECT_NEAR(largest, 0.901, 5e-4);
  EXPECT_EQ(warnings, "");
  EXPECT_EQ(matched("moe-base", "moe-loop", &warnings).layer["head_dim"], 42);
  EXPECT_THAT(warnings, HasSubstr("in kv"));
}

TEST(Budget, CountsTheProductsOfAStepThatHasNoPadding) {
  for (const char* preset : {"moe-base", "moe-loop", "latent-loop"}) {
    const Workload workload(make_settings({Json{{"preset", preset}}}).workload(), Backend::cuda);
    EXPECT_DOUBLE_EQ(workload.step(1).flops, workload.step(1).program.flops()) << preset;
  }
}

constexpr ScalingLaw kKnown{.e = 1.7, .a = 150, .alpha = 0.31, .k = 400, .beta = 0.28};

std::vector<ScalingPoint> surface(const ScalingLaw& law, int sizes, int budgets, double noise, int seed = 0) {
  std::vector<ScalingPoint> points;
  for (int i = 0; i < sizes * budgets; ++i) {
    const double flops = 1e7 * std::pow(4, i % sizes), tokens = 1e8 * std::pow(4, std::div(i, sizes).quot);
    points.push_back({flops, tokens, law.loss(flops, tokens) + noise * Random(seed).normal(i)});
  }
  return points;
}

TEST(ScalingFit, RecoversAKnownSurface) {
  const ScalingLaw exact = ScalingFit(surface(kKnown, 3, 3, 0), 0).law;
  for (const auto member : {&ScalingLaw::e, &ScalingLaw::a, &ScalingLaw::alpha, &ScalingLaw::k, &ScalingLaw::beta})
    EXPECT_NEAR(exact.*member / kKnown.*member, 1, 1e-3);
  int covered = 0;
  for (int seed = 0; seed < 6; ++seed) {
    const ScalingFit fit(surface(kKnown, 4, 4, 0.003, seed), 0);
    EXPECT_NEAR(fit.law.alpha, kKnown.alpha, 0.02);
    EXPECT_NEAR(fit.law.beta, kKnown.beta, 0.01);
    EXPECT_NEAR(fit.law.e, kKnown.e, 0.06);
    const auto below =
        std::ranges::count_if(fit.resampled, [](const ScalingLaw& law) { return law.alpha < kKnown.alpha; });
    covered += below > 10 && below < ScalingFit::kResamples - 10 ? 1 : 0;
  }
  EXPECT_GE(covered, 5);
}

TEST(ScalingLaw, ItsOptimumBeatsOtherUsesOfTheSameCompute) {
  for (const double compute : {1e16, 1e20}) {
    const ScalingPoint best = kKnown.optimum(compute);
    EXPECT_NEAR(best.compute() / compute, 1, 1e-12);
    EXPECT_NEAR(kKnown.compute_for(best.loss) / compute, 1, 1e-9);
    for (const double factor : {0.99, 1.01})
      EXPECT_GT(kKnown.loss(best.flops * factor, best.tokens / factor), best.loss);
  }
  EXPECT_EQ(kKnown.compute_for(1.6), INFINITY);
}

TEST(ScalingFit, RefusesPointsThatCannotIdentifyIt) {
  const auto fitting = [](const std::vector<ScalingPoint>& points) { return [=] { ScalingFit(points, 0); }; };
  EXPECT_THAT(fitting(surface(kKnown, 2, 5, 0)), Refuses("three distinct model sizes"));
  EXPECT_THAT(fitting(surface(kKnown, 5, 2, 0)), Refuses("three distinct token budgets"));
  auto diagonal = surface(kKnown, 7, 7, 0);
  std::erase_if(diagonal, [](const ScalingPoint& p) { return p.tokens != 10 * p.flops; });
  EXPECT_THAT(fitting(diagonal), Refuses("grow together"));
  EXPECT_THAT(fitting({diagonal[0], diagonal[0], diagonal[1], diagonal[1], diagonal[2], diagonal[2]}),
              Refuses("six distinct pairs"));
  EXPECT_THAT(fitting(surface({2, 0, 0.3, 400, 0.28}, 3, 3, 0.01)), Refuses("with size"));
}

}  // namespace
}  // namespace rondo::test
