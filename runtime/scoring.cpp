#include "runtime/scoring.hpp"

#include <fmt/core.h>

#include <numbers>
#include <numeric>

#include "profiling/nvtx.hpp"
#include "runtime/dataset.hpp"

namespace rondo {
namespace {

Corpus own_held_out(const Checkpoint& model) {
  const Settings& settings = model.settings();
  Corpus held_out = settings.eval.empty() ? open_dataset(settings).held_out : Corpus(settings.eval);
  if (held_out.digest() != model.progress().eval_digest) {
    throw std::invalid_argument(
        fmt::format("the run's held-out data has changed: it was {}, and is {}; name what to score with --data",
                    model.progress().eval_digest, held_out.digest()));
  }
  if (held_out.size() == 0) throw std::invalid_argument("the run held nothing out; name what to score with --data");
  return held_out;
}

}  // namespace

Json Scores::to_json() const {
  Json list = Json::array();
  for (const DepthScore& s : depths) {
    list.push_back({{"depth", s.depth},
                    {"trained", s.trained},
                    {"extrapolated", s.extrapolated},
                    {"bpb", s.bpb},
                    {"bpb_alone", s.bpb_alone}});
  }
  return {{"bytes", bytes}, {"depths", list}};
}

Scores score(Engine& engine, const Corpus& corpus, const Settings& settings) {
  const profiling::Range range("score");
  const Workload& workload = engine.workload();
  Scores scores{.bytes = std::min(settings.eval_bytes, corpus.size() - 1)};
  for (int depth = 1; depth <= workload.spec().score_depth; ++depth) {
    scores.depths.push_back({depth, std::ranges::binary_search(settings.depths, depth), depth > settings.deepest()});
  }
  const auto collect = [&] {
    const RowScores rows = workload.row_scores(engine.collect().values);
    for (std::size_t k = 0; k < scores.depths.size(); ++k) {
      DepthScore& sum = scores.depths[k];
      sum.bpb = std::accumulate(rows.mean[k].begin(), rows.mean[k].end(), sum.bpb);
      sum.bpb_alone = std::accumulate(rows.alone[k].begin(), rows.alone[k].end(), sum.bpb_alone);
    }
  };

  Corpus window;
  window.append(corpus, 0, scores.bytes + 1);
  const Index width = settings.seq_len + 1;
  for (Index first = 0; first < scores.bytes; first += Index{settings.batch} * settings.seq_len) {
    if (engine.full()) collect();
    engine.submit(workload.scoring(), 0, [&](std::span<int> ids) {
      for (Index row = 0; row < settings.batch; ++row)
        window.read(first + row * settings.seq_len, ids.subspan(row * width, width));
    });
  }
  while (engine.in_flight() > 0) collect();

  const double nats_per_bit = static_cast<double>(scores.bytes) * std::numbers::ln2;
  for (DepthScore& sum : scores.depths) {
    sum.bpb /= nats_per_bit;
    sum.bpb_alone /= nats_per_bit;
  }
  return scores;
}

Scores evaluate(const EvalRequest& request, const Notify& notify) {
  for (const int depth : request.depths) {
    if (depth >= 1 && depth <= LoopedConfig::kDepthLimit) continue;
    throw std::invalid_argument(
        fmt::format("depth {} is out of range: depths are scored from 1 to {}", depth, LoopedConfig::kDepthLimit));
  }
  const auto model = open_model(request.model, notify);
  Layers layers{model->settings().to_json(), Json{{"accumulate", 1}}};
  layers.insert(layers.end(), request.layers.begin(), request.layers.end());
  Settings settings = make_settings(layers);
  check_same_model(model->settings(), settings);
  settings.depths = model->settings().depths;
  const Corpus corpus = request.data.empty() ? own_held_out(*model) : Corpus(request.data);
  if (corpus.size() < 2) throw std::invalid_argument("the data has one byte, and so none to predict");

  WorkloadSpec spec = settings.workload();
  spec.depths = {};
  spec.score_depth = request.depths.empty() ? settings.deepest() : std::ranges::max(request.depths);
  Engine engine(spec, request.device, settings.executor_options(request.launch));
  model->load(engine, engine.workload().weights());
  Scores scores = score(engine, corpus, settings);
  if (!request.depths.empty()) {
    std::erase_if(scores.depths, [&](const DepthScore& s) { return std::ranges::count(request.depths, s.depth) == 0; });
  }
  return scores;
}

}  // namespace rondo
