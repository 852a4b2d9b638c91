#include "runtime/tables.hpp"

#include <fmt/format.h>

namespace rondo {
namespace {

std::string percent(const Json& share) {
  return share.is_null() ? "-" : fmt::format("{:.0f} %", 100 * share.get<double>());
}

std::string threshold_of(const Json& point) {
  return point.at("threshold").is_null() ? "never" : fmt::format("{:g}", point["threshold"].get<double>());
}

std::string megaflops(const Json& point) { return cell(point.at("flops_per_byte").get<double>() * 1e-6, 2); }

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
              {{"depth", "bpb", "alone", "gain", "se", "oracle", "rows", "EAS", "moved", "ratio", "cosine", "", ""}}};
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
  Table table{">>>>>>", {{"threshold", "bpb", "over deepest", "mean depth", "MFLOP a byte", "wrong exits"}}};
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
      "The cheapest threshold within noise on the second window is {}. On this one it gives {} bits per byte at mean "
      "depth {} for {} MFLOP "
      "a byte, which {} fixed depths ({} for no more).",
      threshold_of(p), cell(p.at("bpb"), 4), cell(p.at("mean_depth"), 2), megaflops(p),
      p.at("beats_fixed") ? "beats" : "does not beat", cell(p.at("fixed_bpb"), 4));
}

Table arm_table(const Json& experiment) {
  Table table{"<<<><><<", {{"arm", "settings", "bpb by depth", "less", "95 % interval", "step ms", "outcome", "rule"}}};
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

std::string arm_conclusion(const Json& experiment) {
  const std::string reference = cell(experiment.at("arms").at(0).at("arm"));
  const std::string basis =
      fmt::format("Over {} seeds at equal {}", cell(experiment.at("seeds")), cell(experiment.at("budget")));
  if (experiment.at("winner").is_null()) return fmt::format("{}, no arm is shown to beat {}.", basis, reference);
  return fmt::format("{}, {} beats {}.", basis, cell(experiment["winner"]), reference);
}

}  // namespace rondo
