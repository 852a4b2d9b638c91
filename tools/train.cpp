#include <fmt/format.h>
#include <unistd.h>

#include <charconv>
#include <chrono>

#include "runtime/corpus_paths.hpp"
#include "runtime/launcher.hpp"
#include "runtime/refusal.hpp"
#include "runtime/scoring.hpp"
#include "runtime/settings_text.hpp"
#include "runtime/trainer.hpp"
#include "tools/options.hpp"
#include "tools/output.hpp"
#include "tools/supervision.hpp"

namespace rondo::cli {
namespace {

std::pair<Index, Index> parse_range(std::string_view text) {
  const auto number = [](std::string_view digits) {
    Index value = 0;
    return std::from_chars(digits.begin(), digits.end(), value).ptr == digits.end() ? value : 0;
  };
  const auto colon = text.find(':');
  const std::pair range{number(text.substr(0, colon)),
                        colon == std::string_view::npos ? 0 : number(text.substr(colon + 1))};
  if (range.first >= 1 && range.second >= range.first) return range;
  refuse("--profile-steps is \"{}\"; it must be A:B, with 1 <= A <= B", text);
}

std::string describe(const TrainStatus& s) {
  const auto left = std::llround(s.seconds_left);
  return fmt::format("step {}/{}  loss {:.4f}  lr {:.2e}  {:.0f} tokens/s  {}:{:02}:{:02} left", s.step, s.steps,
                     s.loss, s.rate, s.tokens_per_s, left / 3600, left / 60 % 60, left % 60);
}

void say_timers(const std::vector<profiling::DepthTimes>& times) {
  for (const profiling::DepthTimes& t : times) {
    std::string line = fmt::format("  depth {}: cold {:.3f} ms (step {})", t.depth, t.cold_ms, t.cold_step);
    if (const auto& w = t.warm) {
      line += fmt::format("; warm {:.3f} ms, 5-95 % {:.3f}-{:.3f} ({} of steps {}-{})", w->median_ms, w->p05_ms,
                          w->p95_ms, w->steps, w->from_step, w->to_step);
    }
    say(line);
  }
}

class Train final : public Command, TrainObserver {
 public:
  explicit Train(CLI::App& parent)
      : Command(parent, "train", "Train a model, or continue the run in --out",
                "rondo train --preset nano --rand-depth --steps 300 --data books.txt --out runs/first") {
    option("--out", out_, "DIR", "the run's folder", true);
    takes_settings({"data", "eval", "text_field", "init", "steps", "batch", "seq_len", "accumulate", "seed", "lr",
                    "optimizer", "depths", "log_every", "eval_every", "eval_bytes", "ckpt_every"});
    option("--branch-from", branch_from_, "MODEL",
           "start a run of --steps from this checkpoint of a longer one, before its anneal");
    option("--stop-after", stop_after_, "STEP", "save and pause after this step");
    flag("--timers", timers_, "print cold and warm step times with every log record");
    flag("--guard", guard_, "restart from the last checkpoint after a crash, five times at most");
    flag("--detach", detach_, "return once training has started, and leave it running");
    option("--log", log_, "FILE", "append all output here too; DIR/train.log with --detach");
    option("--history", history_, "FILE", "append the times here too, besides DIR/history.tsv");
    option("--profile-steps", profile_steps_, "A:B",
           "run these steps one at a time, between the profiler's start and stop");
    takes_note();
    takes_device();
    takes_launch();
  }

  int run() override {
    const std::unique_ptr<Ranks> ranks = join_ranks();
    if (ranks && (guard_ || detach_))
      refuse("--guard and --detach are for one process; restart or detach the launcher instead");
    const bool leads = !ranks || ranks->index == 0;
    if (leads) open_log();
    Supervision& supervision = supervision_.emplace(detach_, guard_, log_);
    if (const std::optional<int> status = supervision.begin()) return *status;

    TrainRequest request{out_, layers(), {}, history_, stop_after_, {}, pause_on_signals(), branch_from_, ranks.get()};
    request.options = run_options();
    if (ranks) request.options.device = device_of_rank(request.options.device, *ranks);
    if (!profile_steps_.empty()) request.profile_steps = parse_range(profile_steps_);
    const TrainResult result = train(request, *this);
    if (!leads) return 0;
    if (timers_ && !result.finished) say_timers(result.times);
    if (json) {
      print_json({{"type", "end"}, {"step", result.step}, {"finished", result.finished}});
    } else if (result.finished && !last_scores_.is_null()) {
      print_scores(last_scores_);
    }
    return result.interrupted ? supervision.paused_status() : 0;
  }

 private:
  /// One inside the run's folder must wait until that is a run.
  void open_log() {
    if (log_.empty() && detach_) log_ = std::filesystem::path(out_) / "train.log";
    if (log_.empty()) return;
    const bool inside = lies_in(log_, out_);
    const std::filesystem::path kind = std::filesystem::path(log_).extension();
    if (inside && kind != ".log" && kind != ".txt") refuse("a log inside the run's folder must end in .log or .txt");
    const RunFolder folder(out_);
    if (inside) {
      keep_log(log_, folder.config());
      return;
    }
    Layers all = layers();
    if (folder.holds_run()) {
      all.push_back(read_toml(folder.config()));
    } else if (!branch_from_.empty()) {
      all.push_back(open_model(branch_from_, say)->settings().to_json());
    }
    for (const Json& layer : all) check_outside_data(log_, layer);
    keep_log(log_);
  }

  void message(const std::string& text) override { say(text); }

  void started() override {
    supervision_.value().started();
    terminal_ = isatty(STDERR_FILENO) != 0;
  }

  void stepped(const TrainStatus& status) override {
    status_ = status;
    const auto now = std::chrono::steady_clock::now();
    if (now - shown_ < std::chrono::milliseconds(terminal_ ? 200 : 30'000)) return;
    shown_ = now;
    (terminal_ ? show_status : say)(describe(status));
  }

  void logged(const Json& record, const std::vector<profiling::DepthTimes>& times) override {
    shown_ = std::chrono::steady_clock::now();
    status_.loss = record["loss"].is_null() ? NAN : record["loss"].get<double>();
    say(describe(status_));
    if (timers_) say_timers(times);
    if (json) print_json(record);
  }

  void scored(const Json& record) override {
    last_scores_ = record;
    std::vector<double> curve;
    for (const Json& depth : record["depths"]) curve.push_back(depth["bpb"]);
    say(fmt::format("step {}: {}{}, on {} held-out {}s: {:.4f}", status_.step, unit_of(record).of_loss(),
                    curve.size() > 1 ? " by depth" : "", record["bytes"].get<Index>(), unit_of(record).item(),
                    fmt::join(curve, " ")));
    if (json) print_json(record);
  }

  std::string out_, branch_from_, history_, profile_steps_, log_;
  std::optional<Supervision> supervision_;
  std::optional<Index> stop_after_;
  bool timers_ = false, guard_ = false, detach_ = false, terminal_ = false;
  std::chrono::steady_clock::time_point shown_ = std::chrono::steady_clock::now();
  TrainStatus status_;
  Json last_scores_;
};

}  // namespace

std::unique_ptr<Command> make_train(CLI::App& parent) { return std::make_unique<Train>(parent); }

}  // namespace rondo::cli
