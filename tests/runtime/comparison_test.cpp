#include "runtime/comparison.hpp"

#include "tests/support/support.hpp"

namespace rondo::test {
namespace {

/// Runs that share each seed's luck, and add `shifts` and noise of their own.
std::vector<Arm> simulated(Random random, int seeds, const std::vector<double>& shifts, double noise = 0.002) {
  std::vector<Arm> arms;
  for (const double shift : shifts) {
    Arm& arm = arms.emplace_back(Arm{.name = std::to_string(arms.size())});
    for (int seed = 0; seed < seeds; ++seed) {
      const double bpb = 1.6 + shift + 0.05 * random.normal(seed) + noise * random.split(arm.name).normal(seed);
      arm.runs.push_back({.curve = {bpb + 0.1, bpb}, .confirming_bpb = bpb, .step_ms = 2});
    }
  }
  return arms;
}

TEST(StudentT, MatchesItsTable) {
  for (const auto& [freedom, t] : {std::pair{1, 12.706}, {2, 4.303}, {3, 3.182}, {4, 2.776}, {9, 2.262}, {30, 2.042}}) {
    EXPECT_NEAR(t_tails(t, freedom), 0.05, 1e-4) << freedom;
  }
}

TEST(GroupedMean, IsTheUsualMeanAndErrorForEqualGroups) {
  GroupedMean mean;
  for (const double value : {1, 2, 6}) mean.add(10 * value, 10);
  EXPECT_DOUBLE_EQ(mean.estimate().mean, 3);
  EXPECT_DOUBLE_EQ(mean.estimate().error, std::sqrt(7.0 / 3));
}

TEST(Comparison, RarelyNamesAWinnerAmongArmsThatDoNotDiffer) {
  constexpr int kTrials = 1000;
  for (const int seeds : {2, 5}) {
    int winners = 0;
    for (int trial = 0; trial < kTrials; ++trial)
      winners += compare_arms(simulated(Random(trial), seeds, std::vector<double>(7)))["winner"].is_null() ? 0 : 1;
    EXPECT_LE(winners, kTrials / 20) << seeds;
  }
}

TEST(Comparison, EachRuleDecides) {
  auto arms = simulated(Random(1), 5, {0, -0.03, 0.03, 0, -0.05, 0, 0, 0});
  arms[4].most_slowdown = 0.5;
  arms[5].needs_depth_gain = arms[6].needs_useful_decider = arms[7].needs_useful_decider = true;
  for (int seed = 0; seed < 5; ++seed) {
    arms[4].runs[seed].step_ms = 3.2;
    arms[5].runs[seed].curve[0] = arms[5].runs[seed].curve[1] + 0.001;
    arms[6].runs[seed].floor_share = 0.95;
  }
  const Json result = compare_arms(arms);
  std::vector<std::string> rules;
  for (const Json& arm : result["arms"]) rules.push_back(arm["rule"]);
  EXPECT_THAT(rules, ElementsAre("", "better than 0", "worse than 0", "no different from 0", "steps 60 % slower than 0",
                                 HasSubstr("within noise"), HasSubstr("floor"), HasSubstr("frontier")));
  EXPECT_EQ(result["winner"], "1");
  EXPECT_EQ(compare_arms(simulated(Random(2), 2, {0, 0}, 0.05))["arms"][1]["outcome"], "inconclusive");
}

TEST(Comparison, ARunWithOnlyColdStepsIsNotTimedAsZero) {
  auto arms = simulated(Random(1), 5, {0, 0, 0});
  for (Arm& arm : arms) {
    arm.most_slowdown = 0.05;
    arm.settings = {{"steps", 1000}};
    arm.deviation_pct = Json::object();
  }
  arms[0].runs[0].step_ms = 0;
  for (RunResult& run : arms[2].runs) run.step_ms = 0;
  const Json rows = compare_arms(arms)["arms"];
  EXPECT_EQ(rows[0]["step_ms"], 2);
  EXPECT_EQ(rows[0]["train_s"], 2);
  EXPECT_EQ(rows[1]["outcome"], "tie");
  EXPECT_TRUE(rows[2]["step_ms"].is_null());
  EXPECT_TRUE(rows[2]["train_s"].is_null());
  EXPECT_EQ(rows[2]["outcome"], "inconclusive");
}

}  // namespace
}  // namespace rondo::test
