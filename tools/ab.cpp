#include "runtime/experiment.hpp"
#include "tools/options.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

class Ab final : public Command {
 public:
  explicit Ab(CLI::App& parent)
      : Command(parent, "ab",
                "Train arms over several seeds and compare them; run it again to go on after an interruption",
                "rondo ab --protocol depth --preset nano --steps 300 --data books.txt --out runs/depth") {
    option("--out", out_, "DIR", "the experiment's folder", true);
    option("--protocol", protocol_, "NAME",
           "depth, the default: arms A0 to A5; latent-loop: the three MoEs at one budget");
    option("--arms", arms_, "FILE.toml",
           "your own arms instead, a [section] of settings each; the first is the reference");
    option("--seeds", seeds_, "N", "how many, counting up from --seed; 5 by default");
    option("--budget", budget_, "NAME", "what the arms get equally: steps, the default, or flops");
    takes_settings({"data", "eval", "text_field", "steps", "batch", "seq_len", "accumulate", "seed", "lr", "optimizer",
                    "log_every", "eval_every", "eval_bytes", "ckpt_every"});
    takes_device();
  }

  int run() override {
    if (!protocol_.empty() && !arms_.empty()) throw std::invalid_argument("give either --protocol or --arms");
    if (!protocol_.empty() && protocol_ != "depth" && protocol_ != "latent-loop")
      throw std::invalid_argument("--protocol is " + protocol_ + "; it must be depth or latent-loop");
    if (budget_ != "steps" && budget_ != "flops")
      throw std::invalid_argument("--budget is " + budget_ + "; it must be steps or flops");
    const Json result =
        run_experiment({out_, layers(), arms_, static_cast<int>(seeds_.value_or(5)), budget_ == "flops", run_options(),
                        pause_on_signals(), protocol_ == "latent-loop" ? Protocol::latent_loop : Protocol::depth},
                       say);
    if (result.is_null()) {
      say("paused; the same command goes on from here");
      return 1;
    }
    if (json) {
      print_json(result);
    } else {
      print_table(arm_table(result));
      print_table(budget_table(result));
      print(arm_conclusion(result));
    }
    return 0;
  }

 private:
  std::string out_, protocol_, arms_, budget_ = "steps";
  std::optional<Index> seeds_;
};

}  // namespace

std::unique_ptr<Command> make_ab(CLI::App& parent) { return std::make_unique<Ab>(parent); }

}  // namespace rondo::cli
