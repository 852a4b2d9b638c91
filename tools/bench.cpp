#include "runtime/bench.hpp"

#include "tools/options.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

class Bench final : public Command {
 public:
  explicit Bench(CLI::App& parent)
      : Command(parent, "bench", "Time real training steps, cold and warm: --steps of them at each depth",
                "rondo bench --preset small --depths 1,4") {
    takes_settings(
        {"data", "text_field", "steps", "batch", "seq_len", "accumulate", "seed", "lr", "optimizer", "depths"});
    option("--history", history_, "FILE", "where the rows are appended; history.tsv by default");
    takes_note();
    takes_device();
    takes_launch();
  }

  int run() override {
    const RunOptions options = run_options();
    Layers all = layers();
    Json defaults{{"steps", options.device.backend == Backend::cuda ? 200 : 6}};
    if (const ModelConfig c = make_settings(all).model; c.looped() && !c.dual_trajectory) defaults["depths"] = "all";
    all.insert(all.begin(), defaults);
    const Settings settings = make_settings(all);
    profiling::check_appendable(history_);
    const auto rows = bench(settings, options);
    if (json) {
      std::ranges::for_each(rows, print_json);
    } else {
      print_table(history_table(rows));
    }
    profiling::append_history(history_, rows);
    return 0;
  }

 private:
  std::string history_ = "history.tsv";
};

}  // namespace

std::unique_ptr<Command> make_bench(CLI::App& parent) { return std::make_unique<Bench>(parent); }

}  // namespace rondo::cli
