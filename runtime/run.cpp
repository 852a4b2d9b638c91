#include "runtime/run.hpp"

#include <utility>

#include "profiling/nvtx.hpp"
#include "runtime/corpus_paths.hpp"
#include "runtime/settings_text.hpp"

namespace rondo {
namespace {

/// A run that goes on with another number of ranks keeps its rows per step, unless `given` says how to split them.
Json split_among(int ranks, const Settings& saved, const Layers& given) {
  if (ranks == saved.ranks || names(given, "batch") || names(given, "accumulate")) return Json::object();
  if (saved.rows_per_step() % ranks != 0)
    refuse("the {} rows of this run's steps cannot be split among {} ranks", saved.rows_per_step(), ranks);
  const int rows = saved.rows_per_step() / ranks;
  int batch = std::min(saved.batch, rows);
  while (rows % batch != 0) --batch;
  return {{"batch", batch}, {"accumulate", rows / batch}};
}

}  // namespace

const Ranks& ranks_of(const TrainRequest& request) {
  static const Ranks alone;
  return request.ranks != nullptr ? *request.ranks : alone;
}

Run::Run(const TrainRequest& request, const Notify& notify)
    : ranks(ranks_of(request)), folder(request.out), existed(folder.holds_run()) {
  const profiling::Range range("open run");
  if (!request.history.empty()) profiling::check_appendable(request.history);
  Layers layers = request.layers;
  layers.push_back({{"ranks", ranks.count}});
  if (existed) {
    if (leads()) folder.lock();
    profiling::check_appendable(folder.history());
    layers.insert(layers.begin(), read_toml(folder.config()));
    const Settings last = make_settings({layers.front()});
    layers.push_back(split_among(ranks.count, last, request.layers));
    saved = folder.newest(notify);
    settings = make_settings(layers);
    if (saved) progress = saved->progress();
    check_same_run(saved ? saved->settings() : last, settings, progress.step);
  }
  if (!saved && !request.branch_from.empty()) branch(open_model(request.branch_from, notify), layers);
  if (!saved) settings = start.emplace(layers, notify).settings;
  if (!request.history.empty() && !lies_in(request.history, request.out))
    check_outside_data(request.history, settings.to_json());

  const bool names_data = names(request.layers, "data") || names(request.layers, "eval");
  if (finished() && !names_data) return;  // a finished run needs no data
  dataset = open_dataset(settings);
  if (!saved) check_held_apart(dataset, settings);
  adopt("training data", progress.data_digest, dataset.training);
  adopt("held-out data", progress.eval_digest, dataset.held_out);
  progress.unit = dataset.training.unit();
}

void Run::check_ranks_agree(const Device& device) const {
  const std::string own = hash_of(bytes_of(fmt::format("{} {} {} {}", settings.to_json().dump(), progress.step,
                                                       progress.data_digest, device.backend == Backend::cuda)));
  std::string first = own;
  ranks.broadcast(std::as_writable_bytes(std::span(first)));
  if (ranks.any(first != own))
    refuse("the ranks differ in their settings, data, checkpoint or kind of device; all must see the same files");
}

void Run::branch(std::unique_ptr<Checkpoint> mainline, Layers layers) {
  layers.insert(layers.begin(), {mainline->settings().to_json(), Json{{"keep_steps", Json::array()}}});
  if (!existed) layers.push_back(split_among(ranks.count, mainline->settings(), {layers.begin() + 2, layers.end()}));
  settings = make_settings(layers);
  check_branch(*mainline, settings);
  progress = mainline->progress();
  if (finished())
    refuse("{} has done all {} steps, so a branch would take none", mainline->path().string(), settings.steps);
  progress.metrics_bytes = 0;
  progress.best_bpb.reset();
  saved = std::move(mainline);
  branched = true;
}

void Run::adopt(const char* what, std::string& digest, const Corpus& corpus) const {
  const std::string was = std::exchange(digest, corpus.digest());
  if (saved && was != digest) refuse("the {} of this run was {}, and cannot change to {}", what, was, digest);
}

}  // namespace rondo
