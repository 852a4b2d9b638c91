#include "tests/tools/cli.hpp"

#include <regex>

namespace rondo::test {
namespace {

TEST_F(Cli, BadInputGetsOneLineAndLeavesNothingBehind) {
  scratch.write("empty", "");
  scratch.write("short", "too short");
  const std::string train = "train --out run --config tiny.toml ";
  for (const auto& [arguments, cause] : std::vector<std::pair<std::string, std::string>>{
           {train + "--data text --set learning_rate=1", "unknown setting \"learning_rate\""},
           {train + "--data text --set lr", "key=value"},
           {train + "--data text --config absent.toml", "absent.toml"},
           {train + "--data absent", "absent: No such file"},
           {train + "--data $'two\\nlines'", "two?lines"},
           {train + "--data text empty", "empty is empty"},
           {train + "--data text --eval absent", "absent: No such file"},
           {train + "--data short", "shorter than one row"},
           {train + "--data text --depths 2,5", "depth 5 is out of range"},
           {train + "--data text --depths 0", "depths is [0]"},
           {train + "--data text --depths 2 --rand-depth", "--rand-depth"},
           {train + "--data text --stop-after 0", "--stop-after"},
           {train + "--data text --profile-steps 5:2", "A:B"},
           {train + "--data text --history text", "not a history file"},
           {train + "--data text --device cuda:99", "cuda:99"},
           {train + "--data text --set max_depth=16 --set d_ffn=32768 --set d_model=4096 --batch 1900 --device cpu "
                    "--set kda_heads=256 --set attn_heads=256",
            "too large"},
           {train + "--data text --preset base --batch 8000 --seq-len 512 --set d_ffn=8192", "too large"},
           {train, "--data"},
           {"train --data text", "--out"},
           {"eval text", "not a whole rondo checkpoint"},
           {"eval run --eval-depths 17", "depth 17 is out of range"},
           {"dump-step --config tiny.toml --data text --depth 5 --out run", "depth 5 is out of range"},
           {"dump-step --config tiny.toml --data text --out text", "into the data"},
           {"history", "history.tsv"},
           {"selftest --device cpu", "needs a GPU"},
           {"trian", "trian"},
       }) {
    const Ran ran = shell("rondo " + arguments);
    EXPECT_EQ(ran.status, 2) << arguments;
    EXPECT_THAT(ran.err, HasSubstr(cause)) << arguments;
    EXPECT_EQ(std::ranges::count(ran.err, '\n'), 1) << ran.err;
    EXPECT_FALSE(std::filesystem::exists(scratch / "run")) << arguments;
  }
}

TEST_F(Cli, TrainsResumesAndScores) {
  const Ran first = shell(
      "rondo train --config tiny.toml --data text --out run --rand-depth --steps 20 --log-every 5 --timers "
      "--stop-after 12");
  ASSERT_EQ(first.status, 0) << first.err;
  EXPECT_THAT(first.err,
              AllOf(HasSubstr("device: "), HasSubstr("epochs"), HasSubstr("step 10/20  loss"), HasSubstr("left"),
                    HasSubstr("cold"), HasSubstr("of steps"), HasSubstr("paused at step 12")));
  const auto records = shell("mkdir elsewhere && cd elsewhere && rondo train --out ../run --json").records();
  ASSERT_EQ(records.size(), 4);
  EXPECT_EQ(records[0]["from_step"], 11);
  const auto scored = shell("rondo eval run --json").records();
  ASSERT_EQ(scored.size(), 1);
  EXPECT_EQ(scored[0]["bytes"], 99);
  EXPECT_EQ(scored[0]["depths"][3]["bpb"], records[2]["depths"][3]["bpb"]);
  EXPECT_EQ(shell("rondo history run/history.tsv --json").records().at(0)["source"], "train");
}

TEST_F(Cli, ASignalSavesAndPauses) {
  const Ran ran = shell(
      "rondo train --config tiny.toml --data text --out run --steps 100000000 --log-every 1 &\n"
      "while kill -0 $! && [ ! -s run/metrics.jsonl ]; do sleep 0.05; done; kill $!; wait $!");
  EXPECT_EQ(ran.status, 1);
  EXPECT_THAT(ran.err, HasSubstr("paused at step"));
  EXPECT_EQ(shell("rondo eval run").status, 0);
}

TEST_F(Cli, FiftyKillsChangeNoBitAndNoLineOfTheLog) {
  // Every other kill waits for a new checkpoint; the rest land during start-up and recovery.
  const Ran ran = shell(R"sh(
    train="rondo train --config tiny.toml --data text --device cpu --rand-depth --steps 1000000
           --log-every 3 --eval-every 7 --ckpt-every 2"
    export OMP_NUM_THREADS=1
    RANDOM=1
    for round in {1..50}; do
      touch began
      $train --out killed &
      while ((round % 2 == 0)) && kill -0 $! && [ ! killed/latest.safetensors -nt began ]; do sleep 0.002; done
      sleep $((RANDOM % 30))e-3
      kill -9 $!
      wait $!
      [ $? = 137 ] || exit 1
    done
    last=$((3 * $(wc -l <killed/metrics.jsonl) + 10))
    $train --out killed --stop-after $last && $train --out straight --stop-after $last)sh");
  ASSERT_EQ(ran.status, 0) << ran.err;
  for (const std::string file : {"metrics.jsonl", "latest.safetensors", "best.safetensors"})
    EXPECT_TRUE(read_file(scratch / ("killed/" + file)) == read_file(scratch / ("straight/" + file))) << file;
}

TEST_F(Cli, BenchPrintsTheRowsThatItAppends) {
  const Ran bench = shell("rondo bench --config tiny.toml --depths 1,3 --steps 4 --note $'a\\tb' --json");
  ASSERT_EQ(bench.records().size(), 2) << bench.err;
  EXPECT_EQ(bench.records()[1]["warm_from_step"], 6);
  EXPECT_EQ(bench.records()[1]["warm_steps"], 3);
  EXPECT_EQ(shell("rondo history --json").out, bench.out);
  EXPECT_THAT(shell("rondo history --check").out, HasSubstr("no earlier comparable"));
  const Ran slower = shell(R"(awk -F'\t' -v OFS='\t' 'NR > 1 { $2 = "later"; $15 *= 2; print }' history.tsv >more
                              cat more >>history.tsv; rondo history --check)");
  EXPECT_EQ(slower.status, 1);
  EXPECT_THAT(slower.out, HasSubstr("SLOWER"));
}

TEST_F(Cli, PlanAndSettingsNeedNoDevice) {
  const auto plan = shell(
                        "rondo settings --preset nano >all.toml; rondo plan --config all.toml --set max_depth=6 --dot "
                        "step.dot --json")
                        .records();
  EXPECT_EQ(plan.at(0)["parameters"], 429'248);
  EXPECT_EQ(plan[0]["depths"][0]["depth"], 6);
  EXPECT_THAT(read_file(scratch / "step.dot"), AllOf(HasSubstr("digraph"), HasSubstr("kda.backward"), HasSubstr("->")));
}

TEST_F(Cli, GeneratesAnyBytesAndSaysWhatIsWrong) {
  ASSERT_EQ(shell("rondo train --config tiny.toml --data text --out run --steps 1 --lr 0 --depths 3").status, 0);
  const std::string generate = "rondo generate run --length 400 ";
  const Ran raw = shell(generate + "--prompt $'\\xff\\n'");
  ASSERT_EQ(raw.out.size(), 400);
  EXPECT_THAT(raw.err, HasSubstr("goes past the 16 bytes"));
  EXPECT_EQ(raw.err.find("goes past"), raw.err.rfind("goes past"));
  EXPECT_NE(shell(generate + "--prompt $'\\xff\\n' --seed 2").out, raw.out);
  // Each escaped byte is swapped for a private character that no sample holds, and back, around a strict parser.
  const std::string line = shell(generate + "--prompt $'\\xff\\n' --json").out;
  EXPECT_THAT(line, HasSubstr(R"("prompt":"\udcff\n")"));
  const std::string text = Json::parse(std::regex_replace(line, std::regex(R"(\\udc(..))"), R"(\uf8ff$1)"))["text"];
  std::string restored;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool escaped = text.compare(i, 3, "\xEF\xA3\xBF") == 0;
    restored += escaped ? static_cast<char>(std::stoi(text.substr(i + 3, 2), nullptr, 16)) : text[i];
    i += escaped ? 4 : 0;
  }
  EXPECT_EQ(restored, raw.out);

  scratch.write("clean", "the\nloop returns\n");
  scratch.write("saved", "\xEF\xBB\xBFthe\r\n\r\nloop returns");
  EXPECT_EQ(shell(generate + "--prompts saved").out, shell(generate + "--prompts clean").out);
  for (const auto& [arguments, cause] : {std::pair{"--prompt ''", "empty"},
                                         {"--prompt a --depth 5", "depth 5 is out of range"},
                                         {"--prompt a --exit margin", "--threshold"},
                                         {"--prompt a --top-p 0", "--top-p"},
                                         {"--prompt a --exit decider --threshold 0.5", "no decider"},
                                         {"--prompt a --exit settled --threshold 1", "depth 3 at the earliest"},
                                         {"--prompt a --length 1000000", "at most"}}) {
    const Ran ran = shell(generate + arguments);
    EXPECT_EQ(ran.status, 2) << arguments;
    EXPECT_THAT(ran.err, HasSubstr(cause));
  }
}

TEST_F(Cli, AnExperimentGoesOnWhereItWasInterrupted) {
  const std::string ab = "rondo ab --config tiny.toml --data text --steps 12 --seeds 2 --eval-bytes 200 --json --out ";
  const Ran straight = shell(ab + "straight");
  ASSERT_EQ(straight.status, 0) << straight.err;
  shell(ab + "stopped & while kill -0 $! && [ ! -d stopped/A1 ]; do sleep 0.01; done; kill -9 $!; wait");
  const Json first = straight.records().at(0)["arms"], second = shell(ab + "stopped").records().at(0)["arms"];
  ASSERT_EQ(first.size(), 7);
  for (std::size_t arm = 0; arm < first.size(); ++arm) EXPECT_EQ(first[arm]["curve"], second[arm]["curve"]);
  EXPECT_THAT(shell(ab + "stopped --lr 0.1").err, HasSubstr("lr is"));
  EXPECT_THAT(shell(ab + "other --eval-bytes 5000").err, HasSubstr("two windows"));

  scratch.write("arms.toml", "[zero]\nlr = 0\n[learning]\nlr = 0.01\ndepths = [1, 4]\n");
  const Json own = shell(ab + "own --arms arms.toml --budget flops --seeds 3").records().at(0);
  EXPECT_EQ(own["arms"][0]["arm"], "zero");
  EXPECT_EQ(own["winner"], "learning");
  EXPECT_GT(Json::parse(shell("rondo settings --config own/learning/seed-1/config.toml --json").out)["steps"], 15);
  scratch.write("arms.toml", "[a]\n[b]\nseq_len = 8\n");
  EXPECT_THAT(shell(ab + "unfair --arms arms.toml").err, HasSubstr("arm b changes seq_len"));
}

TEST_F(Cli, AReportKeepsNamesAndNotesAsText) {
  const Ran ran = shell(
      "rondo train --config tiny.toml --data text --out '<b>run' --steps 4 --eval-bytes 200 --note "
      "'<script>x</script>' &&"
      "rondo eval '<b>run' --exit margin && rondo report '<b>run' --history '<b>run/history.tsv' --out page.html");
  ASSERT_EQ(ran.status, 0) << ran.err;
  const std::string page = read_file(scratch / "page.html");
  EXPECT_THAT(page, AllOf(HasSubstr("&#60;b&#62;run"), HasSubstr("Early-exit frontier"), HasSubstr("Trend"),
                          HasSubstr("&#60;script")));
  EXPECT_THAT(page, AllOf(::testing::Not(HasSubstr("<script")), ::testing::Not(HasSubstr("<b>"))));
  EXPECT_THAT(shell("rondo report . --out page.html").err, HasSubstr("neither a run"));
}

TEST_F(Cli, ProfileNamesEveryOp) {
  const Ran ran = shell("rondo profile --config tiny.toml --depth 2 --trace trace.json --json");
  ASSERT_EQ(ran.status, 0) << ran.err;
  const auto records = ran.records();
  EXPECT_EQ(std::ranges::count_if(
                records, [](const Json& r) { return r.value("op", "") == "kda" && r["calls"] == 2 && r["us"] > 0; }),
            1);
  EXPECT_GE(Json::parse(read_file(scratch / "trace.json"))["traceEvents"].size(), records.size());
}

}  // namespace
}  // namespace rondo::test
