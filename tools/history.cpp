#include "profiling/history.hpp"

#include <fmt/core.h>

#include "tools/options.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

using profiling::Comparison;

std::string describe(const Comparison& c) {
  const std::string depth = "depth " + c.row["depth"].dump();
  if (c.row["warm_ms"].is_null()) return depth + ": no warm steps to compare";
  const double ms = c.row["warm_ms"];
  if (c.earlier_rows == 0) return fmt::format("{}: {:.3f} ms; there are no earlier comparable rows", depth, ms);
  return fmt::format("{}: {:.3f} ms against {:.3f}, the median of {} earlier: {:+.1f} %{}", depth, ms,
                     c.earlier_median_ms, c.earlier_rows, 100 * (ms / c.earlier_median_ms - 1),
                     c.slower() ? ", SLOWER" : "");
}

class History final : public Command {
 public:
  explicit History(CLI::App& parent) : Command(parent, "history", "Show a history file", "rondo history --check") {
    option("FILE", file_, "PATH", "history.tsv by default");
    flag("--check", check_,
         "exit 1 if a row of the newest run is over 5 % slower than the median of earlier comparable ones");
  }

  int run() override {
    const auto rows = profiling::read_history(file_);
    if (rows.empty()) say(file_ + " has no rows");
    if (check_) return check(rows);
    if (json) {
      std::ranges::for_each(rows, print_json);
    } else if (!rows.empty()) {
      print_table(history_table(rows));
    }
    return 0;
  }

 private:
  [[nodiscard]] int check(std::span<const Json> rows) const {
    const auto comparisons = profiling::compare_newest(rows);
    for (const Comparison& c : comparisons) {
      if (!json) {
        print(describe(c));
        continue;
      }
      print_json({{"run_id", c.row["run_id"]},
                  {"depth", c.row["depth"]},
                  {"warm_ms", c.row["warm_ms"]},
                  {"earlier_rows", c.earlier_rows},
                  {"earlier_median_ms", c.earlier_rows > 0 ? Json(c.earlier_median_ms) : Json()},
                  {"slower", c.slower()}});
    }
    return std::ranges::any_of(comparisons, &Comparison::slower) ? 1 : 0;
  }

  std::string file_ = "history.tsv";
  bool check_ = false;
};

}  // namespace

std::unique_ptr<Command> make_history(CLI::App& parent) { return std::make_unique<History>(parent); }

}  // namespace rondo::cli
