#include "kernels/experts/experts.hpp"

#include "kernels/cpu/math.hpp"

namespace rondo::ops {
namespace {

Footprint product_of(const Routes& routes, Index weights, Footprint own) {
  own.reads.insert(own.reads.end(), {routes.token_of, routes.weight_of, routes.groups, routes.bands});
  own.flops = 2.0 * static_cast<double>(routes.picks.size()) * static_cast<double>(weights) / routes.experts();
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
    for (int row = 0; row < length; ++row)
      std::copy_n(by_token[View<const int>(routes.token_of)[0][first + row]], rows.cols, rows[row]);
    return rows;
  }

  cpu::Out work_space(std::vector<float>& storage, int width) const {
    storage.resize(static_cast<std::size_t>(length) * width);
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
  for (int group = 0; group < groups.cols; ++group) {
    Run run{routes, groups[Routes::kExpert][group], groups[Routes::kFirst][group], length};
    for (; run.first < groups[Routes::kEnd][group]; run.first += Routes::kStep) visit(run);
  }
}

}  // namespace

Footprint Experts::footprint() const {
  require(
      gated.cols % kPadding == 0 && hidden.cols == 2 * gated.cols && weight_in.rows == routes.experts() * hidden.cols,
      "each expert's gate and up are aligned halves");
  return product_of(routes, 3 * weight_out.size(),
                    {.reads = {x, weight_in, weight_out}, .writes = {hidden, gated, parts}});
}

void Experts::run() const {
  for_each_run(routes, [&](Run& run) {
    const cpu::Out both = run.of(hidden), result = run.of(gated);
    cpu::multiply(run.gather(x), {run.own(weight_in), true}, both);
    for (int row = 0; row < run.length; ++row) cpu::swiglu(both[row], run.weight(row), result[row], result.cols);
    cpu::multiply(result, {run.own(weight_out), true}, run.of(parts));
  });
}

Footprint ExpertsBackward::footprint() const {
  const Experts& f = forward;
  return product_of(f.routes, 3 * f.weight_out.size(),
                    {.reads = {dy, f.weight_in, f.weight_out, f.gated}, .writes = {f.hidden, d_log_weights, d_parts}});
}

void ExpertsBackward::run() const {
  const Experts& f = forward;
  const cpu::Out d_log = d_log_weights;
  cpu::clear(d_log);
  for_each_run(f.routes, [&](Run& run) {
    std::vector<float> storage;
    const cpu::Out d_gated = run.work_space(storage, f.gated.cols), both = run.of(f.hidden), result = run.of(f.gated);
    cpu::multiply(run.gather(dy), run.own(f.weight_out), d_gated);
    for (int row = 0; row < run.length; ++row) {
      d_log[0][run.first + row] = cpu::dot(d_gated[row], result[row], result.cols);
      cpu::swiglu_backward(both[row], run.weight(row), d_gated[row], result.cols);
    }
    cpu::multiply(both, run.own(f.weight_in), run.of(d_parts));
  });
}

Footprint ExpertGradient::footprint() const {
  return product_of(routes, gradient.size(), {.reads = {by_token, by_slot, after}, .writes = {gradient, squares}});
}

void ExpertGradient::run() const {
  if (!accumulate) cpu::clear(gradient);
  for_each_run(routes, [&](Run& run) {
    const cpu::Out tokens = run.gather(by_token), slots = run.of(by_slot);
    cpu::multiply({transposed ? slots : tokens, true}, transposed ? tokens : slots, run.own(gradient), 1, 1);
  });
  if (!squares) return;
  const cpu::Out sums = squares;
  const cpu::In written = gradient;
  cpu::clear(sums);
#pragma omp parallel for
  for (int i = 0; i < sums.cols; ++i) {
    for (int row = i; row < written.rows; row += sums.cols)
      sums[0][i] += cpu::dot(written[row], written[row], written.cols);
  }
}

}  // namespace rondo::ops
