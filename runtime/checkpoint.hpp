// A run at one step, as one safetensors file. docs/formats.md describes it.
#pragma once

#include "graphs/engine.hpp"
#include "runtime/corpus.hpp"
#include "runtime/safetensors.hpp"
#include "runtime/settings.hpp"

namespace rondo {

/// Besides tensors and settings, all that it takes to go on as if never stopped.
struct Progress {
  Index step = 0;
  std::string data_digest, eval_digest;
  Index metrics_bytes = 0;  ///< of metrics.jsonl, up to this step
  Json interval;            ///< the log record that is being gathered
  std::optional<double> best_bpb;
  Unit unit;
};

/// A checkpoint in memory, to be written under one or more names.
class Snapshot {
 public:
  Snapshot() = default;
  Snapshot(const Engine& engine, const Settings& settings, const Progress& progress) {
    take(engine, settings, progress);
    seal();
  }
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  /// Only copies, into the memory of the last one, so that training can go on at once.
  void take(const Engine& engine, const Settings& settings, const Progress& progress);
  /// Adds the checksums. Throws if a value is not finite, since that would replace a good checkpoint.
  void seal();
  void write(const std::filesystem::path& file, const std::filesystem::path& keep_old_as = {}) const;

 private:
  std::vector<std::vector<float>> values_;
  Safetensors content_;
};

/// Thrown for a file that was cut short or altered, as opposed to one from a later rondo.
struct DamagedCheckpoint : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

class Checkpoint {
 public:
  static constexpr int kFormatVersion = 1;

  /// Verifies every checksum.
  explicit Checkpoint(std::filesystem::path file);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const Progress& progress() const { return progress_; }

  /// Refuses unless there is one of that name and shape.
  [[nodiscard]] const StoredTensor& tensor(const std::string& name, const std::vector<int>& shape) const;
  /// Each of `state` must be in the file, with the same shape.
  void load(Engine& engine, const std::vector<StateTensor>& state) const;

 private:
  std::filesystem::path path_;
  MappedFile file_;
  Safetensors content_;
  Settings settings_;
  Progress progress_;
};

}  // namespace rondo
