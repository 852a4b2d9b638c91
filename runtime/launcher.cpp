#include "runtime/launcher.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "runtime/refusal.hpp"

namespace rondo {

std::unique_ptr<Ranks> join_ranks() {
  long started = 1;
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* count = std::getenv(name)) started = std::max(started, std::strtol(count, nullptr, 10));
  }
  if (started == 1) return nullptr;
  const auto module = std::filesystem::canonical("/proc/self/exe").parent_path() / "../lib/rondo/librondo_mpi.so";
  void* library = dlopen(module.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr)
    refuse("{} processes were started, and they need a rondo that was built with MPI: {}", started, dlerror());
  std::unique_ptr<Ranks> ranks(reinterpret_cast<Ranks* (*)()>(dlsym(library, "rondo_join_ranks"))());
  if (ranks->count != started)
    refuse("{} processes were started, and MPI sees {}; use the launcher of that MPI", started, ranks->count);
  return ranks;
}

Device device_of_rank(const Device& chosen, const Ranks& ranks) {
  if (chosen.backend == Backend::cpu || chosen.index > 0) return chosen;
  try {
    choose_device("cuda:1");
  } catch (const std::invalid_argument&) {
    return chosen;  // the launcher shows each rank only its own
  }
  return choose_device(fmt::format("cuda:{}", ranks.index_on_machine));
}

}  // namespace rondo
