// The files of a run, and the rules for continuing it.
#pragma once

#include "runtime/checkpoint.hpp"

namespace rondo {

using Notify = std::function<void(const std::string&)>;

class RunFolder {
 public:
  /// Touches nothing.
  explicit RunFolder(std::filesystem::path path) : path_(std::move(path)) {}

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::filesystem::path config() const { return path_ / "config.toml"; }
  [[nodiscard]] std::filesystem::path metrics() const { return path_ / "metrics.jsonl"; }
  [[nodiscard]] std::filesystem::path history() const { return path_ / "history.tsv"; }
  [[nodiscard]] std::filesystem::path checkpoint(const std::string& name) const {
    return path_ / (name + ".safetensors");
  }

  /// False if it is missing or empty. Throws if it holds something else.
  [[nodiscard]] bool holds_run() const;
  /// Creates it if need be, and keeps other processes out for as long as this object lives.
  void lock();

  /// The latest checkpoint, or the previous one if that is damaged or gone, which `notify` is told. Null if the run has
  /// saved neither.
  [[nodiscard]] std::unique_ptr<Checkpoint> newest(const Notify& notify) const;

 private:
  std::filesystem::path path_;
  std::unique_ptr<File> lock_;
};

/// A MODEL of the command line: a checkpoint, or a run folder for its newest.
std::unique_ptr<Checkpoint> open_model(const std::filesystem::path& model, const Notify& notify);

/// Throws, naming the difference, unless `wanted` is the same run as `saved`, which has done `steps_done` steps.
void check_same_run(const Settings& saved, const Settings& wanted, Index steps_done);

/// Throws, naming the cause, unless a run of `wanted` would have come by that checkpoint.
void check_branch(const Checkpoint& mainline, const Settings& wanted);

/// Throws, naming the difference, unless `wanted` describes the weights of a model with the settings `saved`.
void check_same_model(const Settings& saved, const Settings& wanted);

/// Settings for starting from the weights of `init` if `layers` names one: its model, and then `layers`.
struct Start {
  Settings settings;
  std::unique_ptr<Checkpoint> init;

  Start(Layers layers, const Notify& notify);
  void fill_weights(Engine& engine) const;
};

}  // namespace rondo
