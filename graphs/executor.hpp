// Runs planned Programs on one device: as CUDA graphs, on a plain CUDA stream, or on the CPU.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "graphs/memory_plan.hpp"
#include "kernels/collective/ranks.hpp"

namespace rondo {

struct Device {
  Backend backend = Backend::cpu;
  int index = 0;
  std::string name;
  std::string driver;  ///< empty on the CPU
  std::string no_gpu;  ///< why "auto" took the CPU
};

/// `request` is auto, cpu, cuda or cuda:N.
Device choose_device(std::string_view request);

enum class Launch : std::uint8_t { graph, stream };

struct ExecutorOptions {
  Launch launch = Launch::graph;
  bool portable = false;         ///< leaves the Hopper-only kernels out
  bool serial = false;           ///< makes each graph a chain, so that every op has the GPU to itself
  bool trace = false;            ///< keeps a record for `take_trace`
  const Ranks* ranks = nullptr;  ///< that Programs average over
};

/// When a kernel of an op ran.
struct TraceSpan {
  std::size_t op = 0;
  std::string kernel;
  std::uint64_t began_ns = 0;
  std::uint64_t ended_ns = 0;
};

/// Thrown for a plan that needs more memory than there is.
struct TooLarge : std::invalid_argument {
  TooLarge(const MemoryPlan& plan, Index free_bytes, const std::string& device);
  Index available;
};

class Executor {
 public:
  /// Allocates all that the plan asks for, and nothing is allocated later. The plan's buffers are valid while it lives.
  static std::unique_ptr<Executor> create(const Device& device, const MemoryPlan& plan, ExecutorOptions options = {});
  virtual ~Executor() = default;

  /// Makes a Program ready, so that its first run is like any other. It must outlive the executor.
  virtual void load(const Program& program) = 0;
  /// May return before the Program has run. Programs run in the order that they were started.
  virtual void start(const Program& program) = 0;
  /// Whether all that was started has finished. Throws if any of it failed.
  virtual bool idle() = 0;
  virtual void wait() = 0;

  /// The logical elements in row order, converted to or from the tensor's type. Both wait for running Programs.
  virtual void write(const Tensor& tensor, std::span<const float> values) = 0;
  virtual std::vector<float> read(const Tensor& tensor) = 0;
  /// The same for float32, in one copy.
  virtual void read_into(const Tensor& tensor, std::span<float> values) = 0;

  /// Kernels in a loaded Program; 0 on the CPU.
  [[nodiscard]] virtual int kernels(const Program& program) const = 0;
  /// Waits, and returns what ran since the last call, which must all have been `program`.
  virtual std::vector<TraceSpan> take_trace(const Program& program) = 0;
  /// Tells an attached Nsight to start or stop collecting.
  virtual void set_profiler(bool collecting) = 0;
};

}  // namespace rondo
