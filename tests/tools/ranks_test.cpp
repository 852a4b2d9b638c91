// Several processes on the CPU, under the real mpirun.
#include "runtime/checkpoint.hpp"
#include "runtime/selftest.hpp"
#include "tests/tools/cli.hpp"

namespace rondo::test {
namespace {

class SeveralRanks : public Cli {
 protected:
  void SetUp() override {
    if (shell("command -v mpirun && ls $(dirname $(command -v rondo))/../lib/rondo").status != 0)
      GTEST_SKIP() << "built without MPI";
  }

  [[nodiscard]] Ran script(const std::string& text) const {
    return shell(R"(set -e; export OMP_NUM_THREADS=1 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
      on() { n=$1; shift; timeout 60 mpirun --oversubscribe --bind-to none -n $n rondo train --device cpu "$@"; }
      new="--data text --steps 12 --log-every 3 --optimizer adamw"
    )" + text);
  }

  [[nodiscard]] std::vector<float> state_of(const std::string& run) const {
    const std::string file = read_file(scratch / (run + "/latest.safetensors"));
    std::vector<float> all;
    for (const auto& [name, tensor] : parse_safetensors(bytes_of(file)).tensors)
      std::ranges::copy(tensor.floats(), std::back_inserter(all));
    return all;
  }

  [[nodiscard]] std::vector<Json> log_of(const std::string& run) const {
    return Ran{0, read_file(scratch / (run + "/metrics.jsonl"))}.records();
  }
};

TEST_F(SeveralRanks, AgreeWithOneAtTheSameRowsAndResumeOnAnotherNumber) {
  for (const std::string model :
       {"--config tiny.toml --rand-depth", "--config moe.toml --set arch=latent-loop --set balance_weight=0"}) {
    const Ran ran = script("new=\"$new " + model + R"("; rm -rf one two four moved
      rondo train --device cpu $new --batch 4 --out one
      on 2 $new --batch 2 --out two
      on 4 $new --batch 1 --out four
      on 2 $new --batch 2 --out moved --stop-after 4; on 4 --out moved --stop-after 8; rondo train --device cpu --out moved)");
    ASSERT_EQ(ran.status, 0) << ran.err;
    const auto expected = log_of("one");
    for (const char* run : {"two", "four", "moved"}) {
      EXPECT_LT(relative_error(state_of(run), state_of("one")), 1e-4) << run;
      const auto found = log_of(run);
      ASSERT_EQ(found.size(), 5);
      for (int i = 0; i < 4; ++i) {
        for (const char* key : {"loss", "grad_norm", "epochs"})
          EXPECT_NEAR(found[i][key], expected[i][key], 1e-4) << run << key;
        EXPECT_EQ(found[i].value("depths_drawn", Json()), expected[i].value("depths_drawn", Json()));
      }
    }
  }
}

TEST_F(SeveralRanks, RefuseAnotherNumberOfRows) {
  const Ran ran = script(
      "rondo train --config tiny.toml $new --out run --stop-after 1; on 2 --out run --batch 2 || on 3 --out run");
  EXPECT_EQ(ran.status, 2);
  EXPECT_THAT(ran.err, AllOf(HasSubstr("x ranks is 2"), HasSubstr("among 3 ranks")));
}

TEST_F(SeveralRanks, OneThatDiesEndsTheJobAndOneThatIsSignalledPausesIt) {
  const Ran ran = script(R"(
    for signal in KILL TERM; do
      on 2 --config tiny.toml $new --steps 1e6 --ckpt-every 5 --out $PWD/$signal & job=$!
      until [ -e $signal/latest.safetensors ] || ! kill -0 $job; do sleep 0.05; done
      pkill -$signal -n -f "^rondo train .*$PWD/$signal"
      wait $job || echo $?
    done)");
  EXPECT_THAT(ran.out, ::testing::MatchesRegex("137\n1\n"));
  EXPECT_THAT(ran.err, HasSubstr("paused at step"));
}

}  // namespace
}  // namespace rondo::test
