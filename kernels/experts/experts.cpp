#include "kernels/experts/experts.hpp"

#include "kernels/cpu/math.hpp"

namespace rondo::ops {
namespace {

Footprint product_of(const Routes& routes, const Tensor& weight, Footprint own) {
  own.reads.insert(own.reads.end(), {routes.token_of, routes.weight_of, routes.groups, routes.bands});
  own.flops = 2.0 * static_cast<double>(routes.picks.size()) * static_cast<double>(weight.size()) / routes.experts();
  return own;
}

/// Some slots of one expert. All runs of an op are equally long, so that the BLAS rounds a row the same way whichever
/// tokens share its expert.
struct Run {
  [[nodiscard]] cpu::Out of(cpu::Out by_slot) const { return cpu::block(by_slot, first, 0, length, by_slot.cols); }
  [[nodiscard]] cpu::Out own(const Tensor& weights) const { return weights.slice(expert, routes.experts()); }
  [[nodiscard]] float weight(int row) const { return cpu::In(routes.weight_of)[0][first + row]; }

  cpu::Out gather(cpu::In by_token) {
    cpu::Out rows = work_space(gathered, by_token.cols);
    for (int row = 0; row < length; ++row) {
      const int token = View<const int>(routes.token_of)[0][first + row];
      if (token >= 0) std::copy_n(by_token[token], rows.cols, rows[row]);
    }
    return rows;
  }

  cpu::Out work_space(std::vector<float>& storage, int width) const {
    storage.assign(static_cast<std::size_t>(length) * width, 0);
    return {storage.data(), length, width, width, width};
  }

  const Routes& routes;
  int expert, first, length;
  std::vector<float> gathered;
};

/// The runs of an expert are visited in order, by one thread.
template <class Visit>
void for_each_run(const Routes& routes, Visit visit) {
  const View<const int> groups = routes.groups;
  const int length = std::min(Routes::kStep, routes.picks.rows);
#pragma omp parallel for schedule(dynamic)
  for (int expert = 0; expert < groups.cols; ++expert) {
    Run run{routes, expert, groups[Routes::kFirst][expert], length};
    for (; run.first < groups[Routes::kEnd][expert]; run.first += Routes::kStep) visit(run);
  }
}

}  // namespace

Footprint ExpertSwiglu::footprint() const {
  require(out.cols % kPadding == 0 && hidden.cols == 2 * out.cols && weight.rows == routes.experts() * hidden.cols,
          "each expert's gate and up are aligned halves");
  return product_of(routes, weight, {.reads = {x, weight}, .writes = {hidden, out}});
}

void ExpertSwiglu::run() const {
  for_each_run(routes, [&](Run& run) {
    const cpu::Out both = run.of(hidden), result = run.of(out);
    cpu::multiply(run.gather(x), {run.own(weight), true}, both);
    for (int row = 0; row < run.length; ++row) cpu::swiglu(both[row], run.weight(row), result[row], result.cols);
  });
}

Footprint ExpertSwigluBackward::footprint() const {
  return product_of(routes, weight, {.reads = {dy, weight, out}, .writes = {hidden, d_log_weights}});
}

void ExpertSwigluBackward::run() const {
  const cpu::Out d_log = d_log_weights;
  cpu::clear(d_log);
  for_each_run(routes, [&](Run& run) {
    std::vector<float> storage;
    const cpu::Out d_out = run.work_space(storage, out.cols), both = run.of(hidden), result = run.of(out);
    cpu::multiply(run.gather(dy), run.own(weight), d_out);
    for (int row = 0; row < run.length; ++row) {
      d_log[0][run.first + row] = cpu::dot(d_out[row], result[row], result.cols);
      cpu::swiglu_backward(both[row], run.weight(row), d_out[row], result.cols);
    }
  });
}

Footprint ExpertProduct::footprint() const {
  return product_of(routes, weight, {.reads = {x, weight}, .writes = {out}});
}

void ExpertProduct::run() const {
  for_each_run(routes, [&](Run& run) { cpu::multiply(run.of(x), {run.own(weight), transposed}, run.of(out)); });
}

Footprint ExpertGradient::footprint() const {
  return product_of(routes, gradient, {.reads = {by_token, by_slot}, .writes = {gradient}});
}

void ExpertGradient::run() const {
  if (!accumulate) cpu::clear(gradient);
  for_each_run(routes, [&](Run& run) {
    const cpu::Out tokens = run.gather(by_token), slots = run.of(by_slot);
    cpu::multiply({transposed ? slots : tokens, true}, transposed ? tokens : slots, run.own(gradient), 1, 1);
  });
}

}  // namespace rondo::ops
