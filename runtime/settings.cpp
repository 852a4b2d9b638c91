#include "runtime/settings.hpp"

#include <fmt/format.h>

#include <numeric>
#include <utility>

#include "kernels/rms_norm/rms_norm.hpp"
#include "runtime/files.hpp"

namespace rondo {
namespace {

constexpr std::int64_t kMostSteps = 1'000'000'000;
constexpr int kMostTokensPerStep = 1 << 22;

const Json& presets() {
  static const Json table = [] {
    const auto row = [](int d_model, int d_ffn, int heads, int kv_heads, int batch, int seq_len, double lr) {
      return Json{{"d_model", d_model},   {"d_ffn", d_ffn}, {"kda_heads", heads}, {"attn_heads", heads},
                  {"kv_heads", kv_heads}, {"batch", batch}, {"seq_len", seq_len}, {"lr", lr}};
    };
    return Json{{"nano", row(128, 512, 2, 1, 8, 256, 6e-3)},
                {"small", row(512, 3072, 8, 2, 10, 512, 3e-3)},
                {"base", row(1024, 6144, 16, 4, 16, 1024, 2e-3)}};
  }();
  return table;
}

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
  constexpr int kPlain = Key::kPlain, kWork = Key::kWork, kFree = Key::kFree;
  Json preset_names;
  for (const auto& preset : presets().items()) preset_names.push_back(preset.key());
  const Rule truth = one_of({true, false}), share = real(0, 1), decay = real(0, 0.99999),
             cadence = integer(0, kMostSteps), heads = integer(1, 256);
  return {
      key("preset", RONDO_AT(preset), kFree, one_of(preset_names), "sets the widths, heads, batch, seq_len and lr"),
      key("arch", RONDO_AT(arch), kShape, one_of({"looped"}), "the model family"),
      key("vocab", RONDO_AT(model.vocab), kShape, integer(256, 1 << 18), "rows of the embedding and the head"),
      key("d_model", RONDO_AT(model.d_model), kShape, integer(8, ops::kMaxNormWidth, 8),
          "width of the residual stream"),
      key("d_ffn", RONDO_AT(model.d_ffn), kShape, integer(8, 1 << 16, 8), "width of the feed-forward layer"),
      key("head_dim", RONDO_AT(model.head_dim), kShape, one_of({32, 64, 128}), "width of every head"),
      key("kda_heads", RONDO_AT(model.kda_heads), kShape, heads, "heads of KDA"),
      key("attn_heads", RONDO_AT(model.attn_heads), kShape, heads, "query heads of attention"),
      key("kv_heads", RONDO_AT(model.kv_heads), kShape, heads, "key and value heads; must divide attn_heads"),
      key("max_depth", RONDO_AT(model.max_depth), kShape, integer(1, LoopedConfig::kDepthLimit),
          "most iterations of the block"),
      key("iteration_loss_weight", RONDO_AT(model.iteration_loss_weight), kPlain, share,
          "share of the objective that scores each iteration alone"),
      key("depths", RONDO_AT(depths), kPlain, list_of(integer(1, LoopedConfig::kDepthLimit)),
          "each step draws one; empty means max_depth alone, and \"all\" 1 to max_depth"),

      key("dual_trajectory", RONDO_AT(model.dual_trajectory), kWork, truth,
          "each step also trains a shallower mean toward the deepest"),
      key("anchor_weight", RONDO_AT(model.anchor_weight), kWork, real(0, 100),
          "draws the deepest logits toward those of depth 1"),
      key("decider", RONDO_AT(model.decider), kWork, truth,
          "learns from a row's first quarter whether the rest needs more depth"),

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

      key("data", RONDO_AT(data), kFree, list_of(path()), "files to train on, read as one sequence of bytes"),
      key("eval", RONDO_AT(eval), kFree, list_of(path()), "files to score on; empty holds out part of data"),
      key("init", RONDO_AT(init), kPlain, path(), "a checkpoint or run folder whose weights to start from"),
      key("seed", RONDO_AT(seed), kPlain, integer(0, std::int64_t{1} << 52),
          "of the weights, the row order and the depths"),
      key("batch", RONDO_AT(batch), kFree, integer(1, 1 << 15), "rows in a micro-batch"),
      key("accumulate", RONDO_AT(accumulate), kFree | kWork, integer(1, 64), "micro-batches in a step"),
      key("seq_len", RONDO_AT(seq_len), kPlain, integer(1, 1 << 16), "bytes predicted per row"),
      key("eval_bytes", RONDO_AT(eval_bytes), kPlain, integer(1, std::int64_t{1} << 40),
          "held-out bytes that are scored"),

      key("log_every", RONDO_AT(log_every), kFree, cadence, "steps between log records; 0 logs only at the end"),
      key("eval_every", RONDO_AT(eval_every), kFree, cadence, "steps between scores; 0 scores only at the end"),
      key("ckpt_every", RONDO_AT(ckpt_every), kFree, cadence, "steps between checkpoints; 0 saves only at the end"),
      key("keep_steps", RONDO_AT(keep_steps), kFree, list_of(integer(1, kMostSteps)),
          "steps whose checkpoints are kept"),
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
  throw std::invalid_argument(fmt::format("{} is {:.80}; it must be {}", key.name,
                                          value.dump(-1, ' ', false, Json::error_handler_t::replace), key.allowed));
}

Json select(const Settings& settings, int traits) {
  Json chosen = Json::object();
  for (const Key& key : keys()) {
    if ((key.traits & traits) == traits) chosen[key.name] = key.get(settings);
  }
  return chosen;
}

template <class T>
void sort_and_merge(std::vector<T>& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace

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
  throw std::invalid_argument(fmt::format(R"(unknown setting "{}"; the nearest is "{}")", name, nearest->name));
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
  if (warmup_steps == kAutomatic) warmup_steps = std::min<std::int64_t>(500, steps / 10);
  const auto make_absolute = [](std::string& file) {
    if (!file.empty()) file = std::filesystem::absolute(file).string();
  };
  std::ranges::for_each(data, make_absolute);
  std::ranges::for_each(eval, make_absolute);
  make_absolute(init);
  apply({{"data", data}, {"eval", eval}, {"init", init}});  // the working folder's name is now part of them

  if (deepest() > model.max_depth) {
    throw std::invalid_argument(fmt::format("depth {} is out of range: max_depth is {}", deepest(), model.max_depth));
  }
  if (model.dual_trajectory && (depths.size() > 1 || deepest() < 2)) {
    throw std::invalid_argument("dual_trajectory draws its own second depth, so depths must be one depth of 2 or more");
  }
  if (model.decider && deepest() < 3)
    throw std::invalid_argument("a decider chooses among depths from 2 on, so the deepest must be 3 or more");
  if (model.attn_heads % model.kv_heads != 0) {
    throw std::invalid_argument(
        fmt::format("kv_heads is {}; it must divide attn_heads, which is {}", model.kv_heads, model.attn_heads));
  }
  if (const std::int64_t tokens = std::int64_t{rows_per_step()} * seq_len; tokens > kMostTokensPerStep) {
    throw std::invalid_argument(fmt::format(
        "a step is too large: batch x accumulate x seq_len is {}, and may be at most {}", tokens, kMostTokensPerStep));
  }
}

Json Settings::to_json() const { return select(*this, Key::kPlain); }

std::string Settings::work_hash() const {
  return fmt::format("h{:.8}",
                     hash_of(bytes_of(select(*this, Key::kWork).dump())));  // the letter keeps it text in a spreadsheet
}

WorkloadSpec Settings::workload() const {
  WorkloadSpec spec{.model = model,
                    .optimizer = constants,
                    .batch = batch,
                    .seq_len = seq_len,
                    .accumulate = accumulate,
                    .depths = depths,
                    .deepest_trained = deepest(),
                    .stack_weight_gradients = weight_gradients == "stacked"};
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
  settings.resolve();
  return settings;
}

Json model_layer(const Settings& settings) { return select(settings, Key::kModel); }

}  // namespace rondo
