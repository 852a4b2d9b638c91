#include "runtime/evaluation.hpp"

#include <fmt/core.h>

#include <chrono>

#include "runtime/dataset.hpp"
#include "runtime/frontier.hpp"
#include "runtime/refusal.hpp"
#include "runtime/verdict.hpp"

namespace rondo {
namespace {

namespace fs = std::filesystem;

Corpus own_held_out(const Checkpoint& model) {
  const Settings& settings = model.settings();
  Corpus held_out = settings.eval.empty() ? open_dataset(settings).held_out : Corpus(settings.eval, settings);
  if (held_out.digest() != model.progress().eval_digest) {
    refuse("the run's held-out data has changed: it was {}, and is {}; name what to score with --data",
           model.progress().eval_digest, held_out.digest());
  }
  if (held_out.size() == 0) throw std::invalid_argument("the run held nothing out; name what to score with --data");
  return held_out;
}

/// Whether `corpus` is the training data, one of its files, or mostly passages from it.
bool was_trained_on(const Checkpoint& model, const Corpus& corpus, bool named_files, Index scored) {
  constexpr Index kProbes = 9, kProbeBytes = 256, kMostSearched = 256 << 20;
  if (corpus.digest() == model.progress().data_digest) return true;
  const Settings& settings = model.settings();
  Corpus data;
  try {
    data = Corpus(settings.data, settings);
  } catch (const std::invalid_argument&) {
    return false;  // nothing is left to compare with
  }
  if (named_files && corpus.shared_file(data)) return true;
  const Corpus training = settings.eval.empty() ? hold_out(data).training : data;
  if (training.size() > kMostSearched || scored < kProbeBytes) return false;
  Index found = 0;
  for (Index i = 0; i < kProbes; ++i)
    found += training.contains(corpus.text((scored - kProbeBytes) * i / (kProbes - 1), kProbeBytes)) ? 1 : 0;
  return 2 * found > kProbes;
}

/// Empty if the data can carry a verdict.
std::string objection(const SavedModel& model, const Corpus& corpus, std::span<const std::string> files) {
  const Settings& s = model.settings;
  if (was_trained_on(*model.checkpoint, corpus, !files.empty(), std::min(corpus.size(), 2 * s.eval_bytes))) {
    return "No verdict: the model was trained on this data, so the figures flatter it.";
  }
  const std::string why = too_little_for_verdict(corpus, s);
  return why.empty() ? "" : fmt::format("No verdict: {}.", why);
}

}  // namespace

std::string too_little_for_verdict(const Corpus& corpus, const Settings& s) {
  constexpr int kLeastRows = 8;
  if (corpus.size() <= 2 * s.eval_bytes) {
    return fmt::format("two windows of {} {}s need {}, and there are {}; give more, or lower --eval-bytes",
                       s.eval_bytes, corpus.unit().item(), 2 * s.eval_bytes + 1, corpus.size());
  }
  if (s.eval_bytes < Index{kLeastRows} * s.seq_len) {
    return fmt::format("a window needs {} rows for its errors to mean anything; raise --eval-bytes to {}", kLeastRows,
                       kLeastRows * s.seq_len);
  }
  return "";
}

void keep_frontier(const RunFolder& run, const Json& scores) {
  Json kept = scores.at("frontier");
  kept["step"] = scores.at("step");
  write_file(run.path() /
                 fmt::format("frontier-{}-{}.json", kept["rule"].get<std::string>(), kept["scope"].get<std::string>()),
             kept.dump() + "\n");
}

SavedModel::SavedModel(const fs::path& path, const Layers& layers, const Notify& notify)
    : checkpoint(open_model(path, notify)) {
  const Settings& trained = checkpoint->settings();
  Layers all{trained.to_json(), Json{{"accumulate", 1}, {"ranks", 1}}};
  all.insert(all.end(), layers.begin(), layers.end());
  settings = make_settings(all);
  check_same_model(trained, settings);
  settings.depths = trained.depths;
  const int active_experts = settings.model.active_experts;
  settings.model = trained.model;
  settings.model.active_experts = active_experts;
}

WorkloadSpec SavedModel::workload() const {
  WorkloadSpec spec = settings.workload();
  spec.depths = {};
  return spec;
}

void check_depth(int depth) {
  if (depth >= 1 && depth <= ModelConfig::kDepthLimit) return;
  refuse("depth {} is out of range: depths go from 1 to {}", depth, ModelConfig::kDepthLimit);
}

Json evaluate(const EvalRequest& request, const Notify& notify) {
  std::ranges::for_each(request.depths, check_depth);
  const SavedModel model(request.model, request.layers, notify);
  const Settings& settings = model.settings;
  const Corpus corpus = request.data.empty() ? own_held_out(*model.checkpoint) : Corpus(request.data, settings);
  const Unit unit = model.unit();
  if (corpus.unit() != unit)
    refuse("the model was trained on {}s, and the data holds {}s", unit.item(), corpus.unit().item());
  if (corpus.size() < 2) refuse("the data has one {}, and so none to predict", unit.item());
  if (request.exit) request.exit->check(settings, notify);

  WorkloadSpec spec = model.workload();
  spec.score_depth = std::max(settings.deepest(), request.depths.empty() ? 0 : std::ranges::max(request.depths));
  if (!settings.model.looped() && spec.score_depth > 1) refuse("{} has no depths to score", settings.model.arch);
  if (request.exit && request.exit->by_token) spec.token_rule = request.exit->rule;
  Engine engine(spec, request.device, settings.executor_options(request.launch));
  model.checkpoint->load(engine, engine.workload().weights());

  const auto began = std::chrono::steady_clock::now();
  const Window first(engine, corpus, settings, 0);
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  Json result = summarize(first);
  if (!std::isfinite(first.oracle_nats)) throw std::runtime_error("the model's losses are not finite");
  std::optional<Window> second;
  if (const std::string why = objection(model, corpus, request.data.empty() ? settings.eval : request.data);
      why.empty()) {
    add_verdicts(result, first, second.emplace(engine, corpus, settings, 1));
    result["confirming_bpb"] = summarize(*second)["depths"][settings.deepest() - 1]["bpb"];
  } else {
    withhold_verdicts(result, why);
    notify("warning: " + why);
  }
  result["step"] = model.checkpoint->progress().step;
  result["bytes_per_s"] = std::round(static_cast<double>(first.text.size() - 1) / seconds);
  if (request.exit) result["frontier"] = frontier(engine, *request.exit, first, second ? &*second : nullptr);
  if (!request.depths.empty()) {
    std::erase_if(result["depths"].get_ref<Json::array_t&>(),
                  [&](const Json& d) { return std::ranges::count(request.depths, d["depth"].get<int>()) == 0; });
  }
  return result;
}

}  // namespace rondo
