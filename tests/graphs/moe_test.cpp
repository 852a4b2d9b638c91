// The whole step of each MoE, and its decoding, on each way to run it.
#include <numeric>

#include "graphs/dependencies.hpp"
#include "runtime/selftest.hpp"
#include "tests/support/support.hpp"

namespace rondo::test {
namespace {

WorkloadSpec spec_of(const Json& architecture, const Json& changes = Json::object()) {
  return make_settings({tiny_moe(), architecture, changes}).workload();
}

/// The three as they come, and each ablation at least once.
std::vector<Json> architectures() {
  return {{{"arch", "moe-base"}},
          {{"arch", "moe-loop"}},
          {{"arch", "latent-loop"}},
          {{"arch", "moe-loop"},
           {"visits", 3},
           {"learn_visit_scales", true},
           {"share_attention", false},
           {"optimizer", "muon"}},
          {{"arch", "latent-loop"},
           {"latent_group", 3},
           {"latent_delay", 4},
           {"latent_encoder", "conv"},
           {"latent_visits", {1, 2}}},
          {{"arch", "latent-loop"},
           {"latent_group", 4},
           {"latent_visits", 2},
           {"share_experts", false},
           {"visit_scales", {0.5, 2}}}};
}

class Moe : public EachWay {
 protected:
  static std::unique_ptr<Engine> make(const WorkloadSpec& spec) {
    auto engine = std::make_unique<Engine>(spec, device(), GetParam().options);
    engine->initialize(1);
    return engine;
  }

  static StepResult step(Engine& engine, float rate, std::uint64_t seed) {
    return engine.workload().step_result(1, engine.run(engine.workload().step(1), rate, random_rows(seed)).values);
  }

  static std::vector<float> gradients_of(const Engine& engine) {
    return engine.executor().read(engine.workload().parameters().gradients);
  }
  static double rounding() { return device().backend == Backend::cpu ? 1e-5 : 2e-2; }

  static void expect_causal(const Json& architecture) {
    constexpr int kLength = 70;
    WorkloadSpec spec = spec_of(architecture, {{"batch", 1}, {"seq_len", kLength}});
    spec.keep_logits = true;
    const auto engine = make(spec);
    step(*engine, 0.02F, 0);
    const Job& job = engine->workload().step(1);
    const auto logits_changing_from = [&](int position) {
      engine->run(job, 0, [&](std::span<int> ids) {
        random_rows(9)(ids);
        for (int& id : ids.subspan(position)) id ^= 0x55;
      });
      return bits_of(engine->executor().read(job.logits));
    };
    const auto original = logits_changing_from(kLength);  // only a target
    for (const int position : {1, 2, 3, 4, 11, 64, 69}) {
      const auto first_difference =
          std::ranges::mismatch(original, logits_changing_from(position)).in1 - original.begin();
      EXPECT_EQ(first_difference / 256, position) << architecture;
    }
  }
};

TEST_P(Moe, ChangingLaterTokensChangesNoBitOfALogit) {
  expect_causal({{"arch", "moe-base"}});
  for (const int visits : {2, 3, 4}) expect_causal({{"arch", "moe-loop"}, {"visits", visits}});
  for (const int group : {2, 3, 4}) {
    for (const int delay : {0, 1, 5}) {
      for (const Json& visits : {Json{1}, Json{2}, Json{1, 2}})
        expect_causal({{"arch", "latent-loop"},
                       {"layers", 2},
                       {"latent_group", group},
                       {"latent_delay", delay},
                       {"latent_visits", visits}});
    }
  }
}

TEST_P(Moe, AStepNeedsNothingFromEarlierContentsOfTheArenaAndStaysInsideItsBuffers) {
  const auto run = [](WorkloadSpec spec, bool guarded) {
    spec.plan.guard_bytes = guarded ? 4096 : 0;
    const auto engine = make(spec);
    for (int i = 0; i < 3; ++i) {
      if (guarded) poison(engine->executor(), engine->workload().plan());
      EXPECT_FALSE(step(*engine, 3e-3F, i).skipped);
      EXPECT_TRUE(!guarded || guards_intact(engine->executor(), engine->workload().plan()));
    }
    return bits_of(*engine, engine->workload().state());
  };
  for (const Json& architecture : architectures()) {
    const WorkloadSpec spec = spec_of(architecture, {{"vocab", 259}, {"accumulate", 2}});
    EXPECT_TRUE(run(spec, true) == run(spec, false)) << architecture;
  }
}

// A router of zeros ties everywhere, and so sends every token to its first experts.
TEST_P(Moe, AnExpertThatLosesAllItsTokensGetsAGradientOfZero) {
  const auto engine = make(spec_of({{"arch", "moe-loop"}}));
  const Parameters& p = engine->workload().parameters();
  step(*engine, 0, 0);
  engine->write(p["layers.1.moe.router"].state(), std::vector<float>(p["layers.1.moe.router"].spec.size()));
  poison(engine->executor(), engine->workload().plan());
  const StepResult result = step(*engine, 0, 0);
  EXPECT_THAT(std::span(result.gauges[1].values).subspan(5, 5), ElementsAre(1, 1, 0, 0, 0));
  for (const char* name : {"layers.1.moe.ffn_in", "layers.1.moe.ffn_out"}) {
    for (int expert = 0; expert < 5; ++expert) {
      const auto values = engine->executor().read(p[name].gradient.slice(expert, 5));
      const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
      EXPECT_TRUE(expert < 2 ? squares > 0 : squares == 0) << name << " " << expert;
    }
  }
}

TEST_P(Moe, AStepThatIsNotFiniteChangesNothing) {
  const auto engine = make(spec_of({{"arch", "latent-loop"}}));
  const Parameter& gain = engine->workload().parameters()["layers.0.attn.moe_norm"];
  engine->write(gain.state(), std::vector(gain.spec.size(), NAN));
  const auto before = bits_of(*engine, engine->workload().state());
  EXPECT_TRUE(step(*engine, 3e-3F, 1).skipped);
  EXPECT_TRUE(bits_of(*engine, engine->workload().state()) == before);
}

TEST_P(Moe, SplittingAStepOnlyChangesItsRounding) {
  for (Json architecture : architectures()) {
    architecture.update({{"balance_weight", 0}, {"active_experts", device().backend == Backend::cpu ? 2 : 5}});
    const auto whole = make(spec_of(architecture, {{"batch", 6}})),
               split = make(spec_of(architecture, {{"batch", 2}, {"accumulate", 3}}));
    const StepResult one = step(*whole, 3e-3F, 0), other = step(*split, 3e-3F, 0);
    EXPECT_NEAR(other.objective, one.objective, rounding() / 10 * one.objective);
    EXPECT_LT(relative_error(gradients_of(*split), gradients_of(*whole)), rounding()) << architecture;
    EXPECT_THAT(other.gauges[1].values, ::testing::Pointwise(::testing::DoubleNear(1e-6), one.gauges[1].values));
    EXPECT_EQ(split->workload().step(1).flops, whole->workload().step(1).flops);
  }
}

// The whole step takes its first norm and product per token id, and the split one per token.
TEST_P(Moe, ARowPerIdOnlyChangesTheRounding) {
  const Json wide{{"d_model", 256}, {"seq_len", 64}, {"balance_weight", 0}, {"active_experts", 5}};
  const auto by_id = make(spec_of(wide, {{"batch", 16}})),
             by_token = make(spec_of(wide, {{"batch", 8}, {"accumulate", 2}}));
  ASSERT_EQ(std::ranges::count(by_id->workload().step(1).program.ops(), "qkv.by_id", &Op::name), 1);
  EXPECT_NEAR(step(*by_id, 0, 0).objective, step(*by_token, 0, 0).objective, rounding());
  EXPECT_LT(relative_error(gradients_of(*by_id), gradients_of(*by_token)), rounding());
}

TEST_P(Moe, TheGradientsNormCountsEveryValueOnce) {
  for (const int width : {40, 128, 264}) {  // the experts measure their own gradients where they fill their tiles
    for (const int d_expert : {64, 130}) {
      const auto engine =
          make(spec_of({{"arch", "moe-loop"}, {"d_model", width}, {"d_expert", d_expert}, {"accumulate", 2}}));
      for (int i = 0; i < 2; ++i) {
        const double norm = step(*engine, 3e-3F, i).gradient_norm;
        const std::vector<float> all = gradients_of(*engine);
        EXPECT_NEAR(norm, std::sqrt(std::inner_product(all.begin(), all.end(), all.begin(), 0.0)), 1e-4 * norm)
            << width << " " << d_expert;
      }
    }
  }
}

TEST_P(Moe, RecomputingChangesNoBit) {
  for (const Json& architecture : architectures()) {
    const auto kept = make(spec_of(architecture, {{"weight_gradients", "each"}})),
               again = make(spec_of(architecture, {{"recompute", true}}));
    EXPECT_EQ(step(*again, 0, 0).objective, step(*kept, 0, 0).objective);
    EXPECT_TRUE(bits_of(gradients_of(*again)) == bits_of(gradients_of(*kept))) << architecture;
  }
}

TEST_P(Moe, DecodingGivesTheLogitsOfTheFullPass) {
  constexpr int kPositions = 5 * DecodingSpec::kRun + 1;
  for (int trial = 0; trial < 2 * std::ssize(architectures()); ++trial) {
    Json architecture = architectures()[trial / 2];
    const int rows = trial % 2 == 0 ? 2 : moe_family().few_rows + 1;
    // bf16 may tip a close call in a router.
    architecture.update(
        {{"batch", rows}, {"seq_len", kPositions}, {"active_experts", device().backend == Backend::cpu ? 2 : 5}});
    WorkloadSpec spec = spec_of(architecture);
    spec.keep_logits = true;
    const auto full = make(spec);
    for (int i = 0; i < 3; ++i) step(*full, 0.01F, i);
    step(*full, 0, 7);
    const std::vector<float> expected = full->executor().read(full->workload().step(1).logits);
    std::vector<int> ids(rows * (kPositions + 1));
    random_rows(7)(ids);

    spec.depths = {};
    spec.decoding = {kPositions, {1}};
    const auto decoder = make(spec);
    const Workload& w = decoder->workload();
    for (std::size_t i = 0; i < w.weights().size(); ++i)
      decoder->write(w.weights()[i], full->executor().read(full->workload().weights()[i].tensor));
    std::vector<float> firsts(rows);
    for (int row = 0; row < rows; ++row) firsts[row] = static_cast<float>(ids[row * (kPositions + 1)]);
    decoder->executor().write(w.decoding_state().tokens, firsts);
    std::vector<float> found, wanted;
    for (int end = DecodingSpec::kRun; end < kPositions; end += DecodingSpec::kRun) {
      decoder->run(w.decoding(1), 0, [&](std::span<int> given) {
        for (int i = 0; i < rows * DecodingSpec::kRun; ++i)
          given[2 * i + 1] = ids[i % rows * (kPositions + 1) + end - DecodingSpec::kRun + i / rows + 1];
      });
      std::ranges::copy(decoder->executor().read(w.decoding_state().logits), std::back_inserter(found));
      for (int row = 0; row < rows; ++row)
        std::copy_n(&expected[(row * kPositions + end - 1) * 256], 256, std::back_inserter(wanted));
    }
    EXPECT_LT(relative_error(found, wanted), rounding()) << architecture;
  }
}

INSTANTIATE_TEST_SUITE_P(, Moe, ::testing::Values(kCpu, kGraph, kPortable), EachWay::name);

TEST(Ranks, AverageTheLastLayersWhileTheFirstAreStillGoingBackward) {
  const Ranks alone;
  WorkloadSpec spec = make_settings({Json{{"preset", "moe-base"}}}).workload();
  spec.ranks = &alone;
  const Workload workload(spec, Backend::cuda);
  const std::vector<Op>& ops = workload.step(1).program.ops();
  const auto first = std::ranges::find(ops, "average", &Op::name) - ops.begin();
  const std::size_t awaited = std::ranges::max(dependencies(workload.step(1).program)[first]);
  EXPECT_GE(std::ranges::count(std::span(ops).subspan(awaited), "experts.backward", &Op::name), 6);
}

TEST(Recompute, FitsBaseAndTheLadderOnConsumerCards) {
  const auto gib = [](const Json& layer) {
    return in_gib(Workload(make_settings({layer}).workload(), Backend::cuda).plan().device_bytes());
  };
  EXPECT_GT(gib({{"preset", "base"}, {"batch", 64}}), 16);
  EXPECT_LT(gib({{"preset", "base"}, {"batch", 64}, {"recompute", true}}), 14);
  EXPECT_LT(gib({{"preset", "moe-loop"}, {"recompute", true}}), 0.7 * gib({{"preset", "moe-loop"}}));
  EXPECT_LT(gib({{"preset", "moe-loop"}}), 10);
  const WorkloadSpec large = make_settings({Json{{"preset", "base"}, {"batch", 64}}}).workload();
  EXPECT_THAT(what_would_fit(large, Backend::cuda, Index{15} << 30),
              ::testing::StartsWith("--set recompute=true would fit"));
  EXPECT_THAT(what_would_fit(large, Backend::cuda, Index{4} << 30),
              ::testing::StartsWith("--batch 16 --accumulate 4 --set recompute=true"));
}

TEST(MoeGraphAndStream, GiveTheSameBitsAtFullSize) {
  if (const std::string why = unavailable(kGraph); !why.empty()) GTEST_SKIP() << why;
  const auto trained = [](const Way& way) {
    Engine engine(make_settings({Json{{"preset", "latent-loop"}, {"layers", 4}}}).workload(), choose_device(way.device),
                  way.options);
    engine.initialize(1);
    for (int i = 0; i < 20; ++i) engine.run(engine.workload().step(1), 1e-3F, random_rows(i));
    return bits_of(engine, engine.workload().weights());
  };
  EXPECT_TRUE(trained(kGraph) == trained(kStream));
}

}  // namespace
}  // namespace rondo::test
