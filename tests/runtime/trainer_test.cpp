#include "runtime/trainer.hpp"

#include "runtime/evaluation.hpp"
#include "tests/support/support.hpp"

namespace rondo::test {
namespace {

namespace fs = std::filesystem;

struct Messages : TrainObserver {
  void message(const std::string& text) override { all += text + "\n"; }
  std::string all;
};

class Training : public EachWay {
 protected:
  /// Starts the run `name` with `changes`.
  TrainResult start(const std::string& name, std::optional<Index> stop_after = {},
                    const Json& changes = Json::object()) {
    const Json run{{"data", data},     {"eval", held_out}, {"steps", 40}, {"log_every", 6},
                   {"eval_every", 10}, {"ckpt_every", 8},  {"lr", 0.02}};
    return train({scratch / name, {tiny_model(), run, changes}, {device(), GetParam().options.launch}, {}, stop_after},
                 messages);
  }

  TrainResult resume(const std::string& name, const Json& changes = Json::object(),
                     std::optional<Index> stop_after = {}) {
    return train({scratch / name, {changes}, {device(), GetParam().options.launch}, {}, stop_after}, messages);
  }

  void expect_same_files(const std::string& a, const std::string& b) const {
    for (const std::string file : {"/metrics.jsonl", "/latest.safetensors", "/best.safetensors", "/config.toml"}) {
      const std::string content = read_file(scratch / (a + file));
      EXPECT_TRUE(!content.empty() && content == read_file(scratch / (b + file))) << file;
    }
  }

  [[nodiscard]] Json evaluated(const std::string& name, const Json& changes,
                               const std::vector<int>& depths = {}) const {
    Json scores = evaluate({.model = scratch / name, .layers = {changes}, .depths = depths, .device = device()},
                           [](const std::string&) {});
    for (const char* varying : {"step", "bytes_per_s"}) scores.erase(varying);
    return scores;
  }

  Scratch scratch;
  Messages messages;
  std::string data = scratch.write("data.txt", sample_text(3000, 1));
  std::string held_out = scratch.write("held-out.txt", sample_text(500, 2));
};

TEST_P(Training, LearnsAndScoresTheSameWindowAtAnyBatchSize) {
  EXPECT_TRUE(start("run").finished);
  const Json scores = evaluated("run", Json::object());
  EXPECT_EQ(scores["bytes"], 200);
  EXPECT_LT(scores["depths"][3]["bpb"], 3);
  for (const int batch : {1, 7, 64})
    EXPECT_NEAR(evaluated("run", {{"batch", batch}})["depths"][3]["bpb"], scores["depths"][3]["bpb"], 2e-3);
  EXPECT_EQ(evaluated("run", {{"eval_bytes", 100'000}})["bytes"], 499);
  const Json deeper = evaluated("run", Json::object(), {2, 6})["depths"];
  ASSERT_EQ(deeper.size(), 2);
  EXPECT_TRUE(deeper[0]["trained"] && deeper[1]["extrapolated"] && !deeper[1]["trained"]);
}

TEST_P(Training, PausingAnywhereChangesNoByteOfTheRun) {
  start("straight", {}, {{"steps", 200}, {"eval_every", 50}, {"ckpt_every", 64}});
  EXPECT_FALSE(start("paused", 1, {{"steps", 200}, {"eval_every", 50}, {"ckpt_every", 64}}).finished);
  for (const Index step : {17, 50, 64, 199}) EXPECT_EQ(resume("paused", Json::object(), step).step, step);
  EXPECT_TRUE(resume("paused").finished);
  expect_same_files("straight", "paused");
}

TEST_P(Training, ACrashOrADamagedCheckpointCostsOnlyTime) {
  start("straight");
  start("crashed", 21);
  fs::resize_file(scratch / "crashed/latest.safetensors", 5000);
  resume("crashed", Json::object(), 17);
  EXPECT_THAT(messages.all, AllOf(HasSubstr("warning"), HasSubstr("previous.safetensors, of step 16")));
  EXPECT_EQ(Checkpoint(scratch / "crashed/previous.safetensors").progress().step, 16);
  resume("crashed");
  expect_same_files("straight", "crashed");
}

TEST_P(Training, AnExtendedRunIsTheLongerRunWithTheSameWarmUp) {
  start("long", {}, {{"steps", 60}, {"warmup_steps", 4}});
  start("extended", 32);
  resume("extended", {{"steps", 60}});
  const auto tensors = [&](const std::string& name) { return read_file(scratch / (name + "/latest.safetensors")); };
  EXPECT_TRUE(tensors("long") == tensors("extended"));
}

TEST_P(Training, OnlyTheSameRunIsResumed) {
  start("run", 33);
  const std::string before = read_file(scratch / "run/config.toml");
  const auto changing = [&](const Json& changes) { return [=, this] { resume("run", changes); }; };
  EXPECT_THAT(changing({{"lr", 0.5}}), Refuses("lr is 0.02", "0.5"));
  EXPECT_THAT(changing({{"depths", 4}}), Refuses("depths is [1,2,3,4]"));
  EXPECT_THAT(changing({{"eval_bytes", 100}}), Refuses("eval_bytes"));
  EXPECT_THAT(changing({{"batch", 3}}), Refuses("batch x accumulate is 2"));
  EXPECT_THAT(changing({{"steps", 39}}), Refuses("cannot fall"));
  EXPECT_THAT(changing({{"steps", 50}}), Refuses("anneal began after step 32"));
  EXPECT_THAT(changing({{"data", scratch.write("other", sample_text(2999, 1) + "!")}}), Refuses("training data"));
  EXPECT_THAT(changing({{"eval", data}}), Refuses("held-out data"));
  EXPECT_EQ(read_file(scratch / "run/config.toml"), before);

  fs::rename(data, scratch / "moved");
  EXPECT_TRUE(resume("run", {{"batch", 1}, {"accumulate", 2}, {"log_every", 1}, {"data", scratch / "moved"}}).finished);
  fs::remove(scratch / "moved");
  EXPECT_TRUE(resume("run").finished);
  EXPECT_THAT(messages.all, HasSubstr("already finished"));
}

TEST_P(Training, InitStartsFromAModelsWeights) {
  start("first", {}, {{"keep_steps", 7}});
  EXPECT_EQ(Checkpoint(scratch / "first/step-7.safetensors").progress().step, 7);
  start("second", {}, {{"init", scratch / "first"}, {"lr", 0}, {"steps", 1}});
  EXPECT_EQ(evaluated("second", Json::object()), evaluated("first", Json::object()));
  EXPECT_THAT([&] { start("third", {}, {{"init", scratch / "first"}, {"d_ffn", 8}}); },
              Refuses("d_ffn is 72 in that model"));
}

INSTANTIATE_TEST_SUITE_P(, Training, ::testing::Values(kCpu, kGraph), EachWay::name);

TEST(RunFolder, SomebodyElsesFilesAreLeftAlone) {
  const Scratch scratch;
  scratch.write("config.toml", "lr = 0.1");
  EXPECT_THAT([&] { return RunFolder(scratch / "").holds_run(); },
              Refuses("something other than a run", "config.toml"));
  EXPECT_THAT([&] { return RunFolder(scratch / "config.toml").holds_run(); }, Refuses("is a file"));
}

TEST(RunFolder, HasOneWriter) {
  const Scratch scratch;
  RunFolder first(scratch / "run"), second(scratch / "run");
  first.lock();
  EXPECT_THAT([&] { second.lock(); }, Refuses("another rondo"));
}

}  // namespace
}  // namespace rondo::test
