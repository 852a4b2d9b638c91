#include <numeric>

#include "runtime/selftest.hpp"
#include "tests/support/rig.hpp"

namespace rondo::test {
namespace {

double dot(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += double{a[i]} * b[i];
  return sum;
}

/// A gradient that is nearly zero is measured against this small share of all gradients instead.
double gradient_floor(const Rig& rig, double share) {
  double squares = 0;
  for (const auto& [name, values] : rig.outcome()) squares += name.starts_with("d_") ? dot(values, values) : 0;
  return share * std::sqrt(squares);
}

class Ops : public ::testing::TestWithParam<std::size_t> {
 protected:
  static const OpCase& op_case() { return op_cases()[GetParam()]; }

  static void expect_agreement(const Way& way) {
    if (const std::string why = unavailable(way); !why.empty()) GTEST_SKIP() << why;
    Rig cpu(op_case(), kCpu), gpu(op_case(), way);
    cpu.run();
    gpu.run();
    const auto ours = gpu.outcome();
    for (const auto& [name, reference] : cpu.outcome()) {
      const double floor = name.starts_with("d_") ? gradient_floor(cpu, 3e-4) : 1e-30;
      EXPECT_LE(relative_error(ours.at(name), reference, floor), op_case().tolerance) << name;
    }
    EXPECT_TRUE(gpu.guards_intact());
    gpu.run();
    for (const auto& [name, again] : gpu.outcome())
      EXPECT_TRUE(bits_of(again) == bits_of(ours.at(name))) << name << " changed";
  }
};

TEST_P(Ops, GpuAgreesWithCpu) { expect_agreement(kGraph); }

TEST_P(Ops, PortableGpuAgreesWithCpu) { expect_agreement(kPortable); }

TEST_P(Ops, CpuWritesAllItOwnsAndMatchesFiniteDifferences) {
  Rig rig(op_case(), kCpu);
  rig.run();
  EXPECT_TRUE(rig.guards_intact());
  for (const auto& [name, values] : rig.outcome()) EXPECT_TRUE(std::isfinite(dot(values, values))) << name;

  if (rig.stops_gradients) return;

  const double floor = gradient_floor(rig, 0.1);  // float32 rounding of the objective, over the step
  std::vector<std::vector<float>> gradients;
  for (const Rig::Variable& v : rig.variables)
    gradients.push_back(v.gradient ? rig.read(v.gradient) : std::vector<float>{});
  for (std::size_t index = 0; index < gradients.size(); ++index) {
    if (gradients[index].empty()) continue;
    Rig::Variable& v = rig.variables[index];
    const std::vector<float> original = v.values;
    const auto objective_at = [&](float step) {
      for (std::size_t i = 0; i < original.size(); ++i) v.values[i] = original[i] + step * Random(index).normal(i);
      return std::pair{rig.run(), dot(gradients[index], v.values)};
    };
    constexpr float kStep = 2e-4F;
    const auto [above, linear_above] = objective_at(kStep);
    const auto [below, linear_below] = objective_at(-kStep);
    v.values = original;
    // Along a standard normal direction, the slope is about as large as the gradient's norm.
    const double size = std::max(std::sqrt(dot(gradients[index], gradients[index])), floor);
    EXPECT_NEAR((above - below) / (2 * kStep), (linear_above - linear_below) / (2 * kStep), 2e-2 * size) << v.name;
  }
}

INSTANTIATE_TEST_SUITE_P(, Ops, ::testing::Range<std::size_t>(0, op_cases().size()),
                         [](const auto& named) { return op_cases()[named.param].name; });

TEST(Guards, NoticeAStrayWrite) {
  const OpCase stray{"stray", {{"gain", {8}, Role::undecayed, normal()}}, [](Rig& r) {
                       const Tensor x = r.input("x", 2, 8);
                       Tensor y = layers::rms_norm(r.pass, "norm", x, r.parameters["gain"]).normalized;
                       r.output("y", y);
                       y.buffer->bytes /= 2;
                     }};
  Rig rig(stray, kCpu);
  rig.run();
  EXPECT_FALSE(rig.guards_intact());
}

TEST(RelativeError, IsInfiniteForNan) {
  EXPECT_EQ(relative_error(std::array{1.0F, NAN}, std::array{1.0F, 1.0F}), INFINITY);
  EXPECT_EQ(relative_error(std::array{1.0F, 1.0F}, std::array{1.0F, NAN}), INFINITY);
  EXPECT_DOUBLE_EQ(relative_error(std::array{3.0F, 5.0F}, std::array{3.0F, 4.0F}), 0.2);
}

}  // namespace
}  // namespace rondo::test
