// What is done with runs of any architecture: branching, generating, scoring, and training on tokens.
#include <fmt/format.h>

#include <numeric>

#include "runtime/generation.hpp"
#include "runtime/likelihood.hpp"
#include "runtime/trainer.hpp"
#include "tests/support/support.hpp"

namespace rondo::test {
namespace {

void ignore(const std::string& /*message*/) {}

std::vector<int> ids_of(const std::string& text) {
  std::vector<int> ids;
  for (const unsigned char byte : text) ids.push_back(byte);
  return ids;
}

class Runs : public EachWay {
 protected:
  TrainResult start(const std::string& name, const Json& model, const Json& changes = Json::object()) {
    const Json run{{"data", data}, {"eval", held_out}, {"steps", 30}, {"lr", 0.01}, {"log_every", 4}};
    return train({scratch / name, {model, run, changes}, {device()}}, quiet);
  }

  static Json moe(const char* arch) {
    Json model = tiny_moe();
    model["arch"] = arch;
    return model;
  }

  [[nodiscard]] std::vector<Likelihood> scored(const std::string& name, const std::vector<Example>& examples,
                                               const Json& changes = Json::object()) const {
    return score_examples(SavedModel(scratch / name, {changes}, ignore), examples, device());
  }

  [[nodiscard]] Generation greedy(const std::string& name, std::vector<std::string> prompts, int length) const {
    return generate({.model = scratch / name,
                     .prompts = std::move(prompts),
                     .length = length,
                     .sampling = {.temperature = 0},
                     .device = device()},
                    ignore);
  }

  [[nodiscard]] std::string tensors_of(const std::string& name) const {
    const std::string file = read_file(scratch / (name + "/latest.safetensors"));
    std::string all;
    for (const auto& [key, tensor] : parse_safetensors(bytes_of(file)).tensors) all += hash_of(tensor.bytes);
    return all;
  }

  Scratch scratch;
  TrainObserver quiet;
  std::string data = scratch.write("data.txt", sample_text(3000, 1));
  std::string held_out = scratch.write("held-out.txt", sample_text(500, 2));
};

TEST_P(Runs, ABranchEndsWithTheBitsOfItsBudgetTrainedDirectly) {
  for (const Json& model : {moe("latent-loop"), tiny_model()}) {
    const std::string name = model["preset"];
    start(name + "-main", model, {{"steps", 60}, {"keep_steps", {13, 16, 17, 50}}});
    start(name + "-direct", model, {{"steps", 20}, {"warmup_steps", 6}});
    const auto branch = [&](int step, const Json& changes, std::optional<Index> stop_after = {}) {
      return train({.out = scratch / fmt::format("{}-{}", name, step),
                    .layers = {changes},
                    .options = {device()},
                    .stop_after = stop_after,
                    .branch_from = scratch / fmt::format("{}-main/step-{}.safetensors", name, step)},
                   quiet);
    };
    for (const int step : {13, 16}) {
      branch(step, {{"steps", 20}}, 18);
      EXPECT_TRUE(branch(step, {{"steps", 20}}).finished);
      EXPECT_EQ(tensors_of(fmt::format("{}-{}", name, step)), tensors_of(name + "-direct"));
    }
    EXPECT_THAT([&] { branch(17, {{"steps", 20}}); }, Refuses("past the branch point", "after step 16"));
    EXPECT_THAT([&] { branch(50, {{"steps", 100}}); }, Refuses("past the branch point", "after step 48"));
    EXPECT_THAT([&] { branch(17, {{"steps", 40}, {"lr", 1}}); }, Refuses("lr is", "mainline"));
    EXPECT_FALSE(std::filesystem::exists(scratch / (name + "-17")));
  }
}

TEST_P(Runs, APausedMoeGoesOnToTheSameFiles) {
  const Json model = moe("latent-loop");
  const Json more{{"learn_visit_scales", true}, {"optimizer", "muon"}};
  start("whole", model, more);
  train({.out = scratch / "paused",
         .layers = {Checkpoint(scratch / "whole/latest.safetensors").settings().to_json()},
         .options = {device()},
         .stop_after = 9},
        quiet);
  train({scratch / "paused", {}, {device()}}, quiet);
  for (const std::string file : {"/metrics.jsonl", "/latest.safetensors"})
    EXPECT_TRUE(read_file(scratch / ("whole" + file)) == read_file(scratch / ("paused" + file))) << file;
  const std::string log = read_file(scratch / "whole/metrics.jsonl");
  const Json record = Json::parse(log.substr(0, log.find('\n')));
  EXPECT_EQ(record["expert_load"].size(), 6);
  for (const std::vector<double> load : record["expert_load"])
    EXPECT_NEAR(std::reduce(load.begin(), load.end()), 2, 1e-4);
  for (const char* name : {"visit_scales", "decoder_weights"}) {
    EXPECT_NEAR(record[name][1], 1, 0.1);
    EXPECT_NE(record[name][1], 1);
  }
}

TEST_P(Runs, WhatIsGeneratedGreedilyScoresAsGreedy) {
  for (const Json& model : {moe("moe-base"), moe("moe-loop"), moe("latent-loop"), tiny_model()}) {
    const std::string name = model.value("arch", "looped");
    start(name, model);
    const Generation text = greedy(name, {"t", "th", "the", "the loop"}, 7);
    std::vector<Example> examples;
    for (std::size_t i = 0; i < text.ids.size(); ++i) examples.push_back({text.prompts[i], text.ids[i]});
    examples.push_back(examples[0]);
    examples.back().continuation.back() = '~';
    const auto found = scored(name, examples);
    // bf16 may tip a close call.
    EXPECT_GE(std::ranges::count_if(found, &Likelihood::greedy), device().backend == Backend::cpu ? 4 : 3) << name;
    EXPECT_FALSE(found.back().greedy);
    EXPECT_LT(found.back().log_likelihood, found[0].log_likelihood);
  }
}

TEST_P(Runs, ScoresAddUpAndAgreeWithEval) {
  start("run", moe("latent-loop"), {{"active_experts", 5}});
  const double rounding = device().backend == Backend::cpu ? 1e-4 : 0.1;
  const std::string text = read_file(held_out);
  const auto part = [&](int begin, int split, int end) {
    return Example{ids_of(text.substr(begin, split - begin)), ids_of(text.substr(split, end - split))};
  };
  const auto found = scored("run", {part(0, 1, 20), part(0, 1, 8), part(0, 8, 20), part(0, 5, 5), part(0, 90, 95),
                                    part(75, 90, 95), part(0, 3, 100)});
  const double bpb =
      evaluate({scratch / "run", {Json{{"eval_bytes", 19}}}, {}, {}, device()}, ignore)["depths"][0]["bpb"];
  EXPECT_NEAR(found[0].log_likelihood, -19 * bpb * std::numbers::ln2, rounding);
  EXPECT_NEAR(found[0].log_likelihood, found[1].log_likelihood + found[2].log_likelihood, rounding);
  EXPECT_TRUE(found[3].log_likelihood == 0 && found[3].greedy && found[3].tokens == 0);
  EXPECT_NEAR(found[4].log_likelihood, found[5].log_likelihood, rounding);
  EXPECT_TRUE(found[4].truncated && !found[5].truncated && found[6].truncated);
  EXPECT_EQ(found[6].tokens, 97);
}

TEST_P(Runs, ShortExamplesScoreTheSameBesideALongOne) {
  start("run", moe("latent-loop"), {{"active_experts", 5}});
  const double rounding = device().backend == Backend::cpu ? 1e-4 : 0.1;
  const std::vector<Example> few{{{7}, {8}}, {{1}, ids_of(sample_text(50))}, {{9}, {3, 4}}};
  std::vector<Example> many = few;
  many.resize(1000, few[0]);  // enough for a group of their own
  const auto alone = scored("run", few), together = scored("run", many);
  for (std::size_t i = 0; i < many.size(); ++i) {
    ASSERT_NEAR(together[i].log_likelihood, alone[i < 3 ? i : 0].log_likelihood, rounding);
    ASSERT_EQ(together[i].tokens, std::ssize(many[i].continuation));
  }
}

TEST_P(Runs, EveryTokenFormatGivesTheSameRun) {
  std::vector<int> ids = ids_of(sample_text(3000, 1));
  for (int& id : ids) id += 400;
  const auto run = [&](const char* name, const std::string& content, const char* format) {
    start(name, moe("moe-base"),
          {{"data", scratch.write(std::string(name) + ".bin", content)},
           {"vocab", 601},
           {"token_format", format},
           {"eval", scratch.write("held-out.bin", shard<std::uint16_t>({&ids[9], 99}))}});
    return tensors_of(name);
  };
  const std::string expected = run("narrow", shard<std::uint16_t>(ids), "auto");
  EXPECT_EQ(run("wide", shard<int>(ids), "auto"), expected);
  EXPECT_EQ(run("uint16", shard<std::uint16_t>(ids).substr(1024), "uint16"), expected);
  EXPECT_EQ(run("int32", shard<int>(ids).substr(1024), "int32"), expected);

  const Json scores = evaluate({.model = scratch / "narrow", .device = device()}, ignore);
  EXPECT_EQ(scores["unit"], "nats per token");
  EXPECT_LT(scores["depths"][0]["bpb"], std::log(601));
  EXPECT_THAT([&] { evaluate({.model = scratch / "narrow", .data = {data}, .device = device()}, ignore); },
              Refuses("trained on tokens"));
  const Generation text = greedy("narrow", {"516, 504 501"}, 5);
  EXPECT_THAT(text.prompts[0], ElementsAre(516, 504, 501));
  EXPECT_THAT(text.ids[0], ::testing::Each(::testing::Ge(400)));
  for (const char* prompt : {"the", "601", "-1", "1.5"})
    EXPECT_THAT([&] { std::ignore = greedy("narrow", {prompt}, 5); }, Refuses("ids from 0 to 600"));
}

INSTANTIATE_TEST_SUITE_P(, Runs, ::testing::Values(kCpu, kGraph), EachWay::name);

}  // namespace
}  // namespace rondo::test
