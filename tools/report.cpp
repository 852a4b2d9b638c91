#include "runtime/report.hpp"

#include "tools/options.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

class Report final : public Command {
 public:
  explicit Report(CLI::App& parent)
      : Command(parent, "report", "Write one HTML page of plots and tables, which needs no network",
                "rondo report runs/first runs/depth --history history.tsv --out report.html") {
    option("RUN", runs_, "DIR", "run and experiment folders");
    option("--history", history_, "FILE", "a history file, for its trend");
    option("--out", out_, "FILE.html", "the page", true);
  }

  int run() override {
    std::vector<std::filesystem::path> sources(runs_.begin(), runs_.end());
    if (!history_.empty()) sources.emplace_back(history_);
    if (sources.empty())
      throw std::invalid_argument("there is nothing to report on: name a run, an experiment or --history");
    check_overwritable(out_, ".htm");
    write_file(out_, rondo::make_report(sources));
    say("wrote " + out_);
    if (json) print_json({{"out", out_}});
    return 0;
  }

 private:
  std::vector<std::string> runs_;
  std::string history_, out_;
};

}  // namespace

std::unique_ptr<Command> make_report(CLI::App& parent) { return std::make_unique<Report>(parent); }

}  // namespace rondo::cli
