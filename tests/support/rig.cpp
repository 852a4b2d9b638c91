#include "tests/support/rig.hpp"

#include <bit>
#include <numeric>

namespace rondo::test {
namespace {

constexpr Index kGuardBytes = 4096;

std::vector<float> seeded(const std::string& name, const Tensor& tensor, const Initial& initial) {
  const ParameterSpec spec{name, {tensor.rows, tensor.cols}, Role::undecayed, initial};
  std::vector<float> values = spec.initial_values(Random(7).split(name));
  if (tensor.dtype == DType::i32) return values;
  for (float& value : values) value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & 0xFFFF0000U);
  return values;
}

std::vector<ParameterSpec> or_one_unused(std::vector<ParameterSpec> specs) {
  if (specs.empty()) specs.push_back({"unused", {4}, Role::undecayed, normal()});
  return specs;
}

}  // namespace

Rig::Rig(const OpCase& op_case, const Way& way)
    : program(op_case.name, choose_device(way.device).backend),
      parameters(or_one_unused(op_case.parameters), program.backend()),
      pass(program, constants, {}) {
  op_case.build(*this);
  pass.backward();
  for (const std::size_t index : inputs_) variables[index].gradient = pass.gradient(variables[index].value);
  for (const ParameterSpec& spec : op_case.parameters) {
    const Parameter& p = parameters[spec.name];
    variables.push_back({spec.name, p.value, p.rounded, p.gradient, seeded(spec.name, p.value, spec.initial)});
  }

  std::vector<Tensor> written;
  for (const Variable& v : variables) written.insert(written.end(), {v.value, v.rounded ? v.rounded : v.value});
  plan_ = plan_memory(std::array<const Program*, 1>{&program}, written, {kGuardBytes});
  executor_ = Executor::create(choose_device(way.device), plan_, way.options);
  for (const auto& [name, constant] : constants) executor_->write(constant.tensor, constant.values());
  executor_->load(program);
}

Tensor Rig::given(const std::string& name, Tensor tensor, const Initial& initial) {
  tensor.buffer->residence = Residence::persistent;
  variables.push_back({.name = name, .value = tensor, .values = seeded(name, tensor, initial)});
  return tensor;
}

Tensor Rig::given(const std::string& name, DType dtype, int rows, int cols, const Initial& initial) {
  return given(name, make_tensor(name, dtype == DType::i32 ? dtype : program.precision(dtype), rows, cols), initial);
}

Tensor Rig::input(const std::string& name, int rows, int cols, const Initial& initial) {
  inputs_.push_back(variables.size());
  return given(name, program.activation(name, rows, cols), initial);
}

void Rig::output(const std::string& name, const Tensor& y, const Initial& gradient) {
  pass.set_gradient(y, given(name + ".weights", program.activation("d_" + name, y.rows, y.cols), gradient));
  objective(name, y, gradient);
}

void Rig::objective(const std::string& name, const Tensor& y, const Initial& weights) {
  objective_.emplace_back(y, seeded(name + ".weights", y, weights));
  result(name, y);
}

double Rig::run() {
  poison(*executor_, plan_);
  for (const Variable& v : variables) {
    executor_->write(v.value, v.values);
    if (v.rounded) executor_->write(v.rounded, v.values);
    if (v.gradient) executor_->write(v.gradient.padded(), std::vector(v.gradient.padded().size(), NAN));
  }
  executor_->start(program);
  double sum = 0;
  for (const auto& [y, weights] : objective_) {
    const std::vector<float> values = read(y);
    for (std::size_t i = 0; i < values.size(); ++i) sum += double{values[i]} * weights[i];
  }
  return sum;
}

std::map<std::string, std::vector<float>> Rig::outcome() const {
  std::map<std::string, std::vector<float>> all;
  for (const auto& [name, tensor] : results_) all[name] = read(tensor.padded());
  for (const Variable& v : variables) {
    if (v.gradient) all["d_" + v.name] = read(v.gradient.padded());
  }
  return all;
}

}  // namespace rondo::test
