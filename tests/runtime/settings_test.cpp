#include "runtime/schedule.hpp"
#include "runtime/settings_text.hpp"
#include "tests/support/support.hpp"

namespace rondo::test {
namespace {

Settings with(const Json& layer) { return make_settings({layer}); }

TEST(Settings, LaterLayersWinAndAPresetYieldsToItsOwnLayer) {
  const Settings s =
      make_settings({Json{{"batch", 3}, {"seed", 5}}, Json{{"d_model", 64}, {"preset", "nano"}}, Json{{"lr", 0.5}}});
  EXPECT_THAT((std::array<double, 5>{1.0 * s.batch, static_cast<double>(s.seed), 1.0 * s.model.d_model,
                                     1.0 * s.model.d_ffn, s.lr}),
              ElementsAre(8, 5, 64, 512, 0.5));
  EXPECT_EQ(with({{"preset", "small"}}).to_json(), make_settings({}).to_json());
}

TEST(Settings, DepthsFollowMaxDepth) {
  EXPECT_THAT(with({{"max_depth", 6}}).depths, ElementsAre(6));
  EXPECT_THAT(make_settings({Json{{"depths", "all"}}, Json{{"max_depth", 3}}}).depths, ElementsAre(1, 2, 3));
  EXPECT_THAT(make_settings({Json{{"depths", "all"}}, Json{{"depths", {4, 2, 2}}}}).depths, ElementsAre(2, 4));
}

TEST(Settings, MistakesAreNamed) {
  EXPECT_THAT([] { with({{"d_modle", 8}}); }, Refuses("d_modle", "\"d_model\""));
  EXPECT_THAT([] { with({{"d_model", 100}}); }, Refuses("d_model is 100", "multiple of 8"));
  EXPECT_THAT([] { with({{"batch", 2.5}}); }, Refuses("batch is 2.5"));
  EXPECT_THAT([] { with({{"batch", true}}); }, Refuses("batch is true"));
  EXPECT_THAT([] { with({{"preset", "tiny"}}); }, Refuses("tiny", "nano, small, base"));
  EXPECT_THAT([] { with({{"depths", {1, 5}}}); }, Refuses("depth 5", "max_depth is 4"));
  EXPECT_THAT([] { with({{"kv_heads", 3}}); }, Refuses("kv_heads is 3", "attn_heads"));
  EXPECT_THAT([] { with({{"data", "\xFF.txt"}}); }, Refuses("data is", "UTF-8"));
  EXPECT_THAT([] { with({{"batch", 30000}, {"seq_len", 60000}, {"accumulate", 64}}); }, Refuses("a step is too large"));
}

TEST(Settings, NoKeyIsSilentlyIgnored) {
  EXPECT_THAT([] { with({{"experts", 16}}); }, Refuses("experts", "does not apply to looped"));
  EXPECT_THAT([] { with({{"preset", "moe-loop"}, {"latent_group", 3}}); }, Refuses("latent_group", "moe-loop"));
  EXPECT_THAT([] { with({{"preset", "moe-base"}, {"decider", true}}); }, Refuses("decider", "moe-base"));
  EXPECT_THAT([] { with({{"preset", "moe-base"}, {"depths", "all"}}); }, Refuses("no depths"));
  EXPECT_THAT([] { with({{"preset", "moe-loop"}, {"visit_scales", {1, 2, 3}}}); }, Refuses("3 values", "2 visits"));
  EXPECT_THAT([] { with({{"head_dim", 86}}); }, Refuses("head_dim is 86", "looped"));
  EXPECT_THAT(with({{"preset", "moe-base"}, {"depths", 4}}).depths, ElementsAre(1));
}

TEST(Settings, SharingFollowsTheArchitectureUnlessItIsSet) {
  EXPECT_TRUE(with({{"preset", "moe-loop"}}).model.share_attention);
  EXPECT_FALSE(
      make_settings({with({{"preset", "moe-base"}}).to_json(), Json{{"arch", "latent-loop"}}}).model.share_attention);
  EXPECT_TRUE(with({{"preset", "latent-loop"}, {"share_attention", true}}).model.share_attention);
}

TEST(Settings, TheHashOfAWorkloadStaysThatOfItsHistory) {
  EXPECT_EQ(with({{"preset", "small"}}).work_hash(), "h53e800de");
}

TEST(Settings, ValuesAreReadAsPeopleTypeThem) {
  for (const char* text : {"1,2,4", "[1, 2, 4]", "1, 2, 4,"}) EXPECT_EQ(parse_value("depths", text), Json({1, 2, 4}));
  for (const char* text : {"0.5", ".5", "5e-1", "5E-1"}) EXPECT_EQ(parse_value("lr", text), 0.5);
  for (const char* text : {"1000", "1_000", "1e3", "01000"})
    EXPECT_EQ(with({{"steps", parse_value("steps", text)}}).steps, 1000);
  for (const char* text : {"adamw", "\"adamw\"", "'adamw'"}) EXPECT_EQ(parse_value("optimizer", text), "adamw");
  for (const char* text : {"nan", "inf", "1,000", "", "1\nseed = 2"}) {
    EXPECT_THAT([&] { with({{"lr", parse_value("lr", text)}}); }, Refuses("lr is"));
  }
}

TEST(Settings, ATomlFileReadsTheSameHoweverAnEditorSavedIt) {
  const Scratch scratch;
  for (const char* text : {"lr = 1e-3\nbatch = 4\n", "\xEF\xBB\xBFlr = 1e-3\r\n\r\n# rows\r\nbatch=4"}) {
    const Settings s = with(read_toml(scratch.write("a.toml", text)));
    EXPECT_EQ(std::pair(s.lr, s.batch), std::pair(1e-3, 4));
  }
  EXPECT_THAT([&] { read_toml(scratch.write("a.toml", "lr = 1\nbatch =")); }, Refuses("a.toml, line 2"));
  EXPECT_THAT([&] { read_toml(scratch.write("a.toml", "[model]\nd_model = 8")); }, Refuses("[model]", "flat"));
  EXPECT_THAT([&] { read_toml(scratch.write("a.toml", "bach = 4")); }, Refuses("a.toml", "\"batch\""));
}

TEST(Settings, TomlKeepsEveryValueExactly) {
  const Scratch scratch;
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    const Random random(seed);
    std::string name = "/\xE2\x99\xAA";
    for (int i = 0; i < 12; ++i) name += static_cast<char>(1 + random.below(i, 127));
    const Settings s = with({{"lr", std::exp(-20.0 * std::abs(random.normal(0)))},
                             {"seed", random.below(1, Index{1} << 52)},
                             {"data", name}});
    EXPECT_EQ(with(read_toml(scratch.write("a.toml", to_toml_file(s.to_json())))).to_json(), s.to_json());
  }
}

TEST(Settings, TheWorkHashIgnoresWhatLeavesAStepAlone) {
  const std::string plain = make_settings({}).work_hash();
  EXPECT_EQ(with({{"seed", 9}, {"steps", 5}, {"lr", 1}, {"log_every", 1}}).work_hash(), plain);
  for (const Json& change :
       {Json{{"d_ffn", 8}}, Json{{"optimizer", "adamw"}}, Json{{"accumulate", 2}}, Json{{"kernels", "portable"}}}) {
    EXPECT_NE(with(change).work_hash(), plain) << change;
  }
}

TEST(Schedule, WarmsUpStaysFlatAndFallsToATenth) {
  const Settings s = with({{"steps", 2000}, {"lr", 1}});
  EXPECT_DOUBLE_EQ(rate_at(s, 1), 1 / 200.0);
  EXPECT_DOUBLE_EQ(rate_at(s, 200), 1);
  EXPECT_DOUBLE_EQ(rate_at(s, 1600), 1);
  EXPECT_DOUBLE_EQ(rate_at(s, 1700), 0.55);
  EXPECT_NEAR(rate_at(s, 2000), 0.1, 1e-15);
  for (Index steps = 1; steps < 1'000'000'000; steps += 1 + steps / 50)
    ASSERT_EQ(last_flat_step(with({{"steps", steps}})), steps * 4 / 5);
}

TEST(Schedule, DepthsAreDrawnEvenly) {
  const Settings s = with({{"depths", {1, 3, 4}}});
  std::map<int, int> counts;
  for (Index step = 1; step <= 9000; ++step) ++counts[depth_at(s, step)];
  for (const int depth : s.depths) EXPECT_NEAR(counts[depth], 3000, 180);
}

}  // namespace
}  // namespace rondo::test
