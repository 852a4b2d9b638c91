#include "kernels/sums/sums.hpp"
#include "tests/support/support.hpp"

namespace rondo::test {
namespace {

class Executors : public EachWay {};

Tensor scalar(const char* name, DType dtype = DType::f32) {
  return make_tensor(name, dtype, 1, 1, Residence::persistent);
}

TEST_P(Executors, AGuardedRangeRunsOnlyWhileItsFlagIsSet) {
  const Tensor flag = scalar("flag", DType::i32), x = scalar("x"), y = scalar("y"), z = scalar("z");
  const Tensor inner = make_tensor("inner", DType::f32, 1, 1);
  Program program("guarded", device().backend);
  program.add("before", ops::SumRows{x, y, 2});
  program.add_guarded("maybe", flag, [&] {
    program.add("first", ops::SumRows{y, inner, 3});
    program.add("second", ops::SumRows{inner, y, 5});
  });
  program.add("after", ops::SumRows{y, z, 7});
  const MemoryPlan plan = plan_memory(std::array<const Program*, 1>{&program});
  const auto executor = Executor::create(device(), plan, GetParam().options);
  executor->load(program);
  executor->write(x, std::array{1.0F});
  for (const float set : {0.0F, 1.0F, 0.0F}) {
    executor->write(flag, std::array{set});
    executor->start(program);
    EXPECT_THAT(executor->read(z), ElementsAre(set == 0 ? 14 : 210));
  }
}

TEST_P(Executors, WritingAColumnRangeLeavesItsNeighbours) {
  const Tensor whole =
      make_padded("whole", device().backend == Backend::cuda ? DType::bf16 : DType::f32, 2, 3, Residence::persistent);
  const MemoryPlan plan = plan_memory({}, std::array{whole});
  const auto executor = Executor::create(device(), plan, GetParam().options);
  executor->write(whole, std::array<float, 6>{1, 2, 3, 4, 5, 6});
  executor->write(whole.col_range(1, 1), std::array<float, 2>{7, 8});
  EXPECT_THAT(executor->read(whole), ElementsAre(1, 7, 3, 4, 8, 6));
}

TEST_P(Executors, APlanThatDoesNotFitIsRefused) {
  const MemoryPlan plan =
      plan_memory({}, std::array{make_tensor("vast", DType::byte, 1 << 22, 1 << 22, Residence::persistent)});
  EXPECT_THAT([&] { Executor::create(device(), plan); }, Refuses("too large", "16384.0 GiB"));
}

INSTANTIATE_TEST_SUITE_P(, Executors, ::testing::Values(kCpu, kGraph, kStream), EachWay::name);

TEST(Devices, AMisspeltOrAbsentOneIsRefused) {
  for (const char* name : {"gpu", "cuda:", "cuda:-1", "cuda:1x", ""})
    EXPECT_THAT([&] { choose_device(name); }, Refuses("cuda:N"));
  EXPECT_THAT([] { choose_device("cuda:99"); }, Refuses("cannot use --device cuda:99"));
}

}  // namespace
}  // namespace rondo::test
