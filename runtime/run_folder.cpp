#include "runtime/run_folder.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>

#include "runtime/refusal.hpp"
#include "runtime/schedule.hpp"

namespace rondo {
namespace {

namespace fs = std::filesystem;

/// Throws for the first key of those that `matters` picks whose values differ.
template <class Matters>
void check_keys(const Settings& saved, const Settings& wanted, const char* whose, Matters matters) {
  for (const Key& key : keys()) {
    if (!matters(key) || key.get(saved) == key.get(wanted)) continue;
    refuse("{} is {} in {}, and cannot change to {}", key.name, key.get(saved).dump(), whose, key.get(wanted).dump());
  }
}

/// Whether both take the same steps, however many.
void check_same_steps(const Settings& saved, const Settings& wanted, const char* whose) {
  check_keys(saved, wanted, whose,
             [](const Key& key) { return (key.traits & Key::kFree) == 0 && key.name != "steps"; });
  if (saved.rows_per_step() != wanted.rows_per_step())
    refuse("batch x accumulate{} is {} in {}, and cannot change to {}",
           saved.ranks * wanted.ranks > 1 ? " x ranks" : "", saved.rows_per_step(), whose, wanted.rows_per_step());
}

}  // namespace

bool RunFolder::holds_run() const {
  if (!fs::exists(path_)) return false;
  if (!fs::is_directory(path_)) refuse("{} is a file, not a run folder", path_.string());
  // metrics.jsonl is created first, so a config.toml that stands without it is somebody's own file.
  if (fs::exists(config()) && (fs::exists(metrics()) || fs::exists(checkpoint("latest")))) return true;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    const bool just_begun = (entry.path() == metrics() && fs::is_empty(entry)) ||
                            entry.path() == config().string().append(AtomicFile::kSuffix);
    if (just_begun) continue;
    refuse("{} holds something other than a run ({}); name a new or empty folder", path_.string(),
           entry.path().filename().string());
  }
  return false;
}

void RunFolder::lock() {
  if (lock_) return;
  make_folder(path_);
  auto folder = std::make_unique<File>(path_, O_RDONLY);
  if (flock(folder->descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    refuse("another rondo is training in {}", path_.string());
  }
  lock_ = std::move(folder);
}

std::unique_ptr<Checkpoint> RunFolder::newest(const Notify& notify) const {
  const fs::path latest = checkpoint("latest"), previous = checkpoint("previous");
  std::string trouble = latest.string() + " is missing";
  try {
    if (fs::exists(latest)) return std::make_unique<Checkpoint>(latest);
  } catch (const DamagedCheckpoint& error) {
    if (!fs::exists(previous)) throw;
    trouble = error.what();
  }
  if (!fs::exists(previous)) return nullptr;
  auto older = std::make_unique<Checkpoint>(previous);
  notify(
      fmt::format("warning: {}; using {}, of step {}", trouble, previous.filename().string(), older->progress().step));
  return older;
}

std::unique_ptr<Checkpoint> open_model(const fs::path& model, const Notify& notify) {
  if (!fs::is_directory(model)) return std::make_unique<Checkpoint>(model);
  auto newest = RunFolder(model).newest(notify);
  if (!newest) refuse("{} has no latest.safetensors", model.string());
  return newest;
}

void check_branch(const Checkpoint& mainline, const Settings& wanted) {
  check_same_steps(mainline.settings(), wanted, "the mainline");
  const Index step = mainline.progress().step;
  if (step > last_flat_step(mainline.settings())) {
    refuse("{} is of step {}, past the branch point: its own run began to anneal after step {}",
           mainline.path().string(), step, last_flat_step(mainline.settings()));
  }
  if (step > last_flat_step(wanted)) {
    refuse(
        "{0} is of step {1}, past the branch point: {2} steps anneal after step {3}; keep that one, with keep_steps = "
        "[{3}]",
        mainline.path().string(), step, wanted.steps, last_flat_step(wanted));
  }
}

void check_same_run(const Settings& saved, const Settings& wanted, Index steps_done) {
  check_same_steps(saved, wanted, "this run");
  if (wanted.steps < saved.steps) {
    refuse("steps is {} in this run, and cannot fall to {}; --stop-after pauses early", saved.steps, wanted.steps);
  }
  if (wanted.steps > saved.steps && steps_done > last_flat_step(saved)) {
    refuse("steps is {} in this run, and cannot rise to {}: the anneal began after step {}", saved.steps, wanted.steps,
           last_flat_step(saved));
  }
}

void check_same_model(const Settings& saved, const Settings& wanted) {
  check_keys(saved, wanted, "that model",
             [](const Key& key) { return (key.traits & Key::kModel) != 0 && key.name != "active_experts"; });
}

Start::Start(Layers layers, const Notify& notify) {
  std::string model;
  for (const Json& layer : layers) {
    if (layer.contains("init") && layer["init"].is_string()) model = layer["init"];
  }
  if (!model.empty()) {
    init = open_model(model, notify);
    layers.insert(layers.begin(), {Json{{"preset", init->settings().preset}}, model_layer(init->settings())});
  }
  settings = make_settings(layers);
  if (init) check_same_model(init->settings(), settings);
}

void Start::fill_weights(Engine& engine) const {
  if (!init) {
    engine.initialize(settings.seed);
    return;
  }
  std::vector<StateTensor> weights = engine.workload().weights();
  // A new decider starts from zero.
  if (!init->settings().model.decider)
    std::erase_if(weights, [](const StateTensor& w) { return w.name.starts_with("weights.decider."); });
  init->load(engine, weights);
}

}  // namespace rondo
