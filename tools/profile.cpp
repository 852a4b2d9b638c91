#include "runtime/profile.hpp"

#include <fmt/core.h>

#include "tools/options.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

class ProfileStep final : public Command {
 public:
  explicit ProfileStep(CLI::App& parent)
      : Command(parent, "profile", "Show where the time of a warm step goes, op by op",
                "rondo profile --preset small --depth 4 --trace step.json") {
    takes_settings({"data", "batch", "seq_len", "accumulate", "seed", "optimizer"});
    takes_depth();
    flag("--serial", serial_, "run the ops one after another, so that each has the GPU to itself");
    flag("--kernels", kernels_, "list the kernels of each op");
    option("--trace", trace_, "FILE", "write a timeline that Perfetto opens");
    takes_device();
  }

  int run() override {
    const Profile p = profile(make_settings(layers()), device(), serial_);
    if (!trace_.empty()) write_file(trace_, p.timeline.dump());
    double total_us = 0;
    double critical_us = 0;
    for (const OpProfile& op : p.ops) {
      total_us += op.us;
      critical_us += op.critical_us;
    }
    Table table{"<>>>>>>", {{"op", "calls", "us", "share", "on critical path", "achieved", "of ceiling"}}};
    for (const OpProfile& op : p.ops) add(table, op, op.us / total_us, p.ceilings);
    if (json) {
      print_json({{"depth", p.depth},
                  {"from_step", p.from_step},
                  {"to_step", p.to_step},
                  {"kernels", p.kernels},
                  {"step_us", p.step_us},
                  {"busy_pct", 100 * p.busy_us / p.step_us},
                  {"critical_us", critical_us},
                  {"ceiling_tflops", p.ceilings.tflops},
                  {"ceiling_gb_per_s", p.ceilings.gb_per_s}});
      return 0;
    }
    print_table(table);
    print(fmt::format("depth {}, mean of steps {}-{}: {:.1f} us a step, {:.1f} % busy, critical path {:.1f} us{}",
                      p.depth, p.from_step, p.to_step, p.step_us, 100 * p.busy_us / p.step_us, critical_us,
                      p.kernels > 0 ? fmt::format(", {} kernels", p.kernels) : ""));
    print(fmt::format("measured ceilings: {:.4g} TFLOP/s, {:.0f} GB/s", p.ceilings.tflops, p.ceilings.gb_per_s));
    return 0;
  }

 private:
  void add(Table& table, const OpProfile& op, double share, const Ceilings& ceilings) const {
    const double of_compute = op.tflops() / ceilings.tflops;
    const double of_memory = op.gb_per_s() / ceilings.gb_per_s;
    if (json) {
      print_json({{"op", op.name},
                  {"calls", op.calls},
                  {"us", op.us},
                  {"share_pct", 100 * share},
                  {"critical_us", op.critical_us},
                  {"tflops", op.tflops()},
                  {"gb_per_s", op.gb_per_s()},
                  {"ceiling_pct", 100 * std::max(of_compute, of_memory)},
                  {"kernel_us", op.kernel_us}});
    }
    table.rows.push_back({op.name, std::to_string(op.calls), fmt::format("{:.1f}", op.us),
                          fmt::format("{:.1f} %", 100 * share), fmt::format("{:.1f}", op.critical_us),
                          of_compute > of_memory ? fmt::format("{:.3g} TFLOP/s", op.tflops())
                                                 : fmt::format("{:.0f} GB/s", op.gb_per_s()),
                          fmt::format("{:.0f} %", 100 * std::max(of_compute, of_memory))});
    if (!kernels_) return;
    for (const auto& [kernel, us] : op.kernel_us) table.rows.push_back({"  " + kernel, "", fmt::format("{:.1f}", us)});
  }

  bool serial_ = false;
  bool kernels_ = false;
  std::string trace_;
};

}  // namespace

std::unique_ptr<Command> make_profile(CLI::App& parent) { return std::make_unique<ProfileStep>(parent); }

}  // namespace rondo::cli
