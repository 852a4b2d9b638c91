// The whole step, on each way to run it.
#include <numeric>

#include "runtime/selftest.hpp"
#include "tests/support/support.hpp"

namespace rondo::test {
namespace {

constexpr float kRate = 3e-3F;

WorkloadSpec spec_of(const Json& changes = Json::object()) { return make_settings({tiny_model(), changes}).workload(); }

StepResult step(Engine& engine, int depth, float rate, std::uint64_t seed) {
  return engine.workload().step_result(depth,
                                       engine.run(engine.workload().step(depth), rate, random_rows(seed)).values);
}

std::vector<float> gradients_of(const Engine& engine) {
  return engine.executor().read(engine.workload().parameters().gradients);
}

/// The state and every result after `steps` steps of mixed depths, submitted as fast as the ring allows.
std::vector<std::uint32_t> train_mixed(const Way& way, const WorkloadSpec& spec, int steps) {
  Engine engine(spec, choose_device(way.device), way.options);
  engine.initialize(1);
  std::vector<float> results;
  const auto collect = [&] { std::ranges::copy(engine.collect().values, std::back_inserter(results)); };
  for (int i = 0; i < steps; ++i) {
    if (engine.full()) collect();
    engine.submit(engine.workload().step(1 + static_cast<int>(Random(0).below(i, 4))), kRate, random_rows(i));
  }
  while (engine.in_flight() > 0) collect();
  EXPECT_TRUE(std::ranges::all_of(results, [](float x) { return std::isfinite(x); }));
  std::vector<std::uint32_t> bits = bits_of(engine, engine.workload().state());
  std::ranges::copy(bits_of(results), std::back_inserter(bits));
  return bits;
}

class Model : public EachWay {
 protected:
  static std::unique_ptr<Engine> make(const WorkloadSpec& spec) {
    auto engine = std::make_unique<Engine>(spec, device(), GetParam().options);
    engine->initialize(1);
    return engine;
  }

  static double rounding() { return device().backend == Backend::cpu ? 1e-5 : 2e-2; }
};

TEST_P(Model, ChangingAByteChangesNoBitOfAnEarlierLogit) {
  constexpr int kLength = 83;
  WorkloadSpec spec = spec_of({{"batch", 1}, {"seq_len", kLength}, {"head_dim", 64}});
  spec.keep_logits = true;
  const auto engine = make(spec);
  for (int i = 0; i < 5; ++i) step(*engine, 4, 0.02F, i);
  for (int depth = 1; depth <= 4; ++depth) {
    const Job& job = engine->workload().step(depth);
    const auto logits_changing = [&](int position) {
      engine->run(job, 0, [&](std::span<int> ids) {
        random_rows(9)(ids);
        ids[position] ^= 0x55;
      });
      return bits_of(engine->executor().read(job.logits));
    };
    const auto original = logits_changing(kLength);  // only a target
    for (const int position : {0, 1, 3, 7, 15, 16, 17, 40, 63, 64, 82}) {
      const auto first_difference = std::ranges::mismatch(original, logits_changing(position)).in1 - original.begin();
      EXPECT_EQ(first_difference / 256, position) << "depth " << depth;
    }
  }
}

TEST_P(Model, ARateOfZeroAfterCaptureStopsTheWeights) {
  const auto engine = make(spec_of());
  const auto weights = [&] { return bits_of(*engine, engine->workload().weights()); };
  const auto fresh = weights();
  step(*engine, 4, kRate, 0);
  const auto moved = weights();
  EXPECT_NE(moved, fresh);
  for (int depth = 1; depth <= 4; ++depth) step(*engine, depth, 0, depth);
  EXPECT_EQ(weights(), moved);
}

TEST_P(Model, AStepThatIsNotFiniteChangesNothing) {
  const auto engine = make(spec_of());
  EXPECT_FALSE(step(*engine, 2, kRate, 0).skipped);
  const Parameter fourth = engine->workload().parameters()["iter_embed"].row(3);
  engine->write(fourth.state(), std::vector(fourth.value.size(), INFINITY));
  const auto before = bits_of(*engine, engine->workload().state());
  EXPECT_TRUE(step(*engine, 4, kRate, 1).skipped);
  EXPECT_EQ(bits_of(*engine, engine->workload().state()), before);
  EXPECT_FALSE(step(*engine, 3, kRate, 2).skipped);
}

TEST_P(Model, AStepNeedsNothingFromEarlierContentsOfTheArenaAndStaysInsideItsBuffers) {
  const auto run = [](WorkloadSpec spec, bool guarded) {
    spec.plan.guard_bytes = guarded ? 4096 : 0;
    const auto engine = make(spec);
    for (const int depth : {4, 1, 3}) {
      if (guarded) poison(engine->executor(), engine->workload().plan());
      EXPECT_FALSE(step(*engine, depth, kRate, depth).skipped);
      EXPECT_TRUE(!guarded || guards_intact(engine->executor(), engine->workload().plan()));
    }
    return bits_of(*engine, engine->workload().state());
  };
  for (const char* mode : {"each", "stacked"}) {
    const WorkloadSpec spec =
        spec_of({{"vocab", 259}, {"accumulate", 2}, {"weight_gradients", mode}, {"depths", {1, 3, 4}}});
    EXPECT_EQ(run(spec, true), run(spec, false)) << mode;
  }
}

TEST_P(Model, AShallowStepLeavesNoGradientOfADeeperOne) {
  const auto used = make(spec_of()), fresh = make(spec_of());
  step(*used, 4, 0, 0);
  step(*used, 1, 0, 1);
  step(*fresh, 1, 0, 1);
  EXPECT_EQ(gradients_of(*used), gradients_of(*fresh));
}

TEST_P(Model, SplittingOrStackingAStepOnlyChangesItsRounding) {
  const auto whole = make(spec_of({{"batch", 6}, {"weight_gradients", "each"}}));
  const double loss = step(*whole, 3, kRate, 0).objective;
  for (const Json& changes :
       {Json{{"batch", 2}, {"accumulate", 3}}, Json{{"batch", 6}, {"weight_gradients", "stacked"}}}) {
    const auto other = make(spec_of(changes));
    EXPECT_NEAR(step(*other, 3, kRate, 0).objective, loss, rounding() / 10 * loss);
    EXPECT_LT(relative_error(gradients_of(*other), gradients_of(*whole)), rounding()) << changes;
  }
}

// The whole step takes its first iteration's norm and product per token id, and the split one per token.
TEST_P(Model, ARowPerIdOnlyChangesTheRounding) {
  const Json wide{{"d_model", 256}, {"seq_len", 64}, {"depths", 2}, {"batch", 16}};
  const auto by_token = make(make_settings({tiny_model(), wide, Json{{"batch", 8}, {"accumulate", 4}}}).workload());
  const StepResult expected = step(*by_token, 2, kRate, 0);
  for (const Json& changes : {Json{{"batch", 32}}, Json{{"accumulate", 2}}, Json{{"batch", 32}, {"recompute", true}}}) {
    const auto by_id = make(make_settings({tiny_model(), wide, changes}).workload());
    const Job& job = by_id->workload().step(2);
    ASSERT_GT(std::ranges::count(job.program.ops(), "mix_in.by_id", &Op::name), 0);
    poison(by_id->executor(), by_id->workload().plan());
    const StepResult found = step(*by_id, 2, kRate, 0);
    EXPECT_NEAR(found.objective, expected.objective, rounding() / 10 * expected.objective);
    EXPECT_NEAR(found.displacements[0], expected.displacements[0], rounding());
    for (const Parameter& p : by_id->workload().parameters().all()) {
      const Tensor& reference = by_token->workload().parameters()[p.spec.name].gradient;
      EXPECT_LT(relative_error(by_id->executor().read(p.gradient), by_token->executor().read(reference)), rounding())
          << p.spec.name << changes;
    }
    EXPECT_TRUE(changes.contains("recompute") || job.flops == by_token->workload().step(2).flops);
  }
}

TEST_P(Model, RecomputingChangesNoBit) {
  EXPECT_EQ(train_mixed(GetParam(), spec_of({{"recompute", true}}), 12),
            train_mixed(GetParam(), spec_of({{"weight_gradients", "each"}}), 12));
}

// On a GPU this puts NCCL in the graph.
TEST_P(Model, AveragingOverOneRankChangesNoBit) {
  const Ranks alone;
  WorkloadSpec spec = spec_of();
  spec.ranks = &alone;
  EXPECT_EQ(train_mixed(GetParam(), spec, 40), train_mixed(GetParam(), spec_of(), 40));
  if (device().backend == Backend::cpu) return;
  const auto with = make(spec), without = make(spec_of());
  const auto kernels = [](const Engine& engine) {
    return engine.executor().kernels(engine.workload().step(4).program);
  };
  EXPECT_EQ(kernels(*with), kernels(*without) + 2);
}

TEST_P(Model, ScoringGivesTheLossesOfTraining) {
  WorkloadSpec spec = spec_of();
  spec.score_depth = 4;
  const auto engine = make(spec);
  for (int i = 0; i < 5; ++i) step(*engine, 4, 0.02F, 0);
  const std::vector<float> findings = engine->run(engine->workload().scoring(), 0, random_rows(0)).values;
  const FindingRows at{4};
  const int tokens = spec.batch * spec.seq_len;
  const auto mean = [&](int row) {
    return std::reduce(&findings[row * tokens], &findings[row * tokens] + tokens, 0.0) / tokens;
  };
  for (int depth = 1; depth <= 4; ++depth) {
    const StepResult trained = step(*engine, depth, 0, 0);
    EXPECT_NEAR(mean(at.fact(depth, ops::kLoss)), trained.loss, rounding());
    EXPECT_NEAR(mean(at.move(depth, ops::kDisplacement)), trained.displacements.back(), rounding());
    EXPECT_NEAR(mean(at.loss_alone(depth)), trained.iteration_losses.back(), rounding());
  }
}

TEST_P(Model, ADeciderLeavesTheRestOfTheModelAlone) {
  const auto with = make(spec_of({{"decider", true}})), without = make(spec_of());
  for (int i = 0; i < 8; ++i) {
    EXPECT_EQ(step(*with, 3 + i % 2, 0.02F, i).decider_loss.has_value(), i % 2 == 1);
    step(*without, 3 + i % 2, 0.02F, i);
  }
  auto weights = with->workload().weights();
  EXPECT_NE(with->executor().read(weights.back().tensor)[0], 0);
  weights.resize(weights.size() - 2);
  EXPECT_TRUE(bits_of(*with, weights) == bits_of(*without, without->workload().weights()));
}

TEST_P(Model, TwoRunsGiveTheSameBits) {
  EXPECT_EQ(train_mixed(GetParam(), spec_of(), 200), train_mixed(GetParam(), spec_of(), 200));
}

INSTANTIATE_TEST_SUITE_P(, Model, ::testing::Values(kCpu, kGraph, kPortable), EachWay::name);

class GraphAndStream : public ::testing::TestWithParam<const char*> {};

TEST_P(GraphAndStream, GiveTheSameBitsOver200StepsOfMixedDepths) {
  if (const std::string why = unavailable(kGraph); !why.empty()) GTEST_SKIP() << why;
  const WorkloadSpec spec = make_settings({Json{{"preset", GetParam()}, {"depths", "all"}}}).workload();
  EXPECT_TRUE(train_mixed(kGraph, spec, 200) == train_mixed(kStream, spec, 200));
}

INSTANTIATE_TEST_SUITE_P(, GraphAndStream, ::testing::Values("nano", "small"),
                         [](const auto& named) { return named.param; });

}  // namespace
}  // namespace rondo::test
