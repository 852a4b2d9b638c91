#include "runtime/matching.hpp"
#include "runtime/settings_text.hpp"
#include "tools/options.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

class MatchBudget final : public Command {
 public:
  explicit MatchBudget(CLI::App& parent)
      : Command(parent, "match", "Size a looped MoE to the parameters, KV cache and FLOPs of a moe-base",
                "rondo match --preset moe-base-1.3b --arch latent-loop --out matched.toml") {
    takes_settings({"arch", "steps", "batch", "seq_len", "accumulate"});
    option("--out", out_, "FILE.toml", "write the settings, for --config");
  }

  int run() override {
    Layers all = layers();
    all.insert(all.begin(), Json{{"preset", "moe-base"}});
    const Settings variant = make_settings(all);
    if (variant.model.arch == "moe-base")
      refuse("name what to match to moe-base: --arch moe-loop or --arch latent-loop");
    const Match match(variant, say);
    if (!out_.empty()) {
      check_overwritable(out_, ".toml");
      all.push_back(match.layer);
      write_file(out_, to_toml_file(as_template(all)));
      say("wrote " + out_);
    }
    if (json) {
      Json result{{"arch", variant.model.arch}};
      result.update(match.layer);
      result["deviation_pct"] = match.deviation_pct;
      print_json(result);
    } else {
      print_table(match_table(variant.model.arch, match.layer, match.deviation_pct));
    }
    return 0;
  }

 private:
  std::string out_;
};

}  // namespace

std::unique_ptr<Command> make_match(CLI::App& parent) { return std::make_unique<MatchBudget>(parent); }

}  // namespace rondo::cli
