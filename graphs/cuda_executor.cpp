#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_profiler_api.h>

#include <optional>

#include "graphs/backends.hpp"
#include "graphs/capture.hpp"
#include "profiling/kernel_records.hpp"
#include "profiling/nvtx.hpp"

namespace rondo {
namespace {

template <class Visit>
auto with_type(DType dtype, Visit visit) {
  if (dtype == DType::bf16) return visit(Bf16{});
  if (dtype == DType::f16) return visit(Half{});
  if (dtype == DType::i32) return visit(int{});
  if (dtype == DType::byte) return visit(std::uint8_t{});
  return visit(float{});
}

class CudaExecutor final : public Executor {
 public:
  CudaExecutor(const Device& device, const MemoryPlan& plan, ExecutorOptions options)
      : options_(options),
        recorder_(options.trace ? std::make_unique<profiling::KernelRecorder>() : nullptr),
        context_(device.index, options.portable, options.ranks) {
    constexpr Index kForKernelsAndGraphs = 128 << 20;
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total));
    const Index available = std::max<Index>(static_cast<Index>(free) - kForKernelsAndGraphs, 0);
    if (plan.device_bytes() > available) throw TooLarge(plan, available, device.name);

    std::byte* memory = nullptr;
    check(cudaMalloc(&memory, plan.device_bytes()));
    arena_.reset(memory);
    check(cudaMemsetAsync(memory, 0, plan.device_bytes(), context_.stream()));
    if (plan.host_bytes > 0) {
      check(cudaHostAlloc(&memory, plan.host_bytes, cudaHostAllocMapped));
      host_.reset(memory);
      std::fill_n(memory, plan.host_bytes, std::byte{});
    }
    plan.bind(arena_.get(), host_.get());
  }

  ~CudaExecutor() override { cudaStreamSynchronize(context_.stream()); }

  // A stream needs no graph, but capturing one counts its kernels and picks its GEMM algorithms all the same.
  void load(const Program& program) override {
    Loaded& loaded = loaded_[&program] = {capture(program, context_, options_.serial)};
    if (options_.launch == Launch::stream) return;
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, loaded.captured.graph.get()));
    loaded.executable.reset(executable);
    check(cudaGraphUpload(executable, context_.stream()));
  }

  void start(const Program& program) override {
    if (options_.launch == Launch::graph) {
      check(cudaGraphLaunch(loaded_.at(&program).executable.get(), context_.stream()));
    } else {
      launch_in_order(program.ops());
    }
  }

  bool idle() override {
    const cudaError_t status = cudaStreamQuery(context_.stream());
    if (status != cudaErrorNotReady) check(status);
    return status == cudaSuccess;
  }

  void wait() override { check(cudaStreamSynchronize(context_.stream())); }

  void write(const Tensor& tensor, std::span<const float> values) override {
    require(std::ssize(values) == tensor.size(), "there is one value per element");
    if (tensor.dtype == DType::f32 && tensor.padded().size() == tensor.size()) {
      copy(tensor, tensor.address(), tensor.stride, values.data(), tensor.cols);
      return;
    }
    staged_.resize(std::max<std::size_t>(staged_.size(), tensor.padded().bytes()));
    with_type(tensor.dtype,
              [&]<class T>(T) { lay_out(tensor, values, reinterpret_cast<T*>(staged_.data()), tensor.padded_cols); });
    copy(tensor, tensor.address(), tensor.stride, staged_.data(), tensor.padded_cols);
  }

  std::vector<float> read(const Tensor& tensor) override {
    return with_type(tensor.dtype, [&]<class T>(T) {
      std::vector<T> staged(tensor.padded().size());
      copy(tensor, staged.data(), tensor.padded_cols, tensor.address(), tensor.stride);
      return gather(tensor, staged.data(), tensor.padded_cols);
    });
  }

  void read_into(const Tensor& tensor, std::span<float> values) override {
    Tensor logical = tensor;
    logical.padded_rows = tensor.rows;
    logical.padded_cols = tensor.cols;
    copy(logical, values.data(), tensor.cols, View<float>(tensor).data, tensor.stride);
  }

  [[nodiscard]] int kernels(const Program& program) const override {
    return static_cast<int>(loaded_.at(&program).captured.op_of_kernel.size());
  }

  std::vector<TraceSpan> take_trace(const Program& program) override {
    require(recorder_ && options_.launch == Launch::graph,
            "a trace is of graph replays, and is asked for at the start");
    wait();
    std::unordered_map<std::uint32_t, std::size_t> op_of_number;
    for (const auto& [node, op] : loaded_.at(&program).captured.op_of_kernel) {
      op_of_number[profiling::KernelRecorder::number_of(node)] = op;
    }
    std::vector<TraceSpan> spans;
    for (const auto& record : profiling::KernelRecorder::take()) {
      spans.push_back({op_of_number.at(record.node), record.name, record.began_ns, record.ended_ns});
    }
    return spans;
  }

  void set_profiler(bool collecting) override { check(collecting ? cudaProfilerStart() : cudaProfilerStop()); }

 private:
  struct Loaded {
    CapturedGraph captured;
    Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable;
  };

  void launch_in_order(const std::vector<Op>& ops) {
    for (const Op& op : ops) {
      const profiling::Range range(op.name);
      if (!op.guard) {
        op.launch(op.arguments, context_);
      } else if (read(op.guard)[0] != 0) {
        launch_in_order(op.body);
      }
    }
  }

  void copy(const Tensor& shape, void* to, Index to_stride, const void* from, Index from_stride) {
    const Index unit = size_of(shape.dtype);
    if (to_stride == from_stride) {
      check(cudaMemcpyAsync(to, from, shape.padded().bytes(), cudaMemcpyDefault, context_.stream()));
    } else {
      check(cudaMemcpy2DAsync(to, to_stride * unit, from, from_stride * unit, shape.padded_cols * unit,
                              shape.padded_rows, cudaMemcpyDefault, context_.stream()));
    }
    wait();
  }

  ExecutorOptions options_;
  std::unique_ptr<profiling::KernelRecorder> recorder_;
  CudaContext context_;
  Owned<std::byte*, static_cast<cudaError_t (*)(void*)>(cudaFree)> arena_;
  Owned<std::byte*, cudaFreeHost> host_;
  std::unordered_map<const Program*, Loaded> loaded_;
  std::vector<std::byte> staged_;  // kept, since fresh pages cost more than the copy
};

}  // namespace

Device find_gpu(int index) {
  int driver = 0;
  check(cudaDriverGetVersion(&driver));
  if (driver == 0) return {.no_gpu = "no NVIDIA driver is installed"};
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    return {.no_gpu = cudaGetErrorString(status)};
  }
  if (index >= count) return {.no_gpu = "this machine's GPUs are numbered 0 to " + std::to_string(count - 1)};
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index));
  const std::string name = properties.name;
  if (properties.major < 8) return {.no_gpu = name + " has no bf16 tensor cores (sm_80 or later)"};
  return {.backend = Backend::cuda,
          .index = index,
          .name = name,
          .driver = "CUDA " + std::to_string(driver / 1000) + "." + std::to_string(driver % 1000 / 10)};
}

std::unique_ptr<Executor> make_cuda_executor(const Device& device, const MemoryPlan& plan, ExecutorOptions options) {
  return std::make_unique<CudaExecutor>(device, plan, options);
}

}  // namespace rondo
