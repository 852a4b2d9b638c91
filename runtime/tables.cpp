#include "runtime/tables.hpp"

#include <fmt/format.h>

#include "runtime/scoring.hpp"

namespace rondo {
namespace {

std::string percent(const Json& share) {
  return share.is_null() ? "-" : fmt::format("{:.0f} %", 100 * share.get<double>());
}

std::string threshold_of(const Json& point) {
  return point.at("threshold").is_null() ? "never" : fmt::format("{:g}", point["threshold"].get<double>());
}

std::string megaflops(const Json& point) { return cell(point.at("flops_per_byte").get<double>() * 1e-6, 2); }

std::string loss_heading(const Json& scores) { return unit_of(scores).tokens ? "nats" : "bpb"; }

std::string general(const Json& value) {
  return value.is_number() && std::isfinite(value.get<double>()) ? fmt::format("{:.4g}", value.get<double>()) : "-";
}

std::string with_interval(const Json& x) {
  return fmt::format("{} ({} to {})", general(x["value"]), general(x["low"]), general(x["high"]));
}

}  // namespace

std::string cell(const Json& value, int decimals) {
  if (value.is_null()) return "-";
  return value.is_string() ? value.get<std::string>() : fmt::format("{:.{}f}", value.get<double>(), decimals);
}

Table history_table(std::span<const Json> rows) {
  Table table{"<<<<<><>>>>>>>><",
              {{"date", "commit", "source", "device", "preset", "rows", "launch", "depth", "cold ms", "warm ms", "p05",
                "p95", "warm steps", "tokens/s", "TFLOP/s", "note"}}};
  for (const Json& r : rows) {
    const std::string range =
        r["warm_steps"].is_null() ? "-" : fmt::format("{} from {}", cell(r["warm_steps"]), cell(r["warm_from_step"]));
    table.rows.push_back({cell(r["date"]).substr(0, 10), cell(r["commit"]), cell(r["source"]), cell(r["device"]),
                          cell(r["preset"]), cell(r["batch"]) + "x" + cell(r["seq_len"]), cell(r["launch"]),
                          cell(r["depth"]), cell(r["cold_ms"], 3), cell(r["warm_ms"], 3), cell(r["warm_p05_ms"], 3),
                          cell(r["warm_p95_ms"], 3), range, cell(r["tokens_per_s"]), cell(r["tflops"], 2),
                          r["note"].is_null() ? "" : cell(r["note"])});
  }
  return table;
}

Table depth_table(const Json& scores) {
  Table table{">>>>>>>>>>><<",
              {{"depth", loss_heading(scores), "alone", "gain", "se", "oracle", "rows", "EAS", "moved", "ratio",
                "cosine", "", ""}}};
  for (const Json& d : scores.at("depths")) {
    const char* untrained = d.at("extrapolated") ? "extrapolated; judged alone" : "mean untrained; judged alone";
    const Json verdict = d.value("verdict", Json());
    table.rows.push_back({cell(d.at("depth")), cell(d.at("bpb"), 4), cell(d.at("bpb_alone"), 4), cell(d.at("gain"), 4),
                          cell(d.at("paired_se"), 4), percent(d.at("oracle_rate")), percent(d.at("oracle_rate_rows")),
                          cell(d.at("eas"), 2), cell(d.at("displacement"), 2), cell(d.at("move_ratio"), 2),
                          cell(d.at("move_cosine"), 2), verdict.is_null() ? "" : cell(verdict),
                          d.at("trained") ? "" : untrained});
  }
  return table;
}

Table frontier_table(const Json& frontier) {
  Table table{">>>>>>",
              {{"threshold", loss_heading(frontier), "over deepest", "mean depth", "MFLOP a byte", "wrong exits"}}};
  for (const Json& p : frontier.at("points")) {
    table.rows.push_back({threshold_of(p), cell(p.at("bpb"), 4), cell(p.at("excess"), 4), cell(p.at("mean_depth"), 2),
                          megaflops(p), percent(p.at("wrong_rate"))});
  }
  for (const Json& p : frontier.at("fixed"))
    table.rows.push_back({"fixed", cell(p.at("bpb"), 4), "", cell(p.at("depth"), 2), megaflops(p), ""});
  return table;
}

std::string frontier_conclusion(const Json& frontier) {
  const Json& p = frontier.at("picked");
  if (p.is_null()) return "No threshold is picked, since that takes a second window of held-out data.";
  return fmt::format(
      "The cheapest threshold within noise on the second window is {}. On this one it gives {} {} at mean "
      "depth {} for {} MFLOP "
      "a byte, which {} fixed depths ({} for no more).",
      threshold_of(p), cell(p.at("bpb"), 4), unit_of(frontier).of_loss(), cell(p.at("mean_depth"), 2), megaflops(p),
      p.at("beats_fixed") ? "beats" : "does not beat", cell(p.at("fixed_bpb"), 4));
}

Table arm_table(const Json& experiment) {
  Table table{"<<<><><<",
              {{"arm", "settings", loss_heading(experiment) + " by depth", "less", "95 % interval", "step ms",
                "outcome", "rule"}}};
  for (const Json& a : experiment.at("arms")) {
    std::vector<std::string> settings;
    for (const auto& item : a.at("settings").items()) settings.push_back(item.key() + "=" + item.value().dump());
    const std::string interval =
        a.at("low").is_null() ? ""
                              : fmt::format("{:+.4f} to {:+.4f}", a["low"].get<double>(), a.at("high").get<double>());
    table.rows.push_back({cell(a.at("arm")), fmt::format("{}", fmt::join(settings, " ")),
                          fmt::format("{:.4f}", fmt::join(a.at("curve").get<std::vector<double>>(), " ")),
                          cell(a.at("rival")), interval, cell(a.at("step_ms"), 2), cell(a.at("outcome")),
                          cell(a.at("rule"))});
  }
  return table;
}

Table match_table(const std::string& arch, const Json& layer, const Json& deviation_pct) {
  Table table{"<>>>>>>>>>", {{"arch"}, {arch}}};
  for (const char* key : {"d_model", "head_dim", "experts", "d_expert", "steps"}) {
    table.rows[0].emplace_back(key);
    table.rows[1].push_back(cell(layer.at(key)));
  }
  for (const auto& item : deviation_pct.items()) {
    table.rows[0].push_back(item.key());
    table.rows[1].push_back(fmt::format("{:+.3f} %", item.value().get<double>()));
  }
  return table;
}

Table budget_table(const Json& experiment) {
  Table table;
  for (const Json& a : experiment.at("arms")) {
    if (!a.contains("deviation_pct")) continue;
    Table own = match_table(a.at("arm"), a.at("settings"), a["deviation_pct"]);
    own.rows[0].emplace_back("seconds of steps");
    own.rows[1].push_back(cell(a.at("train_s"), 2));
    if (table.rows.empty()) table = {own.alignment + ">", {own.rows[0]}};
    table.rows.push_back(own.rows[1]);
  }
  return table;
}

std::vector<std::pair<std::string, Table>> fit_tables(const Json& fit) {
  Table laws{"<>>>>>>>", {{"arch", "runs", "E", "A", "alpha", "K", "beta", "residual"}}};
  Table frontiers{"<>>>><", {{"arch", "training FLOPs", "F", "D", "loss", ""}}};
  Table savings{"<>><", {{"arch", "loss", "saved, %", ""}}};
  const auto mark = [](const Json& row) { return row["extrapolated"] ? "extrapolated" : ""; };
  for (const Json& a : fit["architectures"]) {
    laws.rows.push_back({a["arch"], std::to_string(a["points"].size()), with_interval(a["E"]), with_interval(a["A"]),
                         with_interval(a["alpha"]), with_interval(a["K"]), with_interval(a["beta"]),
                         general(a["residual"])});
    for (const Json& p : a["frontier"])
      frontiers.rows.push_back({a["arch"], general(p["compute"]), general(p["flops_per_token"]), general(p["tokens"]),
                                with_interval(p["loss"]), mark(p)});
    for (const Json& s : a["savings"])
      savings.rows.push_back({a["arch"], general(s["loss"]), with_interval(s["saved_pct"]), mark(s)});
  }
  std::vector<std::pair<std::string, Table>> tables{
      {fmt::format("L = E + A F^-alpha + K D^-beta in {}, with 95 % intervals", cell(fit["unit"])), laws},
      {"The best size F and tokens D for each budget", frontiers}};
  if (savings.rows.size() > 1) tables.emplace_back("Compute saved against " + cell(fit["reference"]), savings);
  return tables;
}

std::string arm_conclusion(const Json& experiment) {
  const std::string reference = cell(experiment.at("arms").at(0).at("arm"));
  const std::string basis =
      fmt::format("Over {} seeds at equal {}", cell(experiment.at("seeds")), cell(experiment.at("budget")));
  if (experiment.at("winner").is_null()) return fmt::format("{}, no arm is shown to beat {}.", basis, reference);
  return fmt::format("{}, {} beats {}.", basis, cell(experiment["winner"]), reference);
}

}  // namespace rondo
