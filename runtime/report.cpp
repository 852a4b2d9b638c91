#include "runtime/report.hpp"

#include <fmt/format.h>

#include <set>

#include "profiling/history.hpp"
#include "runtime/metrics.hpp"
#include "runtime/plot.hpp"
#include "runtime/refusal.hpp"
#include "runtime/run_folder.hpp"
#include "runtime/scaling.hpp"
#include "runtime/scoring.hpp"
#include "runtime/tables.hpp"

namespace rondo {
namespace {

namespace fs = std::filesystem;

constexpr const char* kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>rondo report</title>
<style>
body { font: 14px sans-serif; margin: 2em auto; padding: 0 1em; max-width: 1180px; color: #222; background: white }
svg { max-width: 100%; height: auto; vertical-align: top }
div { overflow-x: auto } h2, h3 { overflow-wrap: anywhere }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 3px 8px; border-bottom: 1px solid #ddd; text-align: left; white-space: nowrap } .number { text-align: right }
</style>
<h1>rondo report</h1>
)";

double number(const Json& value) { return value.is_number() ? value.get<double>() : NAN; }

std::string element(const char* tag, std::string_view text) {
  return fmt::format("<{0}>{1}</{0}>\n", tag, escaped(text));
}

std::string html_of(const Table& table) {
  if (table.rows.empty()) return "";
  std::string html = "<div><table>\n";
  for (const auto& row : table.rows) {
    html += "<tr>";
    for (std::size_t i = 0; i < row.size(); ++i) {
      html += fmt::format("<{0}{1}>{2}</{0}>", &row == table.rows.data() ? "th" : "td",
                          table.alignment[i] == '>' ? R"( class="number")" : "", escaped(row[i]));
    }
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

std::set<fs::path> entries_of(const fs::path& folder) {
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

class Report {
 public:
  void add(const fs::path& source) {
    if (!fs::is_directory(source)) {
      add_history(source);
    } else if (fs::exists(source / "ab.json")) {
      add_experiment(source);
    } else if (fs::exists(RunFolder(source).metrics())) {
      add_run(RunFolder(source), source.string());
      runs_.push_back(source);
    } else {
      refuse("{} is neither a run nor a finished experiment", source.string());
    }
  }

  std::string html() {
    for (Plot* plot : {&held_out_, &depths_, &frontiers_})
      plot->y_label = fmt::format("{}", fmt::join(units_, ", or "));
    return kHead + losses_.svg() + held_out_.svg() + depths_.svg() + times_.svg() + frontiers_.svg() + scaling() +
           sections_ + "</html>\n";
  }

 private:
  /// If there are runs enough to try a fit.
  [[nodiscard]] std::string scaling() const {
    if (runs_.size() < 6) return "";
    Json fit;
    try {
      fit = fit_runs(runs_);
    } catch (const std::invalid_argument& why) {
      return element("p", fmt::format("There is no scaling fit: {}.", why.what()));
    }
    Plot plot{"Compute-optimal frontiers", "log10 of training FLOPs; bars are 95 % intervals", fit["unit"]};
    for (const Json& arch : fit["architectures"]) {
      Series inside{arch["arch"]}, whole{inside.name + ", extrapolated", {}, true};
      for (const Json& p : arch["frontier"]) {
        const Json& loss = p["loss"];
        whole.points.push_back({std::log10(number(p["compute"])), number(loss["value"]),
                                std::fmax(number(loss["high"]) - number(loss["low"]), 0) / 2});
        if (!p["extrapolated"]) inside.points.push_back(whole.points.back());
      }
      plot.series.insert(plot.series.end(), {inside, whole});
    }
    std::string html = element("h2", "Scaling") + plot.svg();
    for (const auto& [title, table] : fit_tables(fit)) html += element("h3", title) + html_of(table);
    return html;
  }

  /// Returns its last scores.
  Json add_curves(const RunFolder& run, const std::string& name) {
    Series loss{name}, held_out{name};
    Json scores;
    read_log(run.metrics(), [&](const Json& record) {
      if (record.at("type") == "train") loss.points.push_back({number(record.at("step")), number(record.at("loss"))});
      if (record["type"] != "eval") return;
      held_out.points.push_back({number(record.at("step")), number(record.at("depths").back().at("bpb"))});
      scores = record;
    });
    if (!scores.is_null()) units_.insert(unit_of(scores).of_loss());
    losses_.series.push_back(loss);
    if (held_out.points.size() > 1) held_out_.series.push_back(held_out);  // one score is no curve
    return scores;
  }

  void add_run(const RunFolder& run, const std::string& name) {
    sections_ += element("h2", name);
    if (const Json scores = add_curves(run, name); !scores.is_null()) {
      Series curve{name};
      for (const Json& d : scores["depths"]) {
        curve.points.push_back(
            {number(d.at("depth")), number(judged_bpb(d)), 2 * std::fmax(number(d.at("paired_se")), 0)});
      }
      if (curve.points.size() > 1) depths_.series.push_back(curve);
      sections_ += element("h3", fmt::format("Depths at step {}, on {} held-out {}s", cell(scores["step"]),
                                             cell(scores.at("bytes")), unit_of(scores).item())) +
                   html_of(depth_table(scores));
    }
    for (const fs::path& file : entries_of(run.path())) {
      if (file.filename().string().starts_with("frontier-") && file.extension() == ".json")
        add_frontier(read_json(file), name);
    }
    if (!fs::exists(run.history())) return;
    const auto rows = profiling::read_history(run.history());
    Series warm{name + ", warm"}, cold{name + ", cold", {}, true};
    for (const Json& row : rows) {
      if (row["run_id"] != rows.back()["run_id"]) continue;
      warm.points.push_back({number(row["depth"]), number(row["warm_ms"])});
      cold.points.push_back({number(row["depth"]), number(row["cold_ms"])});
    }
    times_.series.insert(times_.series.end(), {warm, cold});
    sections_ += element("h3", "Step times") + html_of(history_table(rows));
  }

  void add_frontier(const Json& frontier, const std::string& name) {
    const std::string policy = fmt::format("{} by {}", cell(frontier.at("rule")), cell(frontier.at("scope")));
    Series exits{name + ", " + policy}, fixed{"fixed depths on the same bytes", {}, true};
    for (const Json& p : frontier.at("points"))
      exits.points.push_back({number(p.at("flops_per_byte")) * 1e-6, number(p.at("bpb"))});
    for (const Json& p : frontier.at("fixed"))
      fixed.points.push_back({number(p.at("flops_per_byte")) * 1e-6, number(p.at("bpb"))});
    frontiers_.series.insert(frontiers_.series.end(), {exits, fixed});
    sections_ += element("h3", fmt::format("Early exit at step {}: {}", cell(frontier.at("step")), policy)) +
                 html_of(frontier_table(frontier)) + element("p", frontier_conclusion(frontier));
  }

  void add_experiment(const fs::path& folder) {
    const Json experiment = read_json(folder / "ab.json");
    Plot curves{"Depth curves of the arms",
                "depth",
                fmt::format("{}, mean over seeds", unit_of(experiment).of_loss()),
                {},
                true};
    for (const Json& arm : experiment.at("arms")) {
      Series& curve = curves.series.emplace_back(Series{arm.at("arm")});
      for (const Json& bpb : arm.at("curve"))
        curve.points.push_back({static_cast<double>(curve.points.size() + 1), number(bpb)});
      const fs::path runs = folder / fs::path(curve.name).filename();
      if (!fs::is_directory(runs) || fs::is_empty(runs)) continue;
      const fs::path first = *entries_of(runs).begin();
      add_curves(RunFolder(first), curve.name + ", " + first.filename().string());
    }
    sections_ += element("h2", folder.string()) + html_of(arm_table(experiment)) + html_of(budget_table(experiment)) +
                 element("p", arm_conclusion(experiment));
    if (std::ranges::any_of(curves.series, [](const Series& s) { return s.points.size() > 1; }))
      sections_ += curves.svg();
  }

  /// A line for each kind of work that was timed more than once, against its own first time.
  void add_history(const fs::path& file) {
    constexpr std::size_t kMostRows = 200, kMostLines = 14;
    const auto rows = profiling::read_history(file);
    std::map<std::string, std::vector<double>> by_work;
    for (const Json& r : rows) {
      if (r["warm_ms"].is_null()) continue;
      by_work[fmt::format("{} {} {}x{} depth {} {} {}, {}", cell(r["source"]), cell(r["preset"]), cell(r["batch"]),
                          cell(r["seq_len"]), cell(r["depth"]), cell(r["launch"]), cell(r["config_hash"]),
                          cell(r["device"]))]
          .push_back(r["warm_ms"]);
    }
    Plot trend{"Trend of warm step times", "run of that work", "% of its first time", {}, true};
    for (const auto& [work, times] : by_work) {
      Series& line = trend.series.emplace_back(Series{work});
      for (const double ms : times)
        line.points.push_back({static_cast<double>(line.points.size() + 1), 100 * ms / times[0]});
    }
    std::ranges::stable_sort(trend.series, std::greater{}, [](const Series& s) { return s.points.size(); });
    trend.series.resize(std::min(trend.series.size(), kMostLines));
    const std::size_t shown = std::min(rows.size(), kMostRows);
    sections_ += element("h2", file.string()) + trend.svg() +
                 element("h3", fmt::format("The newest {} of {} rows", shown, rows.size())) +
                 html_of(history_table(std::span(rows).last(shown)));
  }

  Plot losses_{"Training loss", "step", "nats"};
  Plot held_out_{"Held-out loss at the deepest depth", "step"};
  Plot depths_{"Depth curve", "depth; bars are two standard errors of the step to it", "", {}, true};
  Plot times_{"Step times", "depth", "ms", {}, true};
  Plot frontiers_{"Early-exit frontier", "MFLOP a byte"};
  std::set<std::string> units_;
  std::vector<fs::path> runs_;
  std::string sections_;
};

}  // namespace

std::string make_report(std::span<const fs::path> sources) {
  Report report;
  for (const fs::path& source : sources) {
    try {
      report.add(source);
    } catch (const Json::exception& error) {
      refuse("{} holds a damaged record: {}", source.string(), error.what());
    }
  }
  return report.html();
}

}  // namespace rondo
