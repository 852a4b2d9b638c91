#include "runtime/metrics.hpp"

namespace rondo {
namespace {

Json mean(double sum, Index count) { return count > 0 ? Json(sum / static_cast<double>(count)) : Json(); }

}  // namespace

Interval::Interval(const Json& saved) {
  if (saved.is_null()) return;
  sums_ = nlohmann::json(saved.at("sums"));
  skipped_ = saved.at("skipped");
}

Json Interval::save() const { return {{"sums", nlohmann::json(sums_)}, {"skipped", skipped_}}; }

void Interval::add(int depth, const StepResult& result) {
  const std::size_t deepest = std::max<std::size_t>(sums_.depth_draws.size(), depth);
  sums_.depth_draws.resize(deepest);
  sums_.iteration_counts.resize(deepest);
  sums_.iteration_losses.resize(deepest);
  sums_.displacements.resize(deepest);
  ++sums_.steps;
  ++sums_.depth_draws[depth - 1];
  if (result.skipped) {
    ++skipped_;
    return;
  }
  ++sums_.counted;
  sums_.decider_steps += result.decider_loss ? 1 : 0;
  sums_.decider_loss += result.decider_loss.value_or(0);
  sums_.loss += result.loss;
  sums_.objective += result.objective;
  sums_.gradient_norm += result.gradient_norm;
  for (int n = 0; n < depth; ++n) {
    ++sums_.iteration_counts[n];
    sums_.iteration_losses[n] += result.iteration_losses[n];
    sums_.displacements[n] += result.displacements[n];
  }
}

Json Interval::close(Index step, double rate, double epochs) {
  Json draws = Json::object();
  Json iteration_losses = Json::array(), displacements = Json::array();
  for (std::size_t n = 0; n < sums_.depth_draws.size(); ++n) {
    if (sums_.depth_draws[n] > 0) draws[std::to_string(n + 1)] = sums_.depth_draws[n];
    displacements.push_back(mean(sums_.displacements[n], sums_.iteration_counts[n]));
    iteration_losses.push_back(mean(sums_.iteration_losses[n], sums_.iteration_counts[n]));
  }
  Json record{{"type", "train"},
              {"step", step},
              {"from_step", step - sums_.steps + 1},
              {"loss", mean(sums_.loss, sums_.counted)},
              {"objective", mean(sums_.objective, sums_.counted)},
              {"iteration_losses", iteration_losses},
              {"displacements", displacements},
              {"depths_drawn", draws},
              {"grad_norm", mean(sums_.gradient_norm, sums_.counted)},
              {"lr", rate},
              {"epochs", epochs},
              {"skipped_steps", skipped_}};
  if (sums_.decider_steps > 0) record["decider_loss"] = mean(sums_.decider_loss, sums_.decider_steps);
  sums_ = {};
  return record;
}

}  // namespace rondo
