// The commands that compare architectures.
#include "runtime/scaling_law.hpp"
#include "runtime/settings_text.hpp"
#include "tests/tools/cli.hpp"

namespace rondo::test {
namespace {

TEST_F(Cli, AMatchedConfigurationTrainsAndScores) {
  scratch.write("a.jsonl",
                "{\"context\": \"the \", \"continuation\": \"loop\"}\n{\"context\": [116, 104, 101, 32], "
                "\"continuation\": [108, 111, 111, 112]}\n");
  scratch.write("b.jsonl", "\xEF\xBB\xBF{\"context\": \"the \", \"continuation\": \"loop\", \"id\": 1}\r\n \r\n");
  const Ran ran = shell(R"(set -e
    rondo match --config moe.toml --steps 9 --arch latent-loop --out matched.toml --json
    rondo train --config matched.toml --data text --out run >/dev/null
    rondo generate run --prompt a --length 3 --set active_experts=1 >/dev/null
    rondo score run a.jsonl --json
    rondo score run b.jsonl --json)");
  ASSERT_EQ(ran.status, 0) << ran.err;
  const auto records = ran.records();
  const Json config = read_toml(scratch / "run/config.toml");
  for (const char* key : {"arch", "d_model", "head_dim", "experts", "d_expert", "steps"})
    EXPECT_EQ(config[key], records[0][key]);
  EXPECT_NEAR(records[1]["log_likelihood"], records[2]["log_likelihood"], 1e-4);
  EXPECT_NEAR(records[1]["log_likelihood"], records[3]["log_likelihood"], 0.05);

  for (const auto& [line, cause] : {std::pair{R"({"context": "a"})", "line 2: it has no continuation"},
                                    {R"({"context": "", "continuation": "a"})", "context is empty"},
                                    {R"({"context": [256], "continuation": "a"})", "ids from 0 to 255"},
                                    {"context,continuation", "not a JSON object"}}) {
    scratch.write("bad.jsonl", std::string("\n") + line);
    const Ran refused = shell("rondo score run bad.jsonl");
    EXPECT_EQ(refused.status, 2);
    EXPECT_THAT(refused.err, HasSubstr(cause));
  }
  for (const auto& [command, cause] : {std::pair{"export run --out qwen", "only moe-base"},
                                       {"eval run --exit margin", "for the looped model"},
                                       {"eval run --eval-depths 1,2", "no depths"},
                                       {"generate run --prompt a --depth 2", "no depth"},
                                       {"match --preset small", "only MoEs"},
                                       {"match --arch moe-loop --out text", "would overwrite"},
                                       {"fit run", "three distinct"},
                                       {"fit text", "not a run folder"}}) {
    const Ran refused = shell(std::string("rondo ") + command);
    EXPECT_EQ(refused.status, 2) << command;
    EXPECT_THAT(refused.err, HasSubstr(cause));
  }
}

TEST_F(Cli, TheLatentLoopProtocolComparesThreeMatchedArms) {
  const Ran ran = shell(
      "rondo ab --protocol latent-loop --config moe.toml --steps 8 --seeds 2 --data text --out ab --json && rondo "
      "report ab --out ab.html");
  ASSERT_EQ(ran.status, 0) << ran.err;
  const Json arms = ran.records()[0]["arms"];
  ASSERT_EQ(arms.size(), 3);
  EXPECT_EQ(arms[0]["deviation_pct"]["flops"], 0);
  for (const Json& arm : arms) {
    EXPECT_EQ(read_toml(scratch / ("ab/" + arm["arm"].get<std::string>() + "/seed-2/config.toml"))["head_dim"],
              arm["settings"]["head_dim"]);
    EXPECT_GT(arm["train_s"], 0);
  }
  EXPECT_EQ(arms[1]["settings"]["head_dim"], 8);
  EXPECT_THAT(read_file(scratch / "ab.html"), HasSubstr("training_flops"));
}

TEST_F(Cli, FitFindsTheComputeThatAnArchitectureSaves) {
  constexpr ScalingLaw kLaw{.e = 1, .a = 150, .alpha = 0.31, .k = 400, .beta = 0.28};
  for (const char* arch : {"latent-loop", "moe-base"}) {
    for (const char* preset : {"moe-base-nano", "moe-base-mini", "moe-base"}) {
      for (const int steps : {1000, 4000, 16000}) {
        const Settings s = make_settings({Json{{"preset", preset}, {"arch", arch}, {"steps", steps}}});
        const double tokens = s.rows_per_step() * s.seq_len, worth = s.model.arch == "moe-base" ? 1 : 1.25;
        Json depth{{"depth", 1},
                   {"trained", true},
                   {"extrapolated", false},
                   {"bpb", kLaw.loss(flops_per_step(s) / 3 / tokens, tokens * steps * worth)}};
        for (const char* key : {"bpb_alone", "gain", "paired_se", "oracle_rate", "oracle_rate_rows", "eas",
                                "displacement", "move_ratio", "move_cosine"})
          depth[key] = nullptr;
        const std::string run = fmt::format("runs/{}-{}-{}/", arch, preset, steps);
        std::filesystem::create_directories(scratch / run);
        scratch.write(run + "config.toml", to_toml_file(s.to_json()));
        scratch.write(
            run + "metrics.jsonl",
            Json{{"type", "eval"}, {"step", steps}, {"bytes", 9}, {"window", "a"}, {"depths", {depth}}}.dump() + "\n");
      }
    }
  }
  const Ran ran = shell(
      "rondo fit runs/* --json && rondo fit runs/* >table && rondo report runs/* --out fit.html && cp fit.html "
      "/tmp/fit.html");
  ASSERT_EQ(ran.status, 0) << ran.err;
  const Json fit = ran.records()[0];
  EXPECT_EQ(fit["reference"], "moe-base");
  for (const Json& saving : fit["architectures"][1]["savings"]) EXPECT_NEAR(saving["saved_pct"]["value"], 20, 0.5);
  EXPECT_EQ(fit["architectures"][0]["frontier"].back()["extrapolated"], true);
  EXPECT_THAT(read_file(scratch / "table"), HasSubstr("Compute saved against moe-base"));
  EXPECT_THAT(read_file(scratch / "fit.html"),
              AllOf(HasSubstr("Compute-optimal frontiers"), HasSubstr("latent-loop, extrapolated")));
  const std::string log = "runs/moe-base-moe-base-1000/metrics.jsonl";
  EXPECT_THAT(shell("sed -i 's/\"a\"/\"b\"/' " + log + "; rondo fit runs/*").err, HasSubstr("different windows"));
  EXPECT_THAT(shell("sed -i s/1000/900/ " + log + "; rondo fit runs/*").err, HasSubstr("not finished"));
}

}  // namespace
}  // namespace rondo::test
