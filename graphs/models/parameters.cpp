#include "graphs/models/parameters.hpp"

#include <algorithm>
#include <utility>

#include "kernels/optimizer/optimizer.hpp"

namespace rondo {
namespace {

/// Matrices are factors of products, and so are padded.
int padded(const ParameterSpec& spec, int size) {
  return spec.role >= Role::undecayed ? size : round_up(size, Tensor::kPadding);
}

}  // namespace

std::vector<float> ParameterSpec::initial_values(Random random) const {
  std::vector<float> values(Index{rows()} * cols());
#pragma omp parallel for if (values.size() > 1 << 20)
  for (Index i = 0; i < std::ssize(values); ++i) values[i] = initial(i, random.normal(i));
  return values;
}

Parameter Parameter::row(int row) const {
  return {spec, value.row_range(row, 1), rounded ? rounded.row_range(row, 1) : Tensor{}, gradient.row_range(row, 1)};
}

Tensor Parameter::in(const Tensor& flat, int origin) const {
  if (!flat) return {};
  Tensor part = flat.row_range(first_row - origin, end_row - first_row)
                    .reshaped(padded(spec, spec.rows()), padded(spec, spec.cols()));
  part.rows = spec.rows();
  part.cols = spec.cols();
  return part;
}

Parameters::Parameters(std::vector<ParameterSpec> specs, Backend backend) {
  std::ranges::stable_sort(specs, {}, &ParameterSpec::role);
  int rows = 0;
  for (ParameterSpec& spec : specs) {
    const Index size = Index{padded(spec, spec.rows())} * padded(spec, spec.cols());
    const int first = std::exchange(rows, rows + static_cast<int>(ceil_div(size, ops::kFlatWidth)));
    all_.push_back({.spec = std::move(spec), .first_row = first, .end_row = rows});
  }
  const auto flat = [&](const char* name, DType dtype) {
    return make_tensor(name, dtype, rows, ops::kFlatWidth, Residence::persistent);
  };
  values = flat("the weights", DType::f32);
  gradients = flat("the gradients", DType::f32);
  if (backend == Backend::cuda) rounded = flat("the rounded weights", DType::bf16);
  for (Parameter& parameter : all_) {
    parameter.value = parameter.in(values);
    parameter.rounded = parameter.in(rounded);
    parameter.gradient = parameter.in(gradients);
  }
}

const Parameter& Parameters::operator[](std::string_view name) const {
  const auto found = std::ranges::find_if(all_, [&](const Parameter& p) { return p.spec.name == name; });
  require(found != all_.end(), "a model uses only the parameters that it declares");
  return *found;
}

Index Parameters::count() const {
  Index total = 0;
  for (const Parameter& parameter : all_) total += parameter.value.size();
  return total;
}

int Parameters::first_row(Role role) const {
  const auto found = std::ranges::find_if(all_, [&](const Parameter& p) { return p.spec.role >= role; });
  return found == all_.end() ? values.rows : found->first_row;
}

}  // namespace rondo
