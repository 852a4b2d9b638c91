// Every key of the settings, with the values that it takes and its help.
#include <fmt/format.h>

#include <numeric>
#include <utility>

#include "kernels/rms_norm/rms_norm.hpp"
#include "kernels/routing/routing.hpp"
#include "runtime/presets.hpp"
#include "runtime/settings.hpp"

namespace rondo {
namespace {

constexpr std::int64_t kMostSteps = 1'000'000'000;

/// Each with the trait of its own keys, or 0.
const Json& architectures() {
  static const Json all{{"looped", Key::kLooped},
                        {"moe-base", Key::kMoeBase},
                        {"moe-loop", Key::kMoeLoop},
                        {"latent-loop", Key::kLatentLoop}};
  return all;
}

Json names_in(const Json& object) {
  Json names;
  for (const auto& item : object.items()) names.push_back(item.key());
  return names;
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
  constexpr int kLooped = Key::kLooped, kLatent = Key::kLatentLoop, kRevisits = kLatent | Key::kMoeLoop,
                kMoe = kRevisits | Key::kMoeBase;
  constexpr int kPlain = Key::kPlain, kWork = Key::kWork, kFree = Key::kFree;

  const Rule truth = one_of({true, false}), share = real(0, 1), decay = real(0, 0.99999),
             cadence = integer(0, kMostSteps), heads = integer(1, 256);
  return {
      key("preset", RONDO_AT(preset), kFree, one_of(names_in(presets())),
          "sets the architecture, its sizes, batch, seq_len and lr"),
      key("arch", RONDO_AT(model.arch), kShape, one_of(names_in(architectures())), "the architecture"),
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

}  // namespace

bool Key::applies_to(const Settings& settings) const {
  return traits < kLooped || (traits & architectures().at(settings.model.arch).get<int>()) != 0;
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

}  // namespace rondo
