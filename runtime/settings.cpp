#include "runtime/settings.hpp"

#include <fmt/format.h>

#include <numeric>

#include "runtime/files.hpp"
#include "runtime/presets.hpp"
#include "runtime/refusal.hpp"

namespace rondo {
namespace {

void set(Settings& settings, const Key& key, const Json& value) {
  // One item will do for a list of one.
  const bool wrap = key.get(settings).is_array() && !value.is_array();
  if (key.set(settings, wrap ? Json::array({value}) : value)) return;
  refuse("{} is {:.80}; it must be {}", key.name, value.dump(-1, ' ', false, Json::error_handler_t::replace),
         key.allowed);
}

Json select(const Settings& settings, int traits) {
  Json chosen = Json::object();
  for (const Key& key : keys()) {
    if ((key.traits & traits) == traits && key.applies_to(settings)) chosen[key.name] = key.get(settings);
  }
  return chosen;
}

template <class T>
void sort_and_merge(std::vector<T>& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

void check_looped(const Settings& s) {
  const ModelConfig& m = s.model;
  if (s.deepest() > m.max_depth) refuse("depth {} is out of range: max_depth is {}", s.deepest(), m.max_depth);
  if (m.dual_trajectory && (s.depths.size() > 1 || s.deepest() < 2))
    refuse("dual_trajectory draws its own second depth, so depths must be one depth of 2 or more");
  if (m.decider && s.deepest() < 3)
    refuse("a decider chooses among depths from 2 on, so the deepest must be 3 or more");
  if (m.head_dim != 32 && m.head_dim != 64 && m.head_dim != 128)
    refuse("head_dim is {}; in the looped model it must be one of 32, 64, 128", m.head_dim);
}

void check_moe(const Settings& s) {
  const ModelConfig& m = s.model;
  if (s.depths.size() > 1) refuse("{} has no depths to draw from; its loops are set by arch and visits", m.arch);
  if (m.active_experts > m.experts)
    refuse("active_experts is {}; it may be at most experts, which is {}", m.active_experts, m.experts);
  if (m.arch == "latent-loop" && m.visits != 2) refuse("visits is {}; latent-loop always makes 2", m.visits);
  if (m.latent_visits.empty()) refuse("latent_visits is empty; with no latent visit, use arch = \"moe-loop\"");
  if (!m.visit_scales.empty() && std::ssize(m.visit_scales) != m.visits)
    refuse("visit_scales has {} values, and there are {} visits", m.visit_scales.size(), m.visits);
}

/// A key that would be ignored must be left as the preset has it. An MoE takes any one depth, so that scripts can name
/// one for every architecture.
void check_nothing_ignored(const Settings& s) {
  Settings preset;
  preset.apply({{"preset", s.preset}});
  for (const Key& key : keys()) {
    if (!key.applies_to(s) && key.name != "depths" && key.get(s) != key.get(preset))
      refuse("{} is set to {}, and does not apply to {}", key.name, key.get(s).dump(), s.model.arch);
  }
}

}  // namespace

bool names(const Layers& layers, const char* key) {
  return std::ranges::any_of(layers, [&](const Json& layer) { return layer.contains(key); });
}

void Settings::apply(const Json& layer) {
  if (layer.contains("preset")) {
    set(*this, find_key("preset"), layer["preset"]);
    apply(presets()[preset]);
  }
  for (const auto& item : layer.items()) set(*this, find_key(item.key()), item.value());
}

void Settings::resolve() {
  if (depths.empty()) depths = {model.max_depth};
  sort_and_merge(depths);
  sort_and_merge(keep_steps);
  sort_and_merge(model.latent_visits);
  if (warmup_steps == kAutomatic) warmup_steps = std::min<std::int64_t>(500, steps / 10);
  const auto make_absolute = [](std::string& file) {
    if (!file.empty()) file = std::filesystem::absolute(file).string();
  };
  std::ranges::for_each(data, make_absolute);
  std::ranges::for_each(eval, make_absolute);
  make_absolute(init);
  apply({{"data", data}, {"eval", eval}, {"init", init}});  // the working folder's name is now part of them

  check_nothing_ignored(*this);
  (model.looped() ? check_looped : check_moe)(*this);
  if (!model.looped()) depths = {1};
  if (model.attn_heads % model.kv_heads != 0) {
    refuse("kv_heads is {}; it must divide attn_heads, which is {}", model.kv_heads, model.attn_heads);
  }
  if (std::int64_t{batch} * accumulate * ranks > kMostTokensPerStep)
    refuse("a step is too large: it may have at most {} rows", kMostTokensPerStep);
  if (const std::int64_t tokens = std::int64_t{batch} * accumulate * seq_len; tokens > kMostTokensPerStep) {
    refuse("a step is too large: batch x accumulate x seq_len is {}, and may be at most {}", tokens,
           kMostTokensPerStep);
  }
}

Json Settings::to_json() const { return select(*this, Key::kPlain); }

std::string Settings::work_hash() const {
  Json work = select(*this, Key::kWork);
  // Left out where they change nothing, so that the rows of a history stay comparable.
  if (!recompute) work.erase("recompute");
  if (ranks == 1) work.erase("ranks");
  return fmt::format("h{:.8}",
                     hash_of(bytes_of(work.dump())));  // the letter keeps it text in a spreadsheet
}

WorkloadSpec Settings::workload() const {
  WorkloadSpec spec{.model = model,
                    .optimizer = constants,
                    .batch = batch,
                    .seq_len = seq_len,
                    .accumulate = accumulate,
                    .depths = depths,
                    .deepest_trained = deepest(),
                    .stack_weight_gradients = weight_gradients == "stacked",
                    .recompute = recompute};
  spec.optimizer.muon = optimizer == "muon";
  return spec;
}

Settings make_settings(const Layers& layers) {
  Settings settings;
  bool all_depths = false;
  for (Json layer : layers) {
    if (layer.contains("depths")) all_depths = layer["depths"] == "all";
    if (all_depths && layer.is_object()) layer.erase("depths");
    settings.apply(layer);
  }
  if (all_depths) {
    settings.depths.resize(settings.model.max_depth);
    std::iota(settings.depths.begin(), settings.depths.end(), 1);
  }
  if (settings.model.arch == "latent-loop" && !names(layers, "share_attention")) settings.model.share_attention = false;
  settings.resolve();
  return settings;
}

Json as_template(const Layers& layers) {
  Json values = make_settings(layers).to_json();
  for (const char* derived : {"depths", "warmup_steps"}) {
    if (values.contains(derived) && !names(layers, derived)) values[derived] = find_key(derived).get(Settings());
  }
  return values;
}

double flops_per_step(const Settings& settings) {
  WorkloadSpec spec = settings.workload();
  spec.accumulate = 1;
  const Workload workload(spec, Backend::cuda);
  double sum = 0;
  for (const int depth : settings.depths) sum += workload.step(depth).flops;
  return sum * settings.accumulate * settings.ranks / static_cast<double>(settings.depths.size());
}

Json model_layer(const Settings& settings) { return select(settings, Key::kModel); }

}  // namespace rondo
