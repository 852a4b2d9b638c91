// What the cases of the sweep share: a device with its floors, and the files in the working folder.
#pragma once

#include <chrono>

#include "benches/assignments.hpp"
#include "runtime/profile.hpp"

namespace rondo::sweep {

/// In seconds.
struct Timed {
  double taken, floor;
};

template <class Work>
double seconds_of(Work work) {
  const auto began = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

/// Returns the seconds that it took. Throws, with what it printed, if it fails.
double shell(const std::string& script);

/// Returns `name`, which `script` makes unless it is there.
std::string made(const std::string& name, const std::string& script);

/// `assignments` as options of a command.
std::string flags_of(const std::string& assignments);

/// The least time that work could take on a device and this machine's disk, from rates that are measured once.
class Floors {
 public:
  explicit Floors(const Device& device);

  [[nodiscard]] double computing(double flops) const { return flops / ceilings_.tflops * 1e-12; }
  [[nodiscard]] double moving(double bytes) const { return bytes / ceilings_.gb_per_s * 1e-9; }
  /// Of a file or a folder: from the page cache, and through to the disk.
  [[nodiscard]] double reading(const std::filesystem::path& path) const;
  [[nodiscard]] double writing(const std::filesystem::path& path) const;
  /// The model's FLOPs, and then one read and write of the weights, their gradients and the optimizer's state.
  [[nodiscard]] double step(const Settings& settings) const;
  [[nodiscard]] double scoring(Settings settings, double tokens) const;

  double empty_process;  ///< `rondo --version`
  double start;          ///< of a process that takes one step of one token on the device

 private:
  Backend backend_;
  Ceilings ceilings_;
  double read_per_s_, written_per_s_;
};

/// Cases run in a folder that holds `train.txt` and `other.txt`, and make only what those that are picked need.
class Sweep {
 public:
  Sweep(Device used, std::filesystem::path history_file) : device(std::move(used)), history(std::move(history_file)) {}

  /// Its name starts with cpu/ or cuda/.
  void add(const std::string& name, const std::function<Timed()>& measure) const;
  const Floors& floors();

  /// Runs a command of rondo on the device.
  [[nodiscard]] double rondo(const std::string& arguments) const;
  /// The folder of a run of one step.
  [[nodiscard]] std::string model(const std::string& assignments) const;

  [[nodiscard]] bool gpu() const { return device.backend == Backend::cuda; }

  Device device;
  std::filesystem::path history;  ///< optional

 private:
  std::optional<Floors> floors_;
};

// One file each.
void add_steps(Sweep& sweep);
void add_training(Sweep& sweep);
void add_inference(Sweep& sweep);
/// The commands that use no device.
void add_files(Sweep& sweep);

}  // namespace rondo::sweep
