#include "graphs/executor.hpp"

#include <fmt/core.h>

#include <charconv>

#include "graphs/backends.hpp"

namespace rondo {

#if !RONDO_WITH_CUDA
Device find_gpu(int /*index*/) { return {.no_gpu = "this build has no CUDA backend"}; }
#endif

Device choose_device(std::string_view request) {
  if (request == "cpu") return cpu_device();
  int index = 0;
  if (request != "auto" && request != "cuda") {
    const std::string_view number = request.starts_with("cuda:") ? request.substr(5) : "";
    const auto [end, error] = std::from_chars(number.begin(), number.end(), index);
    if (error != std::errc{} || end != number.end() || index < 0) {
      throw std::invalid_argument(fmt::format("--device is \"{}\"; it must be auto, cpu, cuda or cuda:N", request));
    }
  }
  Device gpu = find_gpu(index);
  if (gpu.no_gpu.empty()) return gpu;
  if (request != "auto") throw std::invalid_argument(fmt::format("cannot use --device {}: {}", request, gpu.no_gpu));
  Device cpu = cpu_device();
  cpu.no_gpu = gpu.no_gpu;
  return cpu;
}

std::unique_ptr<Executor> Executor::create([[maybe_unused]] const Device& device, const MemoryPlan& plan,
                                           ExecutorOptions options) {
#if RONDO_WITH_CUDA
  if (device.backend == Backend::cuda) return make_cuda_executor(device, plan, options);
#endif
  return make_cpu_executor(plan, options);
}

TooLarge::TooLarge(const MemoryPlan& plan, Index free_bytes, const std::string& device)
    : std::invalid_argument(
          fmt::format("the model is too large for {}: it needs {:.1f} GiB of memory and {:.1f} GiB is free", device,
                      in_gib(plan.device_bytes()), in_gib(free_bytes))),
      available(free_bytes) {}

}  // namespace rondo
