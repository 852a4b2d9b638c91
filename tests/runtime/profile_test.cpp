#include "runtime/profile.hpp"

#include "kernels/sums/sums.hpp"
#include "tests/support/support.hpp"

namespace rondo::test {
namespace {

TEST(Profile, FindsTheCriticalPathAndLeavesWaitsOut) {
  const Tensor values = make_tensor("values", DType::f32, 1, 8, Residence::persistent);
  const auto cell = [&](int i) { return values.col_range(i, 1); };
  Program program("diamond", Backend::cpu);
  program.add("first", ops::SumRows{cell(0), cell(1)});
  program.add("short", ops::SumRows{cell(1), cell(2)});
  program.add("long", ops::SumRows{cell(1), cell(3)});
  program.add("last", ops::SumRows{values.col_range(2, 2), cell(4)});
  // "long" is launched early, while "first" still runs; the GPU idles from 9 to 10.
  const Profile p = analyze(
      program, {{0, "k", 0, 2000}, {1, "k", 2000, 3000}, {2, "k", 1000, 9000}, {3, "k", 10'000, 13'000}}, 1, false);
  EXPECT_DOUBLE_EQ(p.step_us, 13);
  EXPECT_DOUBLE_EQ(p.busy_us, 12);
  std::vector<std::tuple<std::string, double, double>> rows;
  for (const OpProfile& op : p.ops) rows.emplace_back(op.name, op.us, op.critical_us);
  EXPECT_EQ(rows, (decltype(rows){{"long", 7, 7}, {"last", 3, 3}, {"first", 2, 2}, {"short", 1, 0}}));
  EXPECT_NE(p.timeline["traceEvents"][1]["tid"], p.timeline["traceEvents"][2]["tid"]);
}

}  // namespace
}  // namespace rondo::test
