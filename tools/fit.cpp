#include "runtime/scaling.hpp"
#include "tools/options.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

class Fit final : public Command {
 public:
  explicit Fit(CLI::App& parent)
      : Command(parent, "fit", "Fit loss to size and tokens for each architecture, and compare their frontiers",
                "rondo fit runs/ladder/* --loss 1.6") {
    option("RUN", runs_, "DIR", "finished runs: three sizes and three budgets of each architecture");
    option("--loss", loss_, "L", "at which to give the compute saved; several along the frontier by default");
  }

  int run() override {
    const Json fit = fit_runs(std::vector<std::filesystem::path>(runs_.begin(), runs_.end()), loss_);
    if (json) {
      print_json(fit);
      return 0;
    }
    for (const auto& [title, table] : fit_tables(fit)) {
      print(title);
      print_table(table);
      print("");
    }
    return 0;
  }

 private:
  std::vector<std::string> runs_;
  std::optional<double> loss_;
};

}  // namespace

std::unique_ptr<Command> make_fit(CLI::App& parent) { return std::make_unique<Fit>(parent); }

}  // namespace rondo::cli
