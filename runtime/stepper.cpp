#include "runtime/stepper.hpp"

#include <fmt/chrono.h>

#include <random>

#include "profiling/nvtx.hpp"
#include "runtime/build_info.hpp"

namespace rondo {
namespace {

const std::string& id_of_process() {
  static const std::string id =
      fmt::format("r{:08x}", std::random_device{}());  // the letter keeps it text in a spreadsheet
  return id;
}

}  // namespace

Stepper::Stepper(Engine& engine, const RowOrder& rows, Finished finished)
    : engine_(engine), rows_(rows), finished_(std::move(finished)), startup_s_(profiling::process_age_s()) {}

void Stepper::submit(const Step& step, bool alone) {
  // Submitting in bursts finds the caches warm, and lets the thread sleep in between.
  if (engine_.in_flight() >= lead_) {
    while (engine_.in_flight() > lead_ / 2) collect();
  }
  {
    // The name says which graph, and so selects all steps of a depth; the outer range selects one step.
    const profiling::Range numbered(fmt::format("step {}", step.number), step.number);
    const Job& job = engine_.workload().step(step.depth, step.shortcut);
    const profiling::Range named(job.program.name(), step.number);
    engine_.submit(job, static_cast<float>(step.rate), [&](std::span<int> ids) { rows_.fill(step.number, ids); });
    if (alone) engine_.executor().wait();
  }
  pending_.push_back(step);
  while (engine_.ready()) collect();
}

void Stepper::drain() {
  while (!pending_.empty()) collect();
  timer_.pause();
}

void Stepper::collect() {
  const Outcome outcome = engine_.collect();
  const Step step = pending_.front();
  pending_.pop_front();
  constexpr double kLongestLeadNs = 5e8;
  lead_ = static_cast<std::size_t>(std::clamp<double>(
      kLongestLeadNs / static_cast<double>(outcome.ended_ns - outcome.began_ns), 2, ops::Ring::kSlots));
  timer_.record({step.number, step.depth, outcome.began_ns, outcome.ended_ns, outcome.host_us});
  const StepResult result = engine_.workload().step_result(step.depth, outcome.values, step.shortcut);
  last_loss_[step.depth] = result.loss;
  finished_(step, result);
}

std::vector<profiling::HistoryRow> Stepper::history(const char* source, const Settings& settings,
                                                    const RunOptions& options) const {
  const bool gpu = options.device.backend == Backend::cuda;
  const char* gpu_launch = options.launch == Launch::graph ? "graph" : "stream";
  const std::string date = fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr)));
  std::vector<profiling::HistoryRow> rows;
  for (const profiling::DepthTimes& depth : times()) {
    const Job& job = engine_.workload().step(depth.depth);
    profiling::HistoryRow row{{"date", date},
                              {"run_id", id_of_process()},
                              {"commit", kCommit},
                              {"driver", options.device.driver},
                              {"source", source},
                              {"device", options.device.name},
                              {"preset", settings.preset},
                              {"config_hash", settings.work_hash()},
                              {"batch", settings.batch},
                              {"seq_len", settings.seq_len},
                              {"depth", depth.depth},
                              {"launch", gpu ? gpu_launch : ""},
                              {"startup_s", startup_s_},
                              {"cold_ms", depth.cold_ms},
                              {"peak_mib", in_mib(engine_.workload().plan().device_bytes())},
                              {"loss", last_loss_.at(depth.depth)},
                              {"note", options.note}};
    if (gpu) row["kernels"] = engine_.executor().kernels(job.program);
    if (const auto& warm = depth.warm) {
      row.update({{"warm_ms", warm->median_ms},
                  {"warm_p05_ms", warm->p05_ms},
                  {"warm_p95_ms", warm->p95_ms},
                  {"warm_from_step", warm->from_step},
                  {"warm_steps", warm->steps},
                  {"tokens_per_s", 1e3 * settings.rows_per_step() * settings.seq_len / warm->median_ms},
                  {"tflops", 1e-9 * job.flops * settings.ranks / warm->median_ms}});
      if (gpu) row.update({{"host_us", warm->host_us}, {"gpu_busy_pct", warm->busy_pct}});
    }
    rows.push_back(profiling::as_stored(row));
  }
  return rows;
}

}  // namespace rondo
