// The program left alone with real faults.
#include "runtime/checkpoint.hpp"
#include "tests/tools/cli.hpp"

namespace rondo::test {
namespace {

/// For scripts: `train` is a short run, `long` one that takes seconds, and `await FILE` waits for that to appear.
constexpr std::string_view kCommands = R"(
  export OMP_NUM_THREADS=1
  train="rondo train --config tiny.toml --data text --device cpu --steps 40 --ckpt-every 10"
  long="$train --steps 1500 --ckpt-every 50"
  await() { for i in $(seq 2000); do [ -e $1 ] && return; sleep 0.01; done; exit 9; }
  same() { cmp $1/latest.safetensors $2/latest.safetensors && cmp $1/metrics.jsonl $2/metrics.jsonl; }
)";

class Faults : public Cli {
 protected:
  [[nodiscard]] Ran script(const char* text) const { return shell(std::string(kCommands) + text); }
};

TEST_F(Faults, AFailedWriteIsAnErrorAndLeavesTheCheckpointsWhole) {
  const Ran ran = script(R"(
    $train --out whole; $train --out run --stop-after 20; cp -r run before
    (ulimit -f 100; $train --out run 2>error; echo $?)
    cmp run/latest.safetensors before/latest.safetensors && cmp run/previous.safetensors before/previous.safetensors &&
      ! ls run/*.partial && $train --out run && same run whole)");
  EXPECT_EQ(ran.status, 0) << ran.err;
  EXPECT_THAT(ran.out, HasSubstr("\n1\n"));
  EXPECT_THAT(read_file(scratch / "error"), HasSubstr("cannot write run/latest.safetensors"));
}

TEST_F(Faults, AFullDiskUnderTheLogIsAnError) {
  const Ran ran = script("$train --out run --log /dev/full");
  EXPECT_EQ(ran.status, 1);
  EXPECT_THAT(ran.err, HasSubstr("No space left"));
}

TEST_F(Faults, ARunThatDivergesStopsAndKeepsItsLastGoodCheckpoint) {
  const Ran ran = script(
      "$train --out run --steps 400 --lr 10 --set weight_decay=10 --set warmup_steps=0 --ckpt-every 1 --set "
      "max_skipped_steps=20");
  EXPECT_EQ(ran.status, 1);
  EXPECT_THAT(ran.err, HasSubstr("not finite"));
  const std::string file = read_file(scratch / "run/latest.safetensors");
  for (const auto& [name, tensor] : parse_safetensors(bytes_of(file)).tensors)
    EXPECT_TRUE(std::ranges::all_of(tensor.floats(), [](float x) { return std::isfinite(x); })) << name;
  EXPECT_LT(Checkpoint(scratch / "run/latest.safetensors").progress().step, 100);
}

TEST_F(Faults, AGuardRestartsACrashedRunToTheSameBits) {
  const Ran ran = script(R"(
    $long --out whole &
    $long --out run --guard --log all.log & guard=$!
    await run/previous.safetensors; pkill -KILL -P $guard
    wait $guard && wait && same run whole)");
  EXPECT_EQ(ran.status, 0) << ran.err;
  EXPECT_THAT(read_file(scratch / "all.log"), AllOf(HasSubstr("device: cpu"), HasSubstr("restart 1 of 5"),
                                                    HasSubstr("resuming after"), HasSubstr("oracle")));
}

TEST_F(Faults, AGuardGivesUpAndNeverRestartsForBadInputOrAPause) {
  const Ran failing = script("ulimit -f 100; $train --out failing --guard");
  EXPECT_EQ(failing.status, 1);
  EXPECT_THAT(failing.err, HasSubstr("giving up after 5 restarts"));
  for (const auto& [text, status] : {std::pair{"$train --out bad --guard --data absent", 2},
                                     {"$long --out a --guard & await a/latest.safetensors; kill $!; wait $!", 1},
                                     {"$long --out b --guard & await b/latest.safetensors; pkill -P $!; wait $!", 1}}) {
    const Ran ran = script(text);
    EXPECT_EQ(ran.status, status) << text;
    EXPECT_THAT(ran.err,
                AllOf(::testing::Not(HasSubstr("restart")), HasSubstr(status == 1 ? "paused at step" : "absent")));
  }
}

TEST_F(Faults, DetachingReturnsOnceTrainingHasStartedOrWithTheReasonWhyNot) {
  const Ran refused = script("$train --out bad --detach --guard --data absent; echo $?; ls bad");
  EXPECT_EQ(refused.out, "2\n");
  const Ran ran = script(R"(
    for guard in '' --guard; do
      rm -rf run
      said=$($long --steps 1e6 --out run --detach $guard 2>&1) && [ -e run/config.toml ] || exit 1
      $long --steps 1e6 --out run --detach; echo $?
      kill $(sed -n 's/.*as process \([0-9]*\).*/\1/p' <<<"$said"); await run/history.tsv
      flock run sleep 0.2
    done)");
  EXPECT_EQ(ran.out, "2\n2\n") << ran.err;
  EXPECT_THAT(ran.err, HasSubstr("another rondo is training"));
  EXPECT_THAT(read_file(scratch / "run/train.log"), AllOf(HasSubstr("device: cpu"), HasSubstr("paused at step")));
}

TEST_F(Faults, HeldOutDataThatIsTrainedOnIsRefused) {
  scratch.write("other", sample_text(999, 5));
  for (const char* text : {"$train --eval text", "cp text copy; $train --eval other copy",
                           "mkdir d; cp other text d; $train --data d --eval d/other",
                           "gzip -k text; RONDO_CACHE=cache $train --eval text.gz"}) {
    const Ran ran = script((text + std::string(" --out run")).c_str());
    EXPECT_EQ(ran.status, 2) << text;
    EXPECT_THAT(ran.err, HasSubstr("training file"));
  }
}

TEST_F(Faults, WhatARunWritesIsNeverTrainedOn) {
  const Ran ran = script(R"(set -e
    mkdir d; cp text d
    $train --out whole; train=${train/--data text}
    $train --data d --out d/runs/a --stop-after 15 --log d/runs/a/out.log; rondo train --out d/runs/a --device cpu
    $train --data d --out d/runs/b
    cmp d/runs/a/metrics.jsonl whole/metrics.jsonl; cmp d/runs/b/metrics.jsonl whole/metrics.jsonl
    for written in '--log d/x.log' '--history d/h.tsv' '--log text'; do $train --data d text --out c $written || echo refused $?; done
    rondo train --out whole --log text || echo refused $?
    ls d; cmp text d/text)");
  EXPECT_EQ(ran.status, 0) << ran.err;
  EXPECT_THAT(ran.out, HasSubstr("refused 2\nrefused 2\nrefused 2\nrefused 2\nruns\ntext\n"));
}

TEST_F(Faults, DamagedFilesGetAQuickErrorUnderAMemoryCap) {
  scratch.write("shard", shard<std::uint16_t>(std::vector(99, 7)));
  ASSERT_EQ(script("$train --out run --steps 2").status, 0);
  const std::vector<std::pair<std::string, std::string>> readers{
      {"run/latest.safetensors", "rondo export damaged --out qwen"},
      {"shard", "rondo dump-step --config tiny.toml --device cpu --data damaged --out step"},
      {"run/history.tsv", "rondo history damaged --check"}};
  for (const auto& [file, command] : readers) {
    const std::string whole = read_file(scratch / file);
    for (int seed = 0; seed < 40; ++seed) {
      const Random random(seed);
      std::string damaged = whole;
      const Index start = std::min<Index>(std::ssize(whole), seed % 2 == 0 ? 16 : 6000);  // where the structure is
      for (int i = 0; i <= seed % 3; ++i) damaged[random.below(i, start)] = "9\xFF[\t\"-\0e"[random.below(10 + i, 8)];
      if (seed % 5 == 0) damaged.resize(random.below(20, start));
      if (seed % 13 == 1) damaged.insert(random.below(21, std::ssize(damaged)), 200'000, seed > 20 ? '[' : '9');
      scratch.write(fmt::format("damaged-{}", seed), damaged);
    }
    const Ran ran =
        shell("export OMP_NUM_THREADS=1; ulimit -d 1000000; for f in damaged-*; do mv $f damaged; timeout 10 " +
              command + " >/dev/null; echo $?; done");
    EXPECT_EQ(std::ranges::count(ran.out, '\n'), 40);
    EXPECT_THAT(ran.out, AllOf(::testing::MatchesRegex("([02]\n)*"), HasSubstr("2"))) << file << ran.err;
  }
}

TEST_F(Faults, ARunOfFormat1GoesOnAsItWouldHave) {
  const Ran ran = shell("cp -r '" RONDO_SOURCE
                        "/tests/released/format-1' run; seq 800 >train.txt; seq 2000 2200 >held-out.txt\n"
                        "rondo train --out run --data train.txt --eval held-out.txt --device cpu --json && rondo "
                        "report run --out run.html");
  ASSERT_EQ(ran.status, 0) << ran.err;
  const auto records = ran.records();
  EXPECT_NEAR(records[0]["loss"], 5.49686, 1e-4);
  EXPECT_NEAR(records[2]["depths"][3]["bpb"], 7.7839, 2e-4);
}

}  // namespace
}  // namespace rondo::test
