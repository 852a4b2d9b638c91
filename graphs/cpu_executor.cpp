#include <fmt/core.h>
#include <omp.h>

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <utility>

#include "graphs/backends.hpp"
#include "profiling/nvtx.hpp"

namespace rondo {
namespace {

/// What follows "`key` :" in one of Linux's tables.
std::string system_fact(const char* file, const std::string& key) {
  std::ifstream table(file);
  for (std::string line; std::getline(table, line);) {
    if (line.starts_with(key)) return line.substr(std::min(line.find(':') + 2, line.size()));
  }
  return "";
}

/// Linux grants more memory than it has, and kills the process that uses it, so ask first.
Index available_memory() {
  const Index machine = std::strtoll(system_fact("/proc/meminfo", "MemAvailable").c_str(), nullptr, 10) * 1024;
  Index container = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> container ? std::min(machine, container) : machine;
}

template <class Visit>
auto with_elements(const Tensor& tensor, Visit visit) {
  if (tensor.dtype == DType::i32) return visit(View<int>(tensor).data);
  if (tensor.dtype == DType::byte) return visit(View<std::uint8_t>(tensor).data);
  return visit(View<float>(tensor).data);
}

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(const MemoryPlan& plan, ExecutorOptions options) : tracing_(options.trace) {
    constexpr std::size_t kCacheLine = 64;
    const Index bytes = plan.device_bytes() + plan.host_bytes;
    const Index available = available_memory();
    std::size_t room = bytes + kCacheLine;
    if (bytes < available) memory_.reset(std::calloc(room, 1));
    if (!memory_) throw TooLarge(plan, available, "the CPU");
    void* start = memory_.get();
    auto* aligned = static_cast<std::byte*>(std::align(kCacheLine, bytes, start, room));
    plan.bind(aligned, aligned + plan.device_bytes());
  }

  void load(const Program& /*program*/) override {}

  void start(const Program& program) override {
    const auto now = [] {
      return static_cast<std::uint64_t>(
          std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count());
    };
    for (std::size_t index = 0; index < program.ops().size(); ++index) {
      const std::uint64_t began = now();
      run(program.ops()[index]);
      if (tracing_) trace_.push_back({index, program.ops()[index].name, began, now()});
    }
  }

  bool idle() override { return true; }
  void wait() override {}

  void write(const Tensor& tensor, std::span<const float> values) override {
    with_elements(tensor, [&](auto* rows) { lay_out(tensor, values, rows, tensor.stride); });
  }

  std::vector<float> read(const Tensor& tensor) override {
    return with_elements(tensor, [&](auto* rows) { return gather(tensor, rows, tensor.stride); });
  }

  void read_into(const Tensor& tensor, std::span<float> values) override {
    const View<const float> rows = tensor;
    for (Index row = 0; row < rows.rows; ++row) std::copy_n(rows[row], rows.cols, &values[row * rows.cols]);
  }

  [[nodiscard]] int kernels(const Program& /*program*/) const override { return 0; }
  std::vector<TraceSpan> take_trace(const Program& /*program*/) override { return std::exchange(trace_, {}); }
  void set_profiler(bool /*collecting*/) override {}

 private:
  static void run(const Op& op) {
    const profiling::Range range(op.name);
    if (!op.guard) {
      op.run(op.arguments);
    } else if (View<const int>(op.guard)[0][0] != 0) {
      std::ranges::for_each(op.body, run);
    }
  }

  std::unique_ptr<void, void (*)(void*)> memory_{nullptr, std::free};
  bool tracing_;
  std::vector<TraceSpan> trace_;
};

}  // namespace

Device cpu_device() {
  const std::string model = system_fact("/proc/cpuinfo", "model name");
  return {.name = fmt::format("{} ({} threads)", model.empty() ? "CPU" : model, omp_get_max_threads())};
}

std::unique_ptr<Executor> make_cpu_executor(const MemoryPlan& plan, ExecutorOptions options) {
  return std::make_unique<CpuExecutor>(plan, options);
}

}  // namespace rondo
