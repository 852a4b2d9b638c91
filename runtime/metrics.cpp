#include "runtime/metrics.hpp"

#include <fstream>
#include <utility>

namespace rondo {
namespace {

Json mean(double sum, Index count) { return count > 0 ? Json(sum / static_cast<double>(count)) : Json(); }

Json mean(const Gauge& sums, Index count) {
  Json rows = Json::array();
  for (std::size_t i = 0; i < sums.values.size(); ++i)
    rows[sums.shape.empty() ? 0 : i / sums.shape.back()].push_back(
        std::round(1e6 * sums.values[i] / static_cast<double>(count)) / 1e6);
  if (sums.shape.empty()) return rows[0][0];
  return sums.shape.size() == 1 ? rows[0] : rows;
}

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gauge, name, shape, values)

void read_log(const std::filesystem::path& file, const std::function<void(const Json&)>& visit, std::string_view word) {
  constexpr std::size_t kAtOnce = 4096;
  std::ifstream log(file);
  std::vector<std::string> lines;
  std::vector<Json> records(kAtOnce);
  try {
    for (; log; lines.clear()) {
      for (std::string line; lines.size() < kAtOnce && std::getline(log, line);) {
        const bool unfinished = log.eof() && !Json::accept(line);  // it is still being written
        if (!unfinished && line.find_first_not_of(" \t\r") != std::string::npos && line.find(word) != std::string::npos)
          lines.push_back(line);
      }
#pragma omp parallel for if (lines.size() > 100)
      for (std::size_t i = 0; i < lines.size(); ++i) records[i] = Json::parse(lines[i], nullptr, false);
      for (std::size_t i = 0; i < lines.size(); ++i) {
        if (records[i].is_discarded()) records[i] = Json::parse(lines[i]);  // which throws, and says why
        visit(records[i]);
      }
    }
  } catch (const Json::exception& error) {
    refuse("{} holds a damaged record: {}", file.string(), error.what());
  }
}

Interval::Interval(const Json& saved) {
  if (saved.is_null()) return;
  sums_ = nlohmann::json(saved.at("sums"));
  skipped_ = saved.at("skipped");
  gauges_ = nlohmann::json(saved.value("gauges", Json::array()));
}

Json Interval::save() const {
  return {{"sums", nlohmann::json(sums_)}, {"skipped", skipped_}, {"gauges", nlohmann::json(gauges_)}};
}

void Interval::add(const StepResult& result) {
  const std::size_t iterations = result.iteration_losses.size();
  const std::size_t deepest = std::max(sums_.depth_draws.size(), iterations);
  sums_.depth_draws.resize(deepest);
  sums_.iteration_counts.resize(deepest);
  sums_.iteration_losses.resize(deepest);
  sums_.displacements.resize(deepest);
  ++sums_.steps;
  if (iterations > 0) ++sums_.depth_draws[iterations - 1];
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
  if (gauges_.empty()) {
    gauges_ = result.gauges;
  } else {
    for (std::size_t i = 0; i < gauges_.size(); ++i)
      std::ranges::transform(gauges_[i].values, result.gauges[i].values, gauges_[i].values.begin(), std::plus{});
  }
  for (std::size_t n = 0; n < iterations; ++n) {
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
  for (const char* name : {"iteration_losses", "displacements", "depths_drawn"}) {
    if (record[name].empty()) record.erase(name);
  }
  for (const Gauge& gauge : std::exchange(gauges_, {})) record[gauge.name] = mean(gauge, sums_.counted);
  sums_ = {};
  return record;
}

}  // namespace rondo
