#include "runtime/checkpoint.hpp"

#include "tests/support/support.hpp"

namespace rondo::test {
namespace {

class Checkpoints : public ::testing::Test {
 protected:
  Checkpoints() {
    engine.initialize(1);
    engine.run(engine.workload().step(2), 0.01F, random_rows(0));
    Snapshot(engine, settings, {.step = 17, .data_digest = "digest", .best_bpb = 2.5}).write(file);
  }

  Scratch scratch;
  std::string file = scratch / "model.safetensors";
  Settings settings = make_settings({tiny_model()});
  Engine engine{settings.workload(), choose_device("cpu")};
};

TEST_F(Checkpoints, HoldTheWholeState) {
  const Checkpoint checkpoint(file);
  Engine other(checkpoint.settings().workload(), choose_device("cpu"));
  checkpoint.load(other, other.workload().state());
  EXPECT_EQ(bits_of(other, other.workload().state()), bits_of(engine, engine.workload().state()));
  EXPECT_EQ(checkpoint.settings().to_json(), settings.to_json());
  EXPECT_EQ(checkpoint.progress().step, 17);
  EXPECT_EQ(checkpoint.progress().best_bpb, 2.5);
}

TEST_F(Checkpoints, ShowLogicalShapes) {
  const MappedFile mapped(file);
  EXPECT_THAT(parse_safetensors(mapped.bytes()).tensors.at("weights.block.mix_in").shape, ElementsAre(289, 40));
}

TEST_F(Checkpoints, AnyCutOrFlippedBitIsRefused) {
  const std::string whole = read_file(file);
  const Random random(5);
  for (int trial = 0; trial < 300; ++trial) {
    std::string damaged = whole;
    const Index at = random.below(trial, trial % 2 == 0 ? 8000 : std::ssize(whole));  // half of them in the header
    if (trial % 3 == 0) {
      damaged.resize(at);
    } else {
      damaged[at] = static_cast<char>(damaged[at] ^ 1 << trial % 8);
    }
    const auto load = [&] { Checkpoint(scratch.write("damaged", damaged)).load(engine, engine.workload().state()); };
    EXPECT_THAT(load, Refuses("damaged")) << "at " << at;
  }
}

TEST(Snapshot, RefusesWeightsThatAreNotFinite) {
  const Settings settings = make_settings({tiny_model()});
  Engine engine(settings.workload(), choose_device("cpu"));
  const StateTensor gain = engine.workload().parameters()["final_norm"].state();
  engine.write(gain, std::vector(gain.tensor.size(), INFINITY));
  EXPECT_THAT([&] { Snapshot(engine, settings, {}); },
              ::testing::ThrowsMessage<std::runtime_error>(HasSubstr("final_norm is not finite")));
}

TEST_F(Checkpoints, ALaterFormatIsNamedAsSuch) {
  std::string content = read_file(file);
  const std::string version = R"("format_version":"1")";
  content[content.find(version) + version.size() - 2] = '2';
  EXPECT_THAT([&] { Checkpoint(scratch.write("later", content)); }, Refuses("format version 2"));
}

TEST(AtomicFile, LeavesTheOldFileUnlessCommitted) {
  const Scratch scratch;
  const std::string file = scratch.write("file", "old");
  AtomicFile(file).write(bytes_of("new"));
  EXPECT_EQ(read_file(file), "old");
  EXPECT_FALSE(std::filesystem::exists(file + ".partial"));
}

}  // namespace
}  // namespace rondo::test
