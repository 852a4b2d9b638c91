#include <numeric>

#include "graphs/dependencies.hpp"
#include "kernels/gemm/gemm.hpp"
#include "tests/support/support.hpp"

namespace rondo::test {
namespace {

/// Products of 8 x 8 blocks of earlier results, written to new buffers or over old blocks.
struct RandomProgram {
  explicit RandomProgram(std::uint64_t seed) {
    const Random random(seed);
    int draw = 0;
    std::vector<Tensor> blocks{source};
    const auto recent = [&] {
      return blocks[blocks.size() - 1 - random.below(draw++, std::min<Index>(std::ssize(blocks), 9))];
    };
    for (int i = 0; i < 60; ++i) {
      const Tensor a = recent(), old = recent();
      if (random.below(draw++, 4) == 0 && old.buffer != a.buffer && old.buffer != source.buffer) {
        program.add("update", ops::Gemm{a, source, old, old, 0.2F, 0.5F});
        continue;
      }
      const int count = 1 + static_cast<int>(random.below(draw++, 40));
      const Tensor fresh = make_tensor("fresh", DType::f32, 8, 8 * count);
      program.add(
          "make",
          ops::Gemm{.a = a, .b = source, .out = fresh.col_range(0, 8), .addend = old, .alpha = 0.2F, .beta = 0.5F});
      blocks.push_back(fresh.col_range(0, 8));
      if (i % 5 == 0) program.add("keep", ops::Gemm{blocks.back(), source, result, result});
    }
  }

  /// Runs the ops in a random order that respects `edges`.
  [[nodiscard]] std::vector<float> run(const MemoryPlan& plan, Edges edges, Random random) const {
    const auto executor = Executor::create(choose_device("cpu"), plan);
    poison(*executor, plan);
    executor->write(source,
                    ParameterSpec{"", {8, 8}, {}, [](Index, float draw) { return draw; }}.initial_values(Random(0)));
    std::vector<std::size_t> waiting(edges.size());
    std::iota(waiting.begin(), waiting.end(), 0);
    for (int draw = 0; !waiting.empty();) {
      const std::size_t op = waiting[random.below(draw++, std::ssize(waiting))];
      if (!edges[op].empty()) continue;
      program.ops()[op].run(program.ops()[op].arguments);
      std::erase(waiting, op);
      for (auto& earlier : edges) std::erase(earlier, op);
    }
    return executor->read(result);
  }

  Program program{"random", Backend::cpu};
  Tensor source = make_tensor("source", DType::f32, 8, 8, Residence::persistent);
  Tensor result = make_tensor("result", DType::f32, 8, 8, Residence::persistent);
};

TEST(Plan, AnyOrderThatTheEdgesAllowGivesTheSameBitsInReusedMemory) {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    const RandomProgram p(seed);
    const std::array programs{&p.program};
    const MemoryPlan apart = plan_memory(programs, {}, {.guard_bytes = 64});
    const std::vector<float> expected = p.run(apart, dependencies(p.program, true), Random(0));
    ASSERT_TRUE(std::isfinite(expected[0]) && expected[0] != 0);
    const MemoryPlan reused = plan_memory(programs);
    EXPECT_LT(reused.transient_bytes, apart.transient_bytes / 2);
    for (std::uint64_t order = 0; order < 5; ++order)
      ASSERT_EQ(p.run(reused, dependencies(p.program), Random(order)), expected) << seed;
  }
}

TEST(Plan, ReadingWhatNothingWroteIsCaught) {
  Program program("broken", Backend::cpu);
  const Tensor garbage = make_tensor("garbage", DType::f32, 8, 8);
  program.add("reader", ops::Gemm{garbage, garbage, make_tensor("out", DType::f32, 8, 8)});
  EXPECT_THAT([&] { plan_memory(std::array<const Program*, 1>{&program}); },
              ::testing::ThrowsMessage<std::logic_error>(HasSubstr("reader reads garbage")));
}

/// Whether the first op called `later` waits, however indirectly, for the first called `earlier`.
bool waits_for(const Program& program, const std::string& later, const std::string& earlier) {
  const auto first = [&](const std::string& name) {
    const auto found = std::ranges::find(program.ops(), name, &Op::name);
    require(found != program.ops().end(), "the op exists");
    return static_cast<std::size_t>(found - program.ops().begin());
  };
  const auto edges = dependencies(program);
  std::vector<bool> needed(edges.size());
  needed[first(later)] = true;
  for (std::size_t op = edges.size(); op-- > 0;) {
    for (const std::size_t before : edges[op]) needed[before] = needed[before] || needed[op];
  }
  return needed[first(earlier)];
}

TEST(Plan, IndependentBranchesOfTheModelRunSideBySide) {
  const Workload workload(make_settings({}).workload(), Backend::cuda);
  const Program& step = workload.step(4).program;
  EXPECT_FALSE(waits_for(step, "attention", "kda"));
  EXPECT_FALSE(waits_for(step, "kda.backward", "attention.backward"));
  EXPECT_FALSE(waits_for(step, "mix_in", "receive"));
  EXPECT_TRUE(waits_for(step, "mix_out", "kda"));
  EXPECT_TRUE(waits_for(step, "clip", "embed.backward"));
  EXPECT_TRUE(waits_for(step, "send", "adamw"));
}

TEST(Plan, AllDepthsShareOneArena) {
  const auto bytes = [](const Json& depths) {
    return Workload(make_settings({Json{{"depths", depths}}}).workload(), Backend::cuda).plan().transient_bytes;
  };
  EXPECT_EQ(bytes("all"), bytes(4));
}

TEST(Plan, SmallHasItsStatedParameters) {
  EXPECT_EQ(Workload(make_settings({}).workload(), Backend::cuda).parameters().count(), 7'485'632);
}

}  // namespace
}  // namespace rondo::test
