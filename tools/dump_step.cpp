#include "runtime/corpus_paths.hpp"
#include "runtime/step_dump.hpp"
#include "tools/options.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

class DumpStep final : public Command {
 public:
  explicit DumpStep(CLI::App& parent)
      : Command(parent, "dump-step", "Write one optimizer step laid open, for benches/twin/check.py",
                "rondo dump-step --preset nano --batch 2 --data books.txt --depth 3 --out step.safetensors") {
    option("--out", out_, "FILE", "the safetensors file to write", true);
    takes_settings({"data", "init", "batch", "seq_len", "accumulate", "seed", "lr", "optimizer"});
    takes_depth();
    takes_device();
    takes_launch();
  }

  int run() override {
    const Start start(layers(), say);
    if (start.settings.data.empty())
      throw std::invalid_argument("there is nothing to train on: name a file with --data");
    check_outside_data(out_, start.settings.to_json());
    if (start.init && lies_in(out_, start.init->path()))
      refuse("--out would overwrite {}", start.init->path().string());
    const StepDump dump = dump_step(start, Corpus(start.settings.data, start.settings), device(), launch());
    dump.write(out_);
    say("wrote " + out_);
    if (json)
      print_json({{"out", out_}, {"depth", start.settings.deepest()}, {"loss", dump.tensors.at("loss").values[0]}});
    return 0;
  }

 private:
  std::string out_;
};

}  // namespace

std::unique_ptr<Command> make_dump_step(CLI::App& parent) { return std::make_unique<DumpStep>(parent); }

}  // namespace rondo::cli
