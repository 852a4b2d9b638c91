#include "benches/sweep/sweep.hpp"

#include <benchmark/benchmark.h>

#include <regex>

#include "runtime/files.hpp"

namespace rondo::sweep {
namespace {

namespace fs = std::filesystem;

const char* name_of(Backend backend) { return backend == Backend::cuda ? "cuda" : "cpu"; }

double size_of(const fs::path& path) {
  if (!fs::is_directory(path)) return static_cast<double>(fs::file_size(path));
  double sum = 0;
  for (const fs::path& entry : fs::directory_iterator(path)) sum += size_of(entry);
  return sum;
}

double fastest(const std::string& script) { return std::min(shell(script), shell(script)); }

}  // namespace

double shell(const std::string& script) {
  const std::string command = fmt::format("(set -e; {}) >printed 2>errors", script);
  return seconds_of([&] {
    if (std::system(command.c_str()) != 0)  // NOLINT(bugprone-command-processor): a shell is the point
      throw std::runtime_error(fmt::format("{} failed: {}", script, MappedFile("errors").text()));
  });
}

std::string made(const std::string& name, const std::string& script) {
  if (!fs::exists(name)) shell(script);
  return name;
}

std::string flags_of(const std::string& assignments) {
  return std::regex_replace(assignments, std::regex("\\S+"), "--set $&");
}

Floors::Floors(const Device& device)
    : empty_process(fastest("rondo --version")),
      start(fastest(fmt::format("rondo bench --preset nano --depths 1 --steps 1 --batch 1 --seq-len 1 --device {}",
                                name_of(device.backend)))),
      backend_(device.backend),
      ceilings_(measure_ceilings(device)) {
  const double written = fastest("dd if=/dev/zero of=zeros bs=4M count=64 conv=fsync");
  written_per_s_ = size_of("zeros") / written;
  read_per_s_ = size_of("zeros") / fastest("dd if=zeros of=/dev/null bs=1M");
  fs::remove("zeros");
  fmt::print(
      "{}: {:.4g} TFLOP/s, {:.4g} GB/s; files read at {:.2f} GB/s and written at {:.2f}; a start takes {:.2f} s\n",
      device.name, ceilings_.tflops, ceilings_.gb_per_s, read_per_s_ * 1e-9, written_per_s_ * 1e-9, start);
}

double Floors::reading(const fs::path& path) const { return size_of(path) / read_per_s_; }
double Floors::writing(const fs::path& path) const { return size_of(path) / written_per_s_; }

double Floors::step(const Settings& settings) const {
  const Index state = Workload(settings.workload(), backend_).plan().persistent_bytes;
  return computing(flops_per_step(settings)) + moving(2 * static_cast<double>(state));
}

double Floors::scoring(Settings settings, double tokens) const {
  settings.optimizer = "adamw";  // Muon's products count among a step's
  return computing(flops_per_step(settings) / 3 * tokens / (settings.rows_per_step() * settings.seq_len));
}

void Sweep::add(const std::string& name, const std::function<Timed()>& measure) const {
  const auto run = [measure](benchmark::State& state) {
    while (state.KeepRunning()) {
      const Timed timed = measure();
      state.SetIterationTime(timed.taken);
      state.counters = {{"floor_ms", 1e3 * timed.floor}, {"ratio", timed.taken / timed.floor}};
      shell("rm -rf out");
    }
  };
  benchmark::RegisterBenchmark(fmt::format("{}/{}", name_of(device.backend), name).c_str(), run)
      ->Iterations(1)
      ->UseManualTime()
      ->Unit(benchmark::kMillisecond);  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)
}

const Floors& Sweep::floors() { return floors_ ? *floors_ : floors_.emplace(device); }

double Sweep::rondo(const std::string& arguments) const {
  return shell(fmt::format("rondo {} --device {}", arguments, name_of(device.backend)));
}

std::string Sweep::model(const std::string& assignments) const {
  const std::string folder = "model-" + hash_of(bytes_of(assignments));
  return made(folder, fmt::format("rondo train {} --steps 1 --eval-bytes 2 --data train.txt --out {} --device {}",
                                  flags_of(assignments), folder, name_of(device.backend)));
}

}  // namespace rondo::sweep
