#include "graphs/models/pass.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "kernels/sums/sums.hpp"

namespace rondo {
namespace {

/// Adds `tensor` to `written`, and says whether any of it was there.
bool written_before(std::vector<Tensor>& written, const Tensor& tensor) {
  const bool before = std::ranges::any_of(written, [&](const Tensor& other) { return overlap(other, tensor); });
  written.push_back(tensor);
  return before;
}

}  // namespace

void Pass::on_backward(std::function<void()> step) { steps_.push_back(std::move(step)); }

void Pass::run_steps() {
  const auto steps = std::exchange(steps_, {});
  for (const auto& step : steps | std::views::reverse) step();
}

Tensor Pass::segment(const std::function<Tensor()>& layers) {
  if (!options_.recompute) return layers();
  const std::size_t earlier_steps = steps_.size();
  Tensor result = layers();
  steps_.resize(earlier_steps);
  on_backward([=, this] {
    repeating_ = true;
    const Tensor again = layers();
    repeating_ = false;
    if (again.buffer != result.buffer) set_gradient(again, gradient(result));
    run_steps();
  });
  return result;
}

void Pass::backward() {
  require(training(), "only a training pass goes backward");
  run_steps();
  run_deferred({}, 0);
  require(skips_.empty(), "a norm takes the gradient of every residual connection");

  ops::SumPartials sum;
  for (const Partials& partials : partials_) {
    sum.entries.push_back({partials.stacked, partials.gradient, options_.accumulate});
    if (sum.entries.size() == ops::SumPartials::kMaxEntries || &partials == &partials_.back()) {
      program.add("small_gradients", std::exchange(sum, {}));
    }
  }
}

Contribution Pass::contribute(const Tensor& activation) {
  Twin& twin = twins_[activation.buffer.get()];
  if (!twin.buffer)
    twin.buffer = std::make_shared<Buffer>(Buffer{"d_" + activation.buffer->name, activation.buffer->bytes});
  Tensor gradient = activation;
  gradient.buffer = twin.buffer;
  return {gradient, written_before(twin.written, gradient)};
}

void Pass::set_gradient(const Tensor& activation, const Tensor& gradient) {
  require(gradient.offset == activation.offset && gradient.stride == activation.stride,
          "a gradient is laid out like its activation");
  twins_[activation.buffer.get()] = {gradient.buffer, {gradient}};
}

Tensor Pass::gradient(const Tensor& activation) const {
  const auto twin = twins_.find(activation.buffer.get());
  require(twin != twins_.end(), "every layer's output reaches the loss");
  Tensor result = activation;
  result.buffer = twin->second.buffer;
  return result;
}

void Pass::skip(const Tensor& stream, const Tensor& gradient) {
  require(skips_.emplace(key(stream), gradient).second, "a stream has one residual connection");
}

Tensor Pass::take_skip(const Tensor& stream) {
  const auto entry = skips_.extract(key(stream));
  return entry ? entry.mapped() : Tensor{};
}

void Pass::contribute(const Tensor& activation, const ops::Parts& parts) {
  if (const auto offer = parts_.find(key(activation)); offer != parts_.end() && !offer->second.rows) {
    offer->second = parts;
    return;
  }
  const auto [sum, accumulate] = contribute(activation);
  program.add("combine.backward", ops::Combine{parts, accumulate ? sum : Tensor{}, sum});
}

Contribution Pass::contribute(const Parameter& parameter) {
  return {parameter.gradient, written_before(written_parameters_, parameter.gradient) || options_.accumulate};
}

Pass::Partials& Pass::partials_of(const Parameter& parameter) {
  const auto found =
      std::ranges::find_if(partials_, [&](const Partials& p) { return key(p.gradient) == key(parameter.gradient); });
  if (found != partials_.end()) return *found;
  return partials_.emplace_back(Partials{parameter.gradient.reshaped(1, static_cast<int>(parameter.gradient.size()))});
}

Tensor Pass::partials(const Parameter& parameter, int rows) {
  Partials& all = partials_of(parameter);
  Tensor own = make_tensor(parameter.spec.name + ".partials", DType::f32, rows,
                           round_up(all.gradient.cols, ops::SumPartials::kColumns));
  all.stacked = all.stacked ? stack(all.stacked, own) : own;
  return own;
}

void Pass::leave_unused(const Parameter& parameter) { partials_of(parameter); }

void Pass::weight_gradient(const std::string& name, const Parameter& weight, const Tensor& dy, const Tensor& x) {
  Matrix& matrix = matrices_.at(key(weight.gradient));
  // The backward pass meets the uses last to first.
  matrix.dy = matrix.dy ? stack(dy, matrix.dy) : dy;
  matrix.x = matrix.x ? stack(x, matrix.x) : x;
  if (--matrix.uses_left > 0 && options_.stack_weight_gradients) return;
  const auto [gradient, accumulate] = contribute(weight);
  deferred_.emplace_back(name + ".d_weight", ops::Gemm{.a = ops::transpose(std::exchange(matrix.dy, {})),
                                                       .b = std::exchange(matrix.x, {}),
                                                       .out = gradient,
                                                       .addend = accumulate ? gradient : Tensor{}});
  if (!defers_) run_deferred({}, 0);
}

void Pass::run_deferred(const Tensor& after, double flops) {
  for (const auto& [name, product] : deferred_) flops += product.footprint().flops;
  for (auto& [name, product] : std::exchange(deferred_, {})) {
    if (after) product.chip_share = static_cast<float>(product.footprint().flops / flops);
    product.after = after;
    program.add(name, product);
  }
}

}  // namespace rondo
