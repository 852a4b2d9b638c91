#include <fmt/core.h>

#include "graphs/dependencies.hpp"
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
    const Settings settings = make_settings(layers());
    WorkloadSpec spec = settings.workload();
    spec.score_depth = settings.deepest();
    const Workload workload(spec, device_ == "cpu" ? Backend::cpu : Backend::cuda);
    if (!dot_.empty()) write_file(dot_, to_dot(workload.step(settings.deepest()).program));

    const auto mib = [](Index bytes) { return static_cast<double>(bytes) / (1 << 20); };
    const MemoryPlan& plan = workload.plan();
    const char* backend = device_ == "cpu" ? "cpu" : "cuda";
    const int tokens = settings.rows_per_step() * settings.seq_len;
    Json depths = Json::array();
    Table table{">>>", {{"depth", "ops", "GFLOP a step"}}};
    for (const int depth : settings.depths) {
      const Job& step = workload.step(depth);
      depths.push_back({{"depth", depth}, {"ops", step.program.ops().size()}, {"flops", step.flops}});
      table.rows.push_back(
          {std::to_string(depth), std::to_string(step.program.ops().size()), fmt::format("{:.1f}", step.flops * 1e-9)});
    }
    if (json) {
      print_json({{"parameters", workload.parameters().count()},
                  {"device", backend},
                  {"peak_mib", mib(plan.device_bytes())},
                  {"state_mib", mib(plan.persistent_bytes)},
                  {"activations_mib", mib(plan.transient_bytes)},
                  {"tokens_per_step", tokens},
                  {"depths", depths}});
      return 0;
    }
    print(fmt::format("parameters: {}", workload.parameters().count()));
    print(fmt::format(
        "memory on {}: {:.1f} MiB ({:.1f} of weights, gradients and optimizer state, {:.1f} of activations)", backend,
        mib(plan.device_bytes()), mib(plan.persistent_bytes), mib(plan.transient_bytes)));
    print(fmt::format("tokens a step: {}", tokens));
    print_table(table);
    return 0;
  }

 private:
  std::string device_ = "cuda", dot_;
};

}  // namespace

std::unique_ptr<Command> make_plan(CLI::App& parent) { return std::make_unique<Plan>(parent); }

}  // namespace rondo::cli
