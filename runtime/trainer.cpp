#include "runtime/trainer.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <chrono>

#include "profiling/nvtx.hpp"
#include "runtime/metrics.hpp"
#include "runtime/refusal.hpp"
#include "runtime/run.hpp"
#include "runtime/saver.hpp"
#include "runtime/schedule.hpp"
#include "runtime/scoring.hpp"
#include "runtime/settings_text.hpp"

namespace rondo {
namespace {

namespace fs = std::filesystem;

WorkloadSpec with_scoring(const Run& run, const Ranks* ranks) {
  WorkloadSpec spec = run.settings.workload();
  spec.ranks = ranks;
  if (run.dataset.held_out.size() > 0) spec.score_depth = run.settings.deepest();
  return spec;
}

class Trainer {
 public:
  Trainer(const TrainRequest& request, Run& run, TrainObserver& observer)
      : request_(request),
        run_(run),
        settings_(run.settings),
        observer_(observer),
        rows_(run.dataset.training, settings_, run.ranks.index),
        engine_(with_scoring(run, request.ranks), request.options.device,
                settings_.executor_options(request.options.launch)),
        interval_(run.progress.interval),
        first_step_(run.progress.step + 1),
        last_step_(std::min(settings_.steps, request.stop_after.value_or(settings_.steps))) {
    const profiling::Range range("load");
    if (run.start) {
      run.start->fill_weights(engine_);
    } else {
      run.saved->load(engine_, engine_.workload().state());
    }
    if (!run.leads()) return;
    open_folder();
    if (run.branched) save({.latest = true});  // so that it goes on without its mainline
  }

  TrainResult train() {
    announce();
    observer_.started();
    Stepper stepper(engine_, rows_,
                    [&](const Stepper::Step& step, const StepResult& result) { absorb(stepper, step, result); });
    began_ = std::chrono::steady_clock::now();
    const auto [profile_from, profile_to] = request_.profile_steps.value_or(std::pair<Index, Index>{});
    for (Index step = first_step_;; ++step) {
      if (step == std::max(profile_from, first_step_) && step <= profile_to) {
        stepper.drain();
        engine_.executor().set_profiler(true);
      }
      stepper.submit({step, depth_at(settings_, step), rate_at(settings_, step), shortcut_at(settings_, step)},
                     step >= profile_from && step <= profile_to);
      if (step == profile_to) engine_.executor().set_profiler(false);

      const bool last = step == last_step_ || run_.ranks.any(request_.interrupted != nullptr && *request_.interrupted);
      saver_.check(false);
      const bool scores = due(step, settings_.eval_every) && run_.dataset.held_out.size() > 0;
      const bool saves = due(step, settings_.ckpt_every) || last;
      const bool keeps = std::ranges::binary_search(settings_.keep_steps, step);
      if (!scores && !saves && !keeps) continue;
      stepper.drain();
      if (run_.leads()) save({scores && score_is_best(), keeps, saves});
      if (last) break;
    }
    saver_.check(true);
    if (run_.leads()) conclude(stepper);
    return {run_.progress.step, run_.finished(), stepper.times(), run_.progress.step < last_step_};
  }

 private:
  void conclude(const Stepper& stepper) const {
    const auto rows = stepper.history("train", settings_, request_.options);
    profiling::append_history(run_.folder.history(), rows);
    if (!request_.history.empty() &&
        fs::weakly_canonical(request_.history) != fs::weakly_canonical(run_.folder.history())) {
      profiling::append_history(request_.history, rows);
    }
    if (interval_.skipped_in_run() > 0) {
      observer_.message(fmt::format("warning: {} steps were skipped because their loss or gradient was not finite",
                                    interval_.skipped_in_run()));
    }
  }

  [[nodiscard]] bool due(Index step, Index every) const {
    return step == settings_.steps || (every > 0 && step % every == 0);
  }

  [[nodiscard]] double epochs_at(Index step) const {
    return static_cast<double>(step * settings_.rows_per_step()) / static_cast<double>(rows_.rows_per_epoch());
  }

  void open_folder() {
    run_.folder.lock();
    if (!run_.existed && run_.folder.holds_run()) {
      refuse("another rondo has just started a run in {}", run_.folder.path().string());
    }
    metrics_.emplace(run_.folder.metrics(), O_WRONLY | O_CREAT | O_APPEND);
    // Records past the checkpoint will be written again.
    run_.progress.metrics_bytes =
        std::min(run_.progress.metrics_bytes, static_cast<Index>(fs::file_size(run_.folder.metrics())));
    fs::resize_file(run_.folder.metrics(), run_.progress.metrics_bytes);
    write_file(run_.folder.config(), to_toml_file(settings_.to_json()));
    // A damaged latest must not take the place of the good previous one at the next save.
    if (run_.saved && run_.saved->path() != run_.folder.checkpoint("latest"))
      fs::remove(run_.folder.checkpoint("latest"));
    run_.saved.reset();
  }

  void announce() const {
    const Workload& workload = engine_.workload();
    const char* item = run_.progress.unit.item();
    observer_.message(fmt::format("model: {} parameters in {:.0f} MiB; {} steps of {} x {} {}s",
                                  workload.parameters().count(), in_mib(workload.plan().device_bytes()),
                                  settings_.steps, settings_.rows_per_step(), settings_.seq_len, item));
    const Index held_out = run_.dataset.held_out.size();
    observer_.message(fmt::format("data: {} {}s, {:.2f} epochs; {}", run_.dataset.training.size(), item,
                                  epochs_at(settings_.steps),
                                  held_out > 0 ? fmt::format("{} {}s held out", held_out, item)
                                               : "too little to hold any out, so nothing is scored"));
    if (first_step_ > 1) observer_.message(fmt::format("resuming after step {}", first_step_ - 1));
  }

  void absorb(const Stepper& stepper, const Stepper::Step& step, const StepResult& result) {
    run_.progress.step = step.number;
    interval_.add(result);
    skipped_in_a_row_ = result.skipped ? skipped_in_a_row_ + 1 : 0;
    if (skipped_in_a_row_ == settings_.max_skipped_steps) {
      throw std::runtime_error(fmt::format(
          "the loss or gradient was not finite in steps {} to {}, so the run stops; its checkpoints are whole",
          step.number - skipped_in_a_row_ + 1, step.number));
    }
    if (!run_.leads()) return;
    const auto done = static_cast<double>(step.number - first_step_ + 1);
    if (!result.skipped) recent_loss_ += (result.loss - recent_loss_) * std::max(1 / done, 0.1);
    const double step_s = std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count() / done;
    observer_.stepped({step.number, settings_.steps, recent_loss_, step.rate,
                       settings_.rows_per_step() * settings_.seq_len / step_s,
                       step_s * static_cast<double>(last_step_ - step.number)});
    if (!due(step.number, settings_.log_every)) return;
    const Json record = interval_.close(step.number, step.rate, epochs_at(step.number));
    log(record);
    observer_.logged(record, stepper.times());
  }

  void log(const Json& record) {
    const std::string line = record.dump() + "\n";
    metrics_->write(bytes_of(line));
    run_.progress.metrics_bytes += std::ssize(line);
  }

  bool score_is_best() {
    Json record{{"type", "eval"}, {"step", run_.progress.step}};
    record.update(summarize(Window(engine_, run_.dataset.held_out, settings_, 0)));
    const double bpb = record["depths"].back()["bpb"];
    record["depth_gain"] = record["depths"].front()["bpb"].get<double>() - bpb;
    log(record);
    observer_.scored(record);
    if (!(bpb < run_.progress.best_bpb.value_or(INFINITY))) return false;
    run_.progress.best_bpb = bpb;
    return true;
  }

  void save(Saver::Names names) {
    if (!names.best && !names.kept && !names.latest) return;
    run_.progress.interval = interval_.save();
    saver_.save(engine_, settings_, run_.progress, run_.folder, metrics_.value(), names);
  }

  const TrainRequest& request_;
  Run& run_;
  const Settings& settings_;
  TrainObserver& observer_;
  RowOrder rows_;
  Engine engine_;
  Interval interval_;
  Index first_step_, last_step_;
  std::optional<File> metrics_;
  Saver saver_;
  Index skipped_in_a_row_ = 0;
  std::chrono::steady_clock::time_point began_;
  double recent_loss_ = 0;
};

}  // namespace

TrainResult train(const TrainRequest& request, TrainObserver& of_first_rank) {
  TrainObserver nobody;
  TrainObserver& observer = ranks_of(request).index == 0 ? of_first_rank : nobody;
  Run run(request, [&](const std::string& text) { observer.message(text); });
  run.check_ranks_agree(request.options.device);
  const Index done = run.progress.step;
  if (run.finished()) {
    observer.message(fmt::format("the run in {} is already finished, at step {}", request.out.string(), done));
    return {done, true};
  }
  if (request.stop_after && *request.stop_after <= done) {
    observer.message(fmt::format("the run in {} is already at step {}", request.out.string(), done));
    return {done, false};
  }
  TrainResult result = Trainer(request, run, observer).train();
  observer.message(
      result.finished
          ? fmt::format("finished at step {}; the run is in {}", result.step, request.out.string())
          : fmt::format("paused at step {}; continue with: rondo train --out {}", result.step, request.out.string()));
  return result;
}

}  // namespace rondo
