#include "runtime/experiment.hpp"

#include <fmt/core.h>

#include <numeric>

#include "runtime/build_info.hpp"
#include "runtime/comparison.hpp"
#include "runtime/evaluation.hpp"
#include "runtime/matching.hpp"
#include "runtime/refusal.hpp"
#include "runtime/scoring.hpp"
#include "runtime/settings_text.hpp"

namespace rondo {
namespace {

namespace fs = std::filesystem;

struct Interrupted {};

std::vector<Arm> read_arms(const fs::path& file) {
  std::vector<Arm> arms;
  for (const auto& [name, layer] : read_toml_sections(file)) {
    const auto fits_a_folder = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
    if (name.empty() || name[0] == '.' || name.ends_with(".json") || !std::ranges::all_of(name, fits_a_folder)) {
      refuse("{}: the arm [{}] names a folder, so it may only have letters, digits, -, _ and .", file.string(), name);
    }
    arms.push_back({name, layer});
  }
  if (arms.size() < 2) refuse("{} needs two [arms] or more; the first is the reference", file.string());
  return arms;
}

/// Over the depths that it drew, from the last row of each in its history.
double mean_step_ms(const RunFolder& folder) {
  std::map<int, double> by_depth;
  for (const Json& row : profiling::read_history(folder.history())) {
    if (!row["warm_ms"].is_null()) by_depth[row["depth"]] = row["warm_ms"];
  }
  double sum = 0;
  for (const auto& [depth, ms] : by_depth) sum += ms;
  return by_depth.empty() ? 0 : sum / static_cast<double>(by_depth.size());
}

class Experiment {
 public:
  Experiment(const ExperimentRequest& request, const Notify& notify)
      : request_(request),
        notify_(notify),
        shared_(settings_of({})),
        build_(fmt::format("{} on {}", kCommit, request.options.device.name)) {
    if (request.seeds < 2 || request.seeds > 1000) refuse("--seeds is {}; it must be from 2 to 1000", request.seeds);
    const Dataset dataset = open_dataset(shared_);
    unit_ = dataset.training.unit();
    if (const std::string why = too_little_for_verdict(dataset.held_out, shared_); !why.empty()) {
      throw std::invalid_argument("the held-out data cannot tell arms apart: " + why);
    }
  }

  Json run() {
    if (!request_.arms.empty()) {
      add(read_arms(request_.arms));
    } else {
      matches() ? run_latent_loop_protocol() : run_depth_protocol();
    }
    Json result = compare_arms(arms_);
    result["budget"] = request_.equal_flops || matches() ? "flops" : "steps";
    result["unit"] = unit_.of_loss();
    write_file(request_.out / "ab.json", result.dump() + "\n");
    return result;
  }

 private:
  [[nodiscard]] bool matches() const { return request_.protocol == Protocol::latent_loop; }

  [[nodiscard]] Layers layers_of(const Json& arm) const {
    Layers all{Json{{"eval_every", 0}, {"ckpt_every", 10'000}}};
    if (matches()) all[0]["preset"] = "moe-base";
    all.insert(all.end(), request_.layers.begin(), request_.layers.end());
    all.push_back(arm.is_null() ? Json::object() : arm);
    return all;
  }
  [[nodiscard]] Settings settings_of(const Json& arm) const { return make_settings(layers_of(arm)); }

  void run_latent_loop_protocol() {
    if (shared_.model.arch != "moe-base")
      refuse("the latent-loop protocol starts from a moe-base preset, not from {}", shared_.model.arch);
    std::vector<Arm> arms;
    for (const char* arch : {"moe-base", "moe-loop", "latent-loop"}) {
      const Match match(settings_of({{"arch", arch}}), notify_);
      arms.push_back({.name = arch, .settings = {{"arch", arch}}, .deviation_pct = match.deviation_pct});
      arms.back().settings.update(match.layer);
    }
    add(arms);
  }

  void run_depth_protocol() {
    if (!shared_.model.looped())
      refuse("the depth protocol is for the looped model; {} has --protocol latent-loop", shared_.model.arch);
    const int deepest = shared_.deepest();
    const ModelConfig& model = shared_.model;
    if (deepest < 3 || shared_.depths.size() > 1 || model.dual_trajectory || model.anchor_weight > 0 || model.decider) {
      throw std::invalid_argument(
          "the depth protocol sets depths, dual_trajectory, anchor_weight and decider itself, and needs a depth of 3 "
          "or more");
    }
    const auto depths_from = [&](int first) {
      std::vector<int> depths(deepest - first + 1);
      std::iota(depths.begin(), depths.end(), first);
      return Json{{"depths", depths}};
    };
    add({{"A0", depths_from(deepest)}, {"A1", depths_from(1), 0, 0.05}, {"A2", depths_from(2), 1}});
    const std::size_t best = best_of(arms_, {0, 1, 2}), mixed = best_of(arms_, {1, 2});
    const auto extending = [&](std::size_t arm, const Json& more) {
      Json settings = arms_[arm].settings;
      settings.update(more);
      return settings;
    };
    add({{"A3", extending(0, {{"dual_trajectory", true}}), best, 0.5},
         {"A4-0.03", extending(best, {{"anchor_weight", 0.03}}), best, {}, true},
         {"A4-0.1", extending(best, {{"anchor_weight", 0.1}}), best, {}, true},
         {"A5", extending(mixed, {{"decider", true}}), mixed, {}, false, true}});
  }

  /// Checks all of `more` before it trains any.
  void add(const std::vector<Arm>& more) {
    for (const Arm& arm : more) {
      const Settings own = settings_of(arm.settings);
      for (const char* name : {"data", "eval", "token_format", "seed", "steps", "seq_len", "eval_bytes"}) {
        const bool matched = name == std::string_view("steps") && matches();
        if (!matched && find_key(name).get(own) != find_key(name).get(shared_)) {
          refuse("arm {} changes {}, which all arms must share", arm.name, name);
        }
      }
      if (!request_.equal_flops && own.rows_per_step() != shared_.rows_per_step()) {
        refuse("arm {} changes the rows of a step, so equal steps would be unequal data; use --budget flops", arm.name);
      }
    }
    claim_folder();
    for (Arm arm : more) {
      for (int seed = 0; seed < request_.seeds; ++seed) arm.runs.push_back(run_one(arm, shared_.seed + seed));
      arms_.push_back(std::move(arm));
    }
  }

  void claim_folder() const {
    const fs::path mark = request_.out / "experiment.json";
    if (fs::exists(request_.out) && !fs::exists(mark) &&
        (!fs::is_directory(request_.out) || !fs::is_empty(request_.out))) {
      refuse("{} holds something other than an experiment; name a new or empty folder", request_.out.string());
    }
    RunFolder(request_.out).lock();  // creates it
    if (!fs::exists(mark)) write_file(mark, Json{{"build", build_}}.dump() + "\n");
    if (const std::string was = read_json(mark).value("build", ""); was != build_) {
      refuse("this experiment began with rondo {}, and cannot go on with {}: arms must share a build", was, build_);
    }
  }

  RunResult run_one(const Arm& arm, Index seed) {
    const RunFolder folder(request_.out / arm.name / fmt::format("seed-{}", seed));
    Json own{{"seed", seed}};
    if (request_.equal_flops) {
      const double reference = flops_per_step(settings_of(arms_.empty() ? arm.settings : arms_[0].settings));
      own["steps"] = std::max(
          std::llround(static_cast<double>(shared_.steps) * reference / flops_per_step(settings_of(arm.settings))),
          1LL);
    }
    Layers layers = layers_of(arm.settings);
    layers.push_back(own);
    // Every setting, so that one that was dropped from an arm since its run began is noticed too.
    TrainObserver quiet;
    if (!train({folder.path(), {make_settings(layers).to_json()}, request_.options, {}, {}, {}, request_.interrupted},
               quiet)
             .finished)
      throw Interrupted{};

    const fs::path saved = folder.path() / "result.json";
    if (!fs::exists(saved)) write_file(saved, nlohmann::json(measure(folder, arm.needs_useful_decider)).dump() + "\n");
    RunResult result = nlohmann::json(read_json(saved));
    notify_(fmt::format("{}, seed {}: {:.4f} {}, {}", arm.name, seed, result.curve.back(), unit_.of_loss(),
                        result.timed() ? fmt::format("{:.2f} ms a step", result.step_ms) : "no warm step"));
    if (request_.interrupted != nullptr && *request_.interrupted) throw Interrupted{};
    return result;
  }

  [[nodiscard]] RunResult measure(const RunFolder& folder, bool with_decider) const {
    EvalRequest request{.model = folder.path(), .device = request_.options.device};
    if (with_decider) request.exit.emplace("decider", "row");
    const Json scores = evaluate(request, [](const std::string&) {});
    if (!scores.contains("confirming_bpb")) throw std::invalid_argument(scores["advice"].get<std::string>());
    RunResult result{.confirming_bpb = scores["confirming_bpb"], .step_ms = mean_step_ms(folder)};
    for (const Json& depth : scores["depths"]) result.curve.push_back(judged_bpb(depth));
    if (with_decider) {
      result.floor_share = scores["frontier"]["picked"]["exit_shares"][1];
      result.beats_fixed = scores["frontier"]["picked"]["beats_fixed"];
      keep_frontier(folder, scores);
    }
    return result;
  }

  const ExperimentRequest& request_;
  const Notify& notify_;
  Settings shared_;
  std::string build_;
  Unit unit_;
  std::vector<Arm> arms_;
};

}  // namespace

Json run_experiment(const ExperimentRequest& request, const Notify& notify) {
  try {
    return Experiment(request, notify).run();
  } catch (const Interrupted&) {
    return nullptr;
  }
}

}  // namespace rondo
