#include "runtime/plan.hpp"

#include <fmt/core.h>

#include "tools/options.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

class Plan final : public Command {
 public:
  explicit Plan(CLI::App& parent)
      : Command(parent, "plan", "Count parameters, memory and FLOPs, with no GPU and no allocation",
                "rondo plan --preset base --batch 32 --dot step.dot") {
    takes_settings({"batch", "seq_len", "accumulate", "optimizer", "depths"});
    option("--device", device_, "NAME", "cpu counts its float32 memory; by default, a GPU's");
    option("--dot", dot_, "FILE", "draw the deepest step, for Graphviz");
  }

  int run() override {
    if (device_ != "cpu" && device_ != "auto" && !device_.starts_with("cuda")) choose_device(device_);  // to refuse it
    const Json p = plan(make_settings(layers()), device_ == "cpu" ? Backend::cpu : Backend::cuda, dot_);
    if (json) {
      print_json(p);
      return 0;
    }
    print("parameters: " + cell(p["parameters"]));
    print(fmt::format("memory on {}: {} MiB ({} of weights, gradients and optimizer state, {} of activations)",
                      cell(p["device"]), cell(p["peak_mib"], 1), cell(p["state_mib"], 1),
                      cell(p["activations_mib"], 1)));
    print("tokens a step: " + cell(p["tokens_per_step"]));
    Table table{">>>", {{"depth", "ops", "GFLOP a step"}}};
    for (const Json& d : p["depths"])
      table.rows.push_back({cell(d["depth"]), cell(d["ops"]), cell(d["flops"].get<double>() * 1e-9, 1)});
    print_table(table);
    return 0;
  }

 private:
  std::string device_ = "cuda", dot_;
};

}  // namespace

std::unique_ptr<Command> make_plan(CLI::App& parent) { return std::make_unique<Plan>(parent); }

}  // namespace rondo::cli
