// Runs a few ops on their own: on seeded inputs, in memory full of NaNs, with a guard around every buffer.
#pragma once

#include "graphs/models/layers.hpp"
#include "tests/support/support.hpp"

namespace rondo::test {

class Rig;

struct OpCase {
  std::string name;
  std::vector<ParameterSpec> parameters;
  std::function<void(Rig&)> build;
  double tolerance = 1.5e-2;  ///< between bf16 on a GPU and float32, per tensor
};

using Initial = ParameterSpec::Initial;
inline Initial normal(float deviation = 1, float mean = 0) {
  return [=](Index /*index*/, float draw) { return mean + deviation * draw; };
}

class Rig {
 public:
  Rig(const OpCase& op_case, const Way& way);

  // For a case's `build`.

  /// Inputs are rounded to bf16 on both backends, so that only the op's own rounding is compared.
  Tensor given(const std::string& name, Tensor tensor, const Initial& initial);
  Tensor given(const std::string& name, DType dtype, int rows, int cols, const Initial& initial = normal());
  /// An activation whose gradient is checked.
  Tensor input(const std::string& name, int rows, int cols, const Initial& initial = normal());
  /// Adds the product of `y` with seeded numbers to the objective, and so gives it a gradient.
  void output(const std::string& name, const Tensor& y, const Initial& gradient = normal());
  /// The same for a `y` whose layer starts the backward pass itself, from these weights.
  void objective(const std::string& name, const Tensor& y, const Initial& weights);
  /// Only compared between backends.
  void result(const std::string& name, const Tensor& tensor) { results_.emplace(name, tensor); }

  Program program;
  Constants constants;
  Parameters parameters;
  Pass pass;
  bool stops_gradients = false;  ///< on purpose, or is not smooth, so that finite differences cannot check them

  // For the tests.

  struct Variable {
    std::string name;
    Tensor value, rounded, gradient;
    std::vector<float> values;
  };

  /// Writes the variables' `values` and runs. Returns the objective.
  double run();
  [[nodiscard]] std::vector<float> read(const Tensor& tensor) const { return executor_->read(tensor); }
  /// The results and gradients, with their padding.
  [[nodiscard]] std::map<std::string, std::vector<float>> outcome() const;
  [[nodiscard]] ::testing::AssertionResult guards_intact() const { return test::guards_intact(*executor_, plan_); }

  std::vector<Variable> variables;  ///< those with no gradient are fixed

 private:
  std::map<std::string, Tensor> results_;
  std::vector<std::pair<Tensor, std::vector<float>>> objective_;
  std::vector<std::size_t> inputs_;
  MemoryPlan plan_;
  std::unique_ptr<Executor> executor_;
};

const std::vector<OpCase>& op_cases();
/// Those among them that measure depth or decode.
std::vector<OpCase> depth_cases();
std::vector<OpCase> moe_cases();

}  // namespace rondo::test
