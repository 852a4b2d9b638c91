#include "runtime/export.hpp"

#include "tools/options.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

class Export final : public Command {
 public:
  explicit Export(CLI::App& parent)
      : Command(parent, "export", "Write a moe-base as a folder that Hugging Face transformers loads as Qwen3-MoE",
                "rondo export runs/moe --out qwen") {
    takes_model();
    option("--out", out_, "DIR", "a new or empty folder", true);
  }

  int run() override {
    export_qwen3_moe(*open_model(model, say), out_);
    say("wrote " + out_);
    if (json) print_json({{"out", out_}});
    return 0;
  }

 private:
  std::string out_;
};

}  // namespace

std::unique_ptr<Command> make_export(CLI::App& parent) { return std::make_unique<Export>(parent); }

}  // namespace rondo::cli
