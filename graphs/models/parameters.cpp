#include "graphs/models/parameters.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/optimizer/optimizer.hpp"

namespace rondo {
namespace {

/// Matrices are factors of products, and so are padded.
int padded(const ParameterSpec& spec, int size) {
  return spec.role >= Role::decayed ? size : round_up(size, Tensor::kPadding);
}

}  // namespace

ParameterSpec::Initial constant_values(float value) {
  return [=](Index /*index*/, float /*normal*/) { return value; };
}

ParameterSpec::Initial normal_values(float deviation) {
  return [=](Index /*index*/, float draw) { return draw * deviation; };
}

ParameterSpec matrix_spec(std::string name, std::vector<int> shape, Role role, float scale) {
  const float deviation = scale / std::sqrt(static_cast<float>(shape.back()));
  return {std::move(name), std::move(shape), role, normal_values(deviation)};
}

ParameterSpec gain_spec(std::string name, int size) {
  return {std::move(name), {size}, Role::undecayed, constant_values(1)};
}

Index ParameterSpec::size() const {
  return std::reduce(shape.begin(), shape.end(), Index{1}, std::multiplies<Index>{});
}

int ParameterSpec::rows() const {
  return static_cast<int>((padding.run > 0 ? size() / padding.run * padding.stored_run : size()) / cols());
}

std::vector<float> ParameterSpec::initial_values(Random random, std::vector<float> values) const {
  values.resize(size());
#pragma omp parallel for if (values.size() > 1 << 16)
  for (Index i = 0; i < std::ssize(values); ++i) values[i] = initial(i, random.normal(i));
  return values;
}

Parameter Parameter::row(int row) const {
  return {spec, value.row_range(row, 1), rounded ? rounded.row_range(row, 1) : Tensor{}, gradient.row_range(row, 1)};
}

Parameter Parameter::element(int index) const {
  return {spec, value.col_range(index, 1), {}, gradient.col_range(index, 1)};
}

Tensor Parameter::unpadded(const Tensor& tensor) const {
  if (!tensor || spec.padding.run == spec.padding.stored_run) return tensor;
  Tensor runs = tensor.reshaped(static_cast<int>(spec.size() / spec.padding.run), spec.padding.stored_run);
  runs.cols = spec.padding.run;
  return runs;
}

Tensor make_flat(const std::string& name, DType dtype, int rows, Residence residence) {
  Tensor flat = make_tensor(name, dtype, 1, ops::kFlatWidth, residence);
  flat.rows = flat.padded_rows = rows;
  flat.buffer->bytes *= rows;
  return flat;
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
    const Index size = make_tensor(spec.name, DType::f32, padded(spec, spec.rows()), padded(spec, spec.cols())).size();
    by_name_[spec.name] = all_.size();
    const int first = std::exchange(rows, rows + static_cast<int>(ceil_div(size, ops::kFlatWidth)));
    all_.push_back({.spec = std::move(spec), .first_row = first, .end_row = rows});
  }
  values = make_flat("the weights", DType::f32, rows);
  gradients = make_flat("the gradients", DType::f32, rows);
  if (backend == Backend::cuda) rounded = make_flat("the rounded weights", DType::bf16, rows);
  // Memory that is reused would have to wait for the end of the backward pass.
  sums = make_tensor("clip.sums", DType::f32, 3, rows, Residence::persistent);
  for (Parameter& parameter : all_) {
    parameter.squares = sums.row_range(0, 1).col_range(parameter.first_row, parameter.end_row - parameter.first_row);
    parameter.value = parameter.in(values);
    parameter.rounded = parameter.in(rounded);
    parameter.gradient = parameter.in(gradients);
  }
}

const Parameter& Parameters::operator[](std::string_view name) const {
  const auto found = by_name_.find(name);
  require(found != by_name_.end(), "a model uses only the parameters that it declares");
  return all_[found->second];
}

Index Parameters::count() const {
  Index total = 0;
  for (const Parameter& parameter : all_) total += parameter.spec.size();
  return total;
}

std::vector<std::pair<int, int>> Parameters::stretches(const std::function<bool(const Parameter&)>& wanted) const {
  constexpr int kLeastRows = 4096;
  std::vector<std::pair<int, int>> all;
  for (const Parameter& p : all_) {
    if (wanted && !wanted(p)) continue;
    if (all.empty() || all.back().second != p.first_row || all.back().second - all.back().first >= kLeastRows)
      all.emplace_back(p.first_row, 0);
    all.back().second = p.end_row;
  }
  return all;
}

int Parameters::first_row(Role role) const {
  const auto found = std::ranges::find_if(all_, [&](const Parameter& p) { return p.spec.role >= role; });
  return found == all_.end() ? values.rows : found->first_row;
}

}  // namespace rondo
