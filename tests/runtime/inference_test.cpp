// Verdicts, early exit and generation, on one small trained model.
#include "runtime/generation.hpp"
#include "runtime/scoring.hpp"
#include "runtime/selftest.hpp"
#include "runtime/trainer.hpp"
#include "runtime/verdict.hpp"
#include "tests/support/support.hpp"

namespace rondo::test {
namespace {

void ignore(const std::string& /*message*/) {}

class Inference : public EachWay {
 protected:
  static constexpr int kLength = 19;

  void SetUp() override {
    EachWay::SetUp();
    if (IsSkipped()) return;
    TrainObserver quiet;
    const Json run{{"data", data}, {"eval", held_out}, {"steps", 40},
                   {"lr", 0.02},   {"decider", true},  {"eval_bytes", 400}};
    train({scratch / "run", {tiny_model(), run}, {device()}}, quiet);
  }

  [[nodiscard]] Json evaluated(std::optional<ExitPolicy> exit, const std::vector<std::string>& files = {}) const {
    return evaluate({.model = scratch / "run", .data = files, .device = device(), .exit = std::move(exit)}, ignore);
  }

  template <class Change>
  [[nodiscard]] std::unique_ptr<Engine> engine(Change change) const {
    const SavedModel model(scratch / "run", {Json{{"batch", 1}}}, ignore);
    WorkloadSpec spec = model.workload();
    change(spec);
    auto made = std::make_unique<Engine>(spec, device(), GetParam().options);
    model.checkpoint->load(*made, made->workload().weights());
    return made;
  }

  [[nodiscard]] Generation generated(std::vector<std::string> prompts, std::optional<int> depth,
                                     std::optional<ExitPolicy> exit = {}) const {
    return generate({scratch / "run",
                     {},
                     std::move(prompts),
                     30,
                     depth,
                     std::move(exit),
                     {.temperature = 0},
                     device(),
                     GetParam().options.launch},
                    ignore);
  }

  static Engine::Fill row_of(const std::string& text) {
    return [=](std::span<int> ids) {
      std::transform(text.begin(), text.begin() + std::ssize(ids), ids.begin(), [](unsigned char c) { return c; });
    };
  }

  static double rounding() { return device().backend == Backend::cpu ? 1e-4 : 2e-2; }

  Scratch scratch;
  std::string data = scratch.write("data.txt", sample_text(3000, 1));
  std::string held_out = scratch.write("held-out.txt", sample_text(900, 2));
};

TEST_P(Inference, OnlyEnoughUnseenDataGetsAVerdict) {
  const Json judged = evaluated({});
  EXPECT_TRUE(judged["verdict"].is_string() && judged["depths"][3]["verdict"].is_string() && judged["ship_depth"] >= 1);
  for (const Json& depth : judged["depths"]) EXPECT_LT(judged["oracle_bpb"], depth["bpb"]);
  EXPECT_NEAR(judged["depths"][3]["cosine"], 1, 1e-5);
  for (const auto& [file, why] : {std::pair{data, "trained on"},
                                  {scratch.write("part", sample_text(3000, 1).substr(700, 1500)), "trained on"},
                                  {scratch.write("little", sample_text(800, 3)), "two windows"}}) {
    const Json withheld = evaluated({}, {file});
    EXPECT_TRUE(withheld["verdict"].is_null() && withheld["depths"][3]["verdict"].is_null() &&
                withheld["depths"][3]["bpb"] > 0);
    EXPECT_THAT(withheld["advice"].get<std::string>(), HasSubstr(why));
  }
}

TEST_P(Inference, TheEndsOfAFrontierAreFixedDepths) {
  for (const auto& [rule, scope] : {std::pair{"margin", "row"},
                                    {"margin", "token"},
                                    {"settled", "row"},
                                    {"settled", "token"},
                                    {"decider", "row"}}) {
    const Json frontier = evaluated(ExitPolicy(rule, scope))["frontier"];
    EXPECT_EQ(frontier["points"].back()["mean_depth"], 4) << rule;
    EXPECT_NEAR(frontier["points"].back()["bpb"], frontier["fixed"][3]["bpb"], rounding() / 10) << rule << scope;
    EXPECT_LT(frontier["points"][0]["flops_per_byte"], frontier["points"].back()["flops_per_byte"]) << rule << scope;
    if (rule == std::string("settled")) continue;
    const int floor = rule == std::string("margin") ? 1 : 2;
    EXPECT_NEAR(frontier["points"][0]["bpb"], frontier["fixed"][floor - 1]["bpb"], rounding() / 10) << rule << scope;
  }
}

TEST_P(Inference, ALaterByteChangesNoEarlierDecision) {
  const auto exiting = engine([](WorkloadSpec& spec) {
    spec.score_depth = 4;
    spec.token_rule = ops::ExitRule::margin;
  });
  const auto decisions = [&](const std::string& text) {
    const auto values = exiting->run(exiting->workload().exiting(), 0.9F, row_of(text)).values;
    return std::vector(values.end() - kLength, values.end());
  };
  const std::string text = sample_text(kLength + 1, 5);
  const auto original = decisions(text);
  ASSERT_LT(std::ranges::min(original), std::ranges::max(original));
  for (int changed = 1; changed <= kLength; ++changed) {
    std::string other = text;
    other[changed] ^= 0x21;
    EXPECT_GE(std::ranges::mismatch(original, decisions(other)).in1 - original.begin(), changed);
  }
}

TEST_P(Inference, DecodingGivesTheLogitsOfTheFullPass) {
  constexpr int kPositions = 10 * DecodingSpec::kRun;
  const std::string text = sample_text(kPositions + 1, 6);
  for (const int depth : {1, 4}) {
    const auto full = engine([&](WorkloadSpec& spec) {
      spec.seq_len = kPositions;
      spec.depths = {depth};
      spec.keep_logits = true;
    });
    full->run(full->workload().step(depth), 0, row_of(text));
    const std::vector<float> expected = full->executor().read(full->workload().step(depth).logits);
    for (int trial = 0; trial < 4; ++trial) {
      const int run = trial % 2 == 0 ? 1 : DecodingSpec::kRun, rows = trial < 2 ? 1 : looped_family().few_rows + 1;
      const auto decoder = engine([&](WorkloadSpec& spec) {
        spec.batch = rows;
        spec.decoding = {kPositions, {depth}, true};
      });
      const Workload& w = decoder->workload();
      decoder->executor().write(w.decoding_state().tokens, std::vector(rows, static_cast<float>(text[0] & 0xFF)));
      std::vector<float> found, wanted;
      for (int position = 0; position < kPositions; position += run) {
        decoder->run(run == 1 ? w.decoding_with_exits() : w.decoding(depth), 0, [&](std::span<int> ids) {
          for (int i = 0; i < run * rows; ++i)
            std::ranges::copy(std::array{depth, text[position + i / rows + 1] & 0xFF}, &ids[2 * i]);
        });
        std::ranges::copy(decoder->executor().read(w.decoding_state().logits.row_range(rows - 1, 1)),
                          std::back_inserter(found));
        std::copy_n(&expected[(position + run - 1) * 256], 256, std::back_inserter(wanted));
      }
      EXPECT_LT(relative_error(found, wanted), rounding())
          << "depth " << depth << ", " << rows << " x " << run << " at a time";
    }
  }
}

TEST_P(Inference, DecodingStopsTokensWhereScoringDoes) {
  const auto scorer = engine([](WorkloadSpec& spec) {
    spec.score_depth = 4;
    spec.token_rule = ops::ExitRule::margin;
  });
  const auto decoder = engine([](WorkloadSpec& spec) {
    spec.decoding = {kLength, {}, true};
    spec.token_rule = ops::ExitRule::margin;
  });
  const std::string text = sample_text(kLength + 1, 5);
  const auto expected = scorer->run(scorer->workload().exiting(), 0.9F, row_of(text)).values;
  const FindingRows at{4};
  decoder->executor().write(decoder->workload().decoding_state().tokens,
                            std::array{static_cast<float>(text[0] & 0xFF)});
  int same_depth = 0;
  for (int t = 0; t < kLength; ++t) {
    const auto found =
        decoder->run(decoder->workload().decoding_with_exits(), 0.9F, row_of(std::string{'\4', text[t + 1]})).values;
    if (found[at.exit_depth()] != expected[at.exit_depth() * kLength + t]) break;  // bf16 may tip a close call
    ++same_depth;
    const int loss = at.fact(static_cast<int>(found[at.exit_depth()]), ops::kLoss);
    EXPECT_NEAR(found[loss], expected[loss * kLength + t], 5 * rounding()) << t;
  }
  EXPECT_GE(same_depth, device().backend == Backend::cpu ? kLength : kLength / 2);
}

TEST_P(Inference, PromptsDoNotDisturbEachOtherAndExitsPickTheirDepths) {
  const std::vector<std::string> prompts{"the lo", "r", "again.\nits them"};
  const Generation together = generated(prompts, {});
  for (std::size_t i = 0; i < prompts.size(); ++i) EXPECT_EQ(generated({prompts[i]}, {}).texts[0], together.texts[i]);
  for (const char* scope : {"row", "token"})
    EXPECT_EQ(generated(prompts, {}, ExitPolicy("margin", scope, INFINITY)).texts, together.texts);
  const Generation shallow = generated(prompts, {}, ExitPolicy("margin", "token", 0));
  EXPECT_EQ(shallow.texts, generated(prompts, 1).texts);
  EXPECT_THAT(shallow.mean_depths, ElementsAre(1, 1, 1));
  // The prompt, and so the first byte, is at full depth.
  EXPECT_THAT(generated(prompts, {}, ExitPolicy("decider", "row", 1)).mean_depths,
              ::testing::Each(::testing::DoubleEq((4 + 29 * 2) / 30.0)));
}

INSTANTIATE_TEST_SUITE_P(, Inference, ::testing::Values(kCpu, kGraph, kStream), EachWay::name);

TEST(Verdict, NeedsBothWindowsBeyondTheNoise) {
  const auto verdict = [](double first, double second, double error) {
    return std::string(verdict_on({first, error}, {second, error}));
  };
  EXPECT_EQ(verdict(0.011, 0.02, 0.005), "pays");
  EXPECT_EQ(verdict(0.009, 0.02, 0.005), "inconclusive");
  EXPECT_EQ(verdict(-0.003, -0.003, 0), "overthinks");
  EXPECT_EQ(verdict(0.0019, -0.0019, 0), "flat");
  EXPECT_EQ(verdict(0.5, 0.5, NAN), "inconclusive");
}

TEST(ExitRules, FollowTheirDefinitions) {
  const auto stops = [](ops::ExitRule rule, float threshold, int k) {
    return ops::exits(rule, threshold, k, 5, [](int j, ops::Fact which) {
      return std::array<float, ops::kFacts>{NAN, 0.5F, 3, 8.0F / static_cast<float>(1 << j), 0, 0}[which];
    });
  };
  EXPECT_TRUE(stops(ops::ExitRule::margin, 1, 3) && !stops(ops::ExitRule::margin, 1, 2));
  EXPECT_TRUE(stops(ops::ExitRule::settled, 1.9F, 3) && !stops(ops::ExitRule::settled, 2.1F, 3) &&
              !stops(ops::ExitRule::settled, 0, 2));
  EXPECT_TRUE(stops(ops::ExitRule::decider, 0.6F, 2) && !stops(ops::ExitRule::decider, 0.4F, 2) &&
              !stops(ops::ExitRule::decider, 1, 1));
}

TEST(Sampling, DrawsFromTheNarrowedDistribution) {
  constexpr int kDraws = 6000;
  Program program("sample", Backend::cpu);
  const auto kept = [](DType dtype, int rows, int cols) {
    return make_tensor("kept", dtype, rows, cols, Residence::persistent);
  };
  const ops::Sample op{{0.5F, 200, 0.85F, 1},       kept(DType::f32, kDraws, 256), kept(DType::i32, 1, kDraws),
                       kept(DType::i32, 1, kDraws), kept(DType::i32, 1, kDraws),   kept(DType::f32, 1, kDraws)};
  program.add("sample", op);
  const MemoryPlan plan = plan_memory(std::array<const Program*, 1>{&program});
  const auto executor = Executor::create(choose_device("cpu"), plan);
  std::vector<float> logits(op.logits.size(), -50);
  for (std::size_t i = 0; i < logits.size(); i += 256)
    std::ranges::transform(std::array{0.1F, 0.6F, 0.3F}, &logits[i], [](float p) { return std::log(p) / 2; });
  executor->write(op.logits, logits);
  executor->write(op.given, std::vector<float>(kDraws, -1));
  executor->start(program);
  const auto picked = executor->read(op.picked);
  EXPECT_NEAR(std::ranges::count(picked, 1.0F), kDraws * 2.0 / 3, 150);
  EXPECT_EQ(std::ranges::count(picked, 1.0F) + std::ranges::count(picked, 2.0F), kDraws);
}

}  // namespace
}  // namespace rondo::test
