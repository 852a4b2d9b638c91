#include "runtime/selftest.hpp"

#include <fmt/core.h>

#include "tools/options.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

class Selftest final : public Command {
 public:
  explicit Selftest(CLI::App& parent)
      : Command(parent, "selftest", "Check this GPU's training steps against the CPU's",
                "rondo selftest --device cuda:1") {
    takes_device();
  }

  int run() override {
    const Device gpu = device();
    if (gpu.backend != Backend::cuda)
      throw std::invalid_argument("selftest needs a GPU" + (gpu.no_gpu.empty() ? "" : ": " + gpu.no_gpu));
    bool all_hold = true;
    Table table{"<>>>><", {{"relative error in", "logits", "loss", "grads", "update", ""}}};
    for (const SelftestCase& test : selftest(gpu)) {
      Json record{{"case", test.name}};
      std::vector<std::string>& row = table.rows.emplace_back(1, test.name);
      std::string verdict = "ok";
      for (const Agreement& a : test.agreements) {
        record[a.quantity] = a.error;
        row.push_back(fmt::format("{:.1e}", a.error));
        if (!a.holds()) verdict = fmt::format("FAILED: {} of {} is over {}", a.quantity, a.worst_tensor, a.limit);
      }
      row.push_back(verdict);
      record["ok"] = verdict == "ok";
      all_hold = all_hold && verdict == "ok";
      if (json) print_json(record);
    }
    if (!json) print_table(table);
    return all_hold ? 0 : 1;
  }
};

}  // namespace

std::unique_ptr<Command> make_selftest(CLI::App& parent) { return std::make_unique<Selftest>(parent); }

}  // namespace rondo::cli
