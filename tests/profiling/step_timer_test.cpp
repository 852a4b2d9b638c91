#include "profiling/step_timer.hpp"

#include "tests/support/support.hpp"

namespace rondo::test {
namespace {

constexpr std::uint64_t kMs = 1'000'000;

TEST(StepTimer, KeepsColdFromWarmByDepthAndLeavesPausesOut) {
  profiling::StepTimer timer;
  timer.record({1, 4, 0, 50 * kMs});
  timer.record({2, 1, 50 * kMs, 59 * kMs});
  timer.record({3, 4, 60 * kMs, 63 * kMs, 7});
  timer.record({4, 4, 64 * kMs, 68 * kMs, 7});
  timer.pause();
  timer.record({5, 4, 900 * kMs, 904 * kMs, 7});
  timer.pause();
  const auto times = timer.summary();
  ASSERT_EQ(times.size(), 2);
  EXPECT_DOUBLE_EQ(times[0].cold_ms, 10);
  EXPECT_EQ(times[0].cold_step, 2);
  EXPECT_FALSE(times[0].warm);
  EXPECT_DOUBLE_EQ(times[1].cold_ms, 50);
  const profiling::WarmTimes warm = times[1].warm.value_or(profiling::WarmTimes{});
  EXPECT_THAT((std::array{warm.from_step, warm.to_step, warm.steps}), ElementsAre(3, 5, 3));
  EXPECT_NEAR(warm.p95_ms, 4, 0.002);
  EXPECT_NEAR(warm.host_us, 7, 0.004);
  EXPECT_NEAR(warm.busy_pct, 100 * 11 / 12.0, 1e-9);
}

TEST(Distribution, QuantilesAreWithinTheirStatedError) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    profiling::Distribution distribution;
    std::vector<double> values(1 + 20 * seed);
    for (std::size_t i = 0; i < values.size(); ++i) distribution.add(values[i] = std::exp(2 * Random(seed).normal(i)));
    std::ranges::sort(values);
    for (const std::size_t percent : {5, 50, 95}) {
      EXPECT_NEAR(distribution.quantile(static_cast<double>(percent) / 100) / values[percent * seed / 5], 1, 5.01e-4);
    }
  }
}

}  // namespace
}  // namespace rondo::test
