// One flat set of keys, each declared once, in settings_keys.cpp, with its type, range and help.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <span>

#include "graphs/executor.hpp"
#include "graphs/models/workload.hpp"
#include "runtime/refusal.hpp"

namespace rondo {

using Json = nlohmann::ordered_json;

struct Settings {
  static constexpr std::int64_t kAutomatic = -1;
  static constexpr int kMostTokensPerStep = 1 << 22;

  std::string preset = "small";

  ModelConfig model;

  std::string optimizer = "muon";
  OptimizerConfig constants;
  double lr = 3e-3;
  std::int64_t steps = 2000;
  std::int64_t warmup_steps = kAutomatic;
  double anneal_share = 0.2;
  double final_lr_share = 0.1;
  std::vector<int> depths;

  std::vector<std::string> data, eval;
  std::string token_format = "auto";
  std::string text_field;
  std::string init;
  std::int64_t seed = 1;
  int batch = 10;
  int seq_len = 512;
  int accumulate = 1;
  int ranks = 1;
  std::int64_t eval_bytes = 102400;

  std::int64_t log_every = 100;
  std::int64_t eval_every = 500;
  std::int64_t ckpt_every = 1000;
  std::vector<std::int64_t> keep_steps;

  std::string kernels = "auto";
  std::string weight_gradients = "stacked";
  bool recompute = false;
  std::int64_t max_skipped_steps = 100;

  /// Sets the keys of `layer`, after those of the preset that it names, if any.
  void apply(const Json& layer);
  /// Fills in what defaults to other settings, and checks the rules between keys.
  void resolve();
  [[nodiscard]] Json to_json() const;

  [[nodiscard]] int rows_per_step() const { return batch * accumulate * ranks; }
  [[nodiscard]] int deepest() const { return depths.back(); }
  [[nodiscard]] bool trains_mean_of(int depth) const {
    return model.dual_trajectory ? depth <= deepest() : std::ranges::binary_search(depths, depth);
  }

  /// Covers what changes the work of a step.
  [[nodiscard]] std::string work_hash() const;
  /// A step for each of `depths`, and no scoring pass.
  [[nodiscard]] WorkloadSpec workload() const;
  [[nodiscard]] ExecutorOptions executor_options(Launch launch = Launch::graph) const {
    return {.launch = launch, .portable = kernels == "portable"};
  }
};

/// Layers of settings, each an object of keys. Later ones win.
using Layers = std::vector<Json>;

bool names(const Layers& layers, const char* key);

/// The defaults with `layers` applied, resolved. A `depths` of "all" stands for 1 to max_depth.
Settings make_settings(const Layers& layers);

/// What `layers` come to, as one layer to edit: settings that follow others go on doing so, unless they were set.
Json as_template(const Layers& layers);

/// Of training, as a mean over the depths.
double flops_per_step(const Settings& settings);

struct Key {
  enum Trait : std::uint8_t {
    kPlain = 0,
    kModel = 1,  ///< is part of what a checkpoint's weights mean
    kWork = 2,   ///< changes the work of a step, other than through batch, seq_len and depth
    kFree = 4,   ///< may change when a run is resumed
    // With any of these, it is only for those architectures.
    kLooped = 8,
    kMoeBase = 16,
    kMoeLoop = 32,
    kLatentLoop = 64,
  };

  std::string name;
  std::string help;
  std::string allowed;  ///< in words
  int traits;
  std::function<Json(const Settings&)> get;
  std::function<bool(Settings&, const Json&)> set;  ///< false for a value that is not allowed

  /// To their architecture. Lists of settings leave the other keys out.
  [[nodiscard]] bool applies_to(const Settings& settings) const;
};

std::span<const Key> keys();
/// Throws an error that names the nearest key if there is none of this name.
const Key& find_key(std::string_view name);

/// Just the kModel keys of `settings`.
Json model_layer(const Settings& settings);

}  // namespace rondo
