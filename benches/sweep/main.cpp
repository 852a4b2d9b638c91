// Times the whole product on inputs that nothing was tuned to, each case beside its floor (docs/performance.md).
//
//     rondo_sweep [Google Benchmark's flags] TEXT FOLDER [HISTORY]
//
// TEXT has some megabytes. FOLDER is made, takes up to 20 GB, and is removed again. HISTORY gets the rows of the steps.
#include <benchmark/benchmark.h>

#include <iostream>

#include "benches/sweep/sweep.hpp"
#include "runtime/files.hpp"

namespace rondo::sweep {
namespace {

namespace fs = std::filesystem;

void run_in(const fs::path& folder, std::string_view text, const fs::path& history) {
  fs::current_path(folder);
  write_file("train.txt", text.substr(0, text.size() / 2));
  write_file("other.txt", text.substr(text.size() / 2));
  const std::string programs = fs::canonical("/proc/self/exe").parent_path();
  setenv("PATH", fmt::format("{}:{}", programs, std::getenv("PATH")).c_str(), 1);
  setenv("RONDO_CACHE", "out", 1);

  Sweep cpu(choose_device("cpu"), history), gpu(choose_device("auto"), history);
  if (!gpu.gpu()) std::cerr << "the cuda/ cases are skipped: " << gpu.device.no_gpu << '\n';
  for (const auto add : {add_steps, add_training, add_inference}) {
    if (gpu.gpu()) add(gpu);
    add(cpu);
  }
  add_files(cpu);
  if (benchmark::RunSpecifiedBenchmarks() == 0) refuse("no case was picked");
}

void run(std::span<char*> arguments) {
  if (arguments.size() < 2 || arguments.size() > 3) refuse("usage: rondo_sweep [FLAGS] TEXT FOLDER [HISTORY]");
  const MappedFile text(arguments[0]);
  const fs::path folder = fs::absolute(arguments[1]);
  if (!fs::create_directories(folder)) refuse("{} exists; name a new folder", folder.string());
  const std::unique_ptr<const fs::path, void (*)(const fs::path*)> removal(
      &folder, [](const fs::path* own) { fs::remove_all(*own); });
  run_in(folder, text.text(), arguments.size() > 2 ? fs::absolute(arguments[2]) : "");
}

}  // namespace
}  // namespace rondo::sweep

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  rondo::sweep::run({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
