#include <unistd.h>

#include "runtime/evaluation.hpp"
#include "tools/options.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

class Eval final : public Command {
 public:
  explicit Eval(CLI::App& parent)
      : Command(parent, "eval", "Measure a model at each depth, and say whether depth pays",
                "rondo eval runs/first --data other.txt") {
    takes_model();
    option("--data", data_, "PATH", "files to score; the run's own held-out data by default");
    option("--eval-depths", depths_, "1,2,..", "1 to the deepest trained by default; deeper ones are extrapolated");
    takes_settings({"text_field", "batch", "seq_len", "eval_bytes"});
    takes_exit();
    takes_device();
    takes_launch();
  }

  int run() override {
    const Json scores = evaluate({model, layers(), data_, depths_, device(), launch(), exit_policy()}, say);
    (json ? print_json : print_scores)(scores);
    const bool whole_frontier = scores.contains("frontier") && data_.empty() && !exit_policy()->threshold;
    if (whole_frontier && std::filesystem::is_directory(model) && access(model.c_str(), W_OK) == 0)
      keep_frontier(RunFolder(model), scores);
    return 0;
  }

 private:
  std::vector<std::string> data_;
  std::vector<int> depths_;
};

}  // namespace

std::unique_ptr<Command> make_eval(CLI::App& parent) { return std::make_unique<Eval>(parent); }

}  // namespace rondo::cli
