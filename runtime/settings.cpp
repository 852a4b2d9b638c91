#include "runtime/settings.hpp"

#include <fmt/format.h>

#include <numeric>
#include <utility>

#include "kernels/rms_norm/rms_norm.hpp"
#include "kernels/routing/routing.hpp"
#include "runtime/files.hpp"
#include "runtime/presets.hpp"
#include "runtime/refusal.hpp"

namespace rondo {
namespace {

constexpr std::int64_t kMostSteps = 1'000'000'000;
constexpr int kMostTokensPerStep = 1 << 22;

/// Which values a key takes.
struct Rule {
  std::string words;
  std::function<bool(const Json&)> allows;
};

Rule integer(std::int64_t least, std::int64_t most, int multiple = 1) {
  const std::string kind = multiple == 1 ? "a whole number" : fmt::format("a multiple of {}", multiple);
  return {fmt::format("{} from {} to {}", kind, least, most), [=](const Json& value) {
            if (!value.is_number()) return false;
            const auto number = value.get<double>();  // so that 1e6 counts
            return number >= static_cast<double>(least) && number <= static_cast<double>(most) &&
                   std::fmod(number, multiple) == 0;
          }};
}

Rule real(double least, double most) {
  return {fmt::format("a number from {} to {}", least, most),
          [=](const Json& value) { return value.is_number() && value >= least && value <= most; }};
}

Rule one_of(const Json& choices) {
  std::vector<std::string> names;
  for (const Json& choice : choices) names.push_back(choice.is_string() ? choice.get<std::string>() : choice.dump());
  return {fmt::format("{}{}", names.size() > 1 ? "one of " : "", fmt::join(names, ", ")),
          [=](const Json& value) { return std::ranges::count(choices, value) > 0; }};
}

/// Checkpoints and config.toml hold paths as text, and only UTF-8 comes back from there as it went in.
Rule path() {
  return {"a path in UTF-8", [](const Json& value) {
            return value.is_string() && Json::parse(value.dump(-1, ' ', false, Json::error_handler_t::ignore)) == value;
          }};
}

Rule list_of(const Rule& each) {
  return {"a list, each " + each.words,
          [=](const Json& value) { return value.is_array() && std::ranges::all_of(value, each.allows); }};
}

template <class Member>
Key key(const char* name, Member member, int traits, const Rule& rule, const char* help) {
  return {name,
          help,
          rule.words,
          traits,
          [=](const Settings& settings) { return Json(member(settings)); },
          [=](Settings& settings, const Json& value) {
            if (!rule.allows(value)) return false;
            member(settings) = value.get<std::remove_cvref_t<decltype(member(settings))>>();
            return true;
          }};
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name
#define RONDO_AT(member) [](auto& settings) -> auto& { return settings.member; }

std::vector<Key> declare_keys() {
  constexpr int kShape = Key::kModel | Key::kWork;
  constexpr int kLooped = Key::kNotMoeBase | Key::kNotMoeLoop | Key::kNotLatentLoop, kMoe = Key::kNotLooped,
                kRevisits = kMoe | Key::kNotMoeBase, kLatent = kRevisits | Key::kNotMoeLoop;
  constexpr int kPlain = Key::kPlain, kWork = Key::kWork, kFree = Key::kFree;
  Json preset_names;
  for (const auto& preset : presets().items()) preset_names.push_back(preset.key());
  const Rule truth = one_of({true, false}), share = real(0, 1), decay = real(0, 0.99999),
             cadence = integer(0, kMostSteps), heads = integer(1, 256);
  return {
      key("preset", RONDO_AT(preset), kFree, one_of(preset_names),
          "sets the architecture, its sizes, batch, seq_len and lr"),
      key("arch", RONDO_AT(model.arch), kShape, one_of({"looped", "moe-base", "moe-loop", "latent-loop"}),
          "the architecture"),
      key("vocab", RONDO_AT(model.vocab), kShape, integer(256, 1 << 18), "rows of the embedding and the head"),
      key("d_model", RONDO_AT(model.d_model), kShape, integer(8, ops::kMaxNormWidth, 8),
          "width of the residual stream"),
      key("d_ffn", RONDO_AT(model.d_ffn), kShape | kLooped, integer(8, 1 << 16, 8), "width of the feed-forward layer"),
      key("head_dim", RONDO_AT(model.head_dim), kShape, integer(2, 256, 2),
          "width of every head; 32, 64 or 128 in the looped model"),
      key("kda_heads", RONDO_AT(model.kda_heads), kShape | kLooped, heads, "heads of KDA"),
      key("attn_heads", RONDO_AT(model.attn_heads), kShape, heads, "query heads of attention"),
      key("kv_heads", RONDO_AT(model.kv_heads), kShape, heads, "key and value heads; must divide attn_heads"),
      key("max_depth", RONDO_AT(model.max_depth), kShape | kLooped, integer(1, ModelConfig::kDepthLimit),
          "most iterations of the block"),
      key("iteration_loss_weight", RONDO_AT(model.iteration_loss_weight), kLooped, share,
          "share of the objective that scores each iteration alone"),
      key("depths", RONDO_AT(depths), kLooped, list_of(integer(1, ModelConfig::kDepthLimit)),
          "each step draws one; empty means max_depth alone, and \"all\" 1 to max_depth"),

      key("dual_trajectory", RONDO_AT(model.dual_trajectory), kWork | kLooped, truth,
          "each step also trains a shallower mean toward the deepest"),
      key("anchor_weight", RONDO_AT(model.anchor_weight), kWork | kLooped, real(0, 100),
          "draws the deepest logits toward those of depth 1"),
      key("decider", RONDO_AT(model.decider), kWork | kLooped, truth,
          "learns from a row's first quarter whether the rest needs more depth"),

      key("layers", RONDO_AT(model.layers), kShape | kMoe, integer(1, 128), "of which the middle half is the core"),
      key("experts", RONDO_AT(model.experts), kShape | kMoe, integer(1, ops::Routes::kMostExperts), "in each layer"),
      key("active_experts", RONDO_AT(model.active_experts), kShape | kMoe, integer(1, ops::Routes::kMostExperts),
          "that each token goes to"),
      key("d_expert", RONDO_AT(model.d_expert), kShape | kMoe, integer(1, 1 << 14), "width of an expert"),
      key("balance_weight", RONDO_AT(model.balance_weight), kMoe, real(0, 100),
          "of the loss that evens out the experts' loads"),
      key("visits", RONDO_AT(model.visits), kShape | kRevisits, integer(2, 4),
          "passes over the core; 2 in latent-loop"),
      key("visit_scales", RONDO_AT(model.visit_scales), kShape | kRevisits, list_of(real(-100, 100)),
          "per visit, a factor on each residual branch of the core; empty means all 1"),
      key("learn_visit_scales", RONDO_AT(model.learn_visit_scales), kShape | kRevisits, truth,
          "starting from visit_scales"),
      key("share_attention", RONDO_AT(model.share_attention), kShape | kRevisits, truth,
          "between visits, with the norms; by default only in moe-loop"),
      key("share_experts", RONDO_AT(model.share_experts), kShape | kRevisits, truth,
          "between visits, with the routers"),
      key("latent_group", RONDO_AT(model.latent_group), kShape | kLatent, integer(2, 4), "tokens to a latent"),
      key("latent_delay", RONDO_AT(model.latent_delay), kShape | kLatent, integer(0, 1024),
          "tokens by which a latent's write lands later"),
      key("latent_visits", RONDO_AT(model.latent_visits), kShape | kLatent, list_of(integer(1, 2)),
          "the visits that run on latents"),
      key("latent_encoder", RONDO_AT(model.latent_encoder), kShape | kLatent, one_of({"mean", "conv"}),
          "conv learns a weight per channel and place in the group"),

      key("optimizer", RONDO_AT(optimizer), kWork, one_of({"muon", "adamw"}),
          "for the hidden matrices; the rest have AdamW"),
      key("lr", RONDO_AT(lr), kPlain, real(0, 10), "peak learning rate"),
      key("steps", RONDO_AT(steps), kPlain, integer(1, kMostSteps), "length of the schedule"),
      key("warmup_steps", RONDO_AT(warmup_steps), kPlain, integer(Settings::kAutomatic, kMostSteps),
          "steps of linear warm-up; -1 means min(500, steps / 10) when the run starts"),
      key("anneal_share", RONDO_AT(anneal_share), kPlain, share, "last part of the steps, over which the rate falls"),
      key("final_lr_share", RONDO_AT(final_lr_share), kPlain, share, "what it falls to, as a share of lr"),
      key("clip_norm", RONDO_AT(constants.clip_norm), kPlain, real(1e-6, 1e6), "limit on the whole gradient's norm"),
      key("weight_decay", RONDO_AT(constants.weight_decay), kPlain, real(0, 10), "on the hidden matrices and the head"),
      key("momentum", RONDO_AT(constants.momentum), kPlain, decay, "Muon's Nesterov momentum"),
      key("newton_schulz_steps", RONDO_AT(constants.newton_schulz_steps), kWork, integer(3, 12), "of Muon"),
      key("muon_scale", RONDO_AT(constants.muon_scale), kPlain, real(0, 10),
          "times the root of a matrix's longer side"),
      key("beta1", RONDO_AT(constants.beta1), kPlain, decay, "AdamW's decay of the mean"),
      key("beta2", RONDO_AT(constants.beta2), kPlain, decay, "AdamW's decay of the square"),
      key("adam_epsilon", RONDO_AT(constants.epsilon), kPlain, real(1e-20, 1), "added to AdamW's denominator"),

      key("data", RONDO_AT(data), kFree, list_of(path()), "files and folders to train on, read as one sequence"),
      key("eval", RONDO_AT(eval), kFree, list_of(path()), "files to score on; empty holds out part of data"),
      key("text_field", RONDO_AT(text_field), kFree, Rule{"a name", path().allows},
          "makes the files JSON Lines, with their text under this name"),
      key("token_format", RONDO_AT(token_format), kPlain, one_of({"auto", "bytes", "uint16", "int32"}),
          "of files with no header; auto reads them as bytes, and llm.c's shards as tokens"),
      key("init", RONDO_AT(init), kPlain, path(), "a checkpoint or run folder whose weights to start from"),
      key("seed", RONDO_AT(seed), kPlain, integer(0, std::int64_t{1} << 52),
          "of the weights, the row order and the depths"),
      key("batch", RONDO_AT(batch), kFree, integer(1, 1 << 15), "rows in a micro-batch"),
      key("accumulate", RONDO_AT(accumulate), kFree | kWork, integer(1, 256), "micro-batches in a step"),
      key("ranks", RONDO_AT(ranks), kFree | kWork, integer(1, 1 << 12),
          "processes that share a step; the launcher sets it"),
      key("seq_len", RONDO_AT(seq_len), kPlain, integer(1, 1 << 16), "bytes or tokens predicted per row"),
      key("eval_bytes", RONDO_AT(eval_bytes), kPlain, integer(1, std::int64_t{1} << 40),
          "held-out bytes or tokens that are scored"),

      key("log_every", RONDO_AT(log_every), kFree, cadence, "steps between log records; 0 logs only at the end"),
      key("eval_every", RONDO_AT(eval_every), kFree, cadence, "steps between scores; 0 scores only at the end"),
      key("ckpt_every", RONDO_AT(ckpt_every), kFree, cadence, "steps between checkpoints; 0 saves only at the end"),
      key("keep_steps", RONDO_AT(keep_steps), kFree, list_of(integer(1, kMostSteps)),
          "steps whose checkpoints are kept"),
      key("max_skipped_steps", RONDO_AT(max_skipped_steps), kFree, integer(1, kMostSteps),
          "in a row, after which the run stops"),
      key("recompute", RONDO_AT(recompute), kFree | kWork, truth,
          "saves memory by running each iteration or layer again in the backward pass"),
      key("kernels", RONDO_AT(kernels), kFree | kWork, one_of({"auto", "portable"}),
          "portable makes a Hopper GPU take the path of the others"),
      key("weight_gradients", RONDO_AT(weight_gradients), kFree | kWork, one_of({"each", "stacked"}),
          "a product per iteration, or one for all, which holds more memory"),
  };
}

#undef RONDO_AT

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, replaced}));
    }
  }
  return row.back();
}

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

bool Key::applies_to(const Settings& settings) const {
  static const std::map<std::string, int> excluded{
      {"looped", kNotLooped}, {"moe-base", kNotMoeBase}, {"moe-loop", kNotMoeLoop}, {"latent-loop", kNotLatentLoop}};
  return (traits & excluded.at(settings.model.arch)) == 0;
}

bool names(const Layers& layers, const char* key) {
  return std::ranges::any_of(layers, [&](const Json& layer) { return layer.contains(key); });
}

std::span<const Key> keys() {
  static const std::vector<Key> all = declare_keys();
  return all;
}

const Key& find_key(std::string_view name) {
  const auto found = std::ranges::find(keys(), name, &Key::name);
  if (found != keys().end()) return *found;
  name = name.substr(0, 80);
  const auto nearest =
      std::ranges::min_element(keys(), {}, [&](const Key& key) { return edit_distance(name, key.name); });
  refuse(R"(unknown setting "{}"; the nearest is "{}")", name, nearest->name);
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
