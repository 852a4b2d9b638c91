#include <cuda/atomic>
#include <cuda/ptx>

#include "kernels/cuda/launch.cuh"
#include "kernels/ring/ring.hpp"

namespace rondo::ops {
namespace {

constexpr int kThreads = 256;

struct RingViews {
  explicit RingViews(const Ring& ring)
      : inputs(ring.inputs), results(ring.results), counter(reinterpret_cast<std::uint32_t*>(ring.counter.address())) {}

  [[nodiscard]] __device__ int slot() const { return *counter % Ring::kSlots; }
  [[nodiscard]] __device__ ResultHeader& header() const { return *reinterpret_cast<ResultHeader*>(results[slot()]); }

  View<const int> inputs;
  View<float> results;
  std::uint32_t* counter;
};

__global__ void receive(RingViews ring, int seq_len, View<int> tokens, View<int> targets, View<float> rate) {
  await_inputs();
  const std::uint64_t now = cuda::ptx::get_sreg_globaltimer();
  const int* slot = ring.inputs[ring.slot()];
  // Each id crosses the bus once, and serves as one position's token and as the target of the one before.
  const int index = blockIdx.x * kThreads + threadIdx.x;
  const int position = index % (seq_len + 1);
  const int token = index - index / (seq_len + 1);
  if (token - position < tokens.cols) {
    const int id = slot[Ring::kHeaderWords + index];
    if (position < seq_len) tokens[0][token] = max(id, 0);
    if (position > 0) targets[0][token - 1] = id;
  }
  if (blockIdx.x == 0 && threadIdx.x == 0) ring.header().began_ns = now;
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) rate[0][0] = reinterpret_cast<const InputHeader*>(slot)->rate;
}

/// For results that one block would take too long over.
__global__ void send_bulk(RingViews ring, View<const float> values) {
  await_inputs();
  const int i = blockIdx.x * kThreads + threadIdx.x;
  if (i < values.cols) ring.results[ring.slot()][Ring::kHeaderWords + i] = values[0][i];
  __threadfence_system();
}

__global__ void send(RingViews ring, View<const float> values) {
  await_inputs();
  ResultHeader& header = ring.header();
  float* out = ring.results[ring.slot()] + Ring::kHeaderWords;
  for (int i = threadIdx.x; i < values.cols; i += kThreads) out[i] = values[0][i];
  __syncthreads();
  if (threadIdx.x != 0) return;
  header.ended_ns = cuda::ptx::get_sreg_globaltimer();
  cuda::atomic_ref<std::uint32_t, cuda::thread_scope_system>(header.finished)
      .store(++*ring.counter, cuda::memory_order_release);
}

}  // namespace

void Receive::launch(CudaContext& context) const {
  const int blocks = ceil_div(tokens.cols + tokens.cols / seq_len, kThreads);
  launch_kernel(context, receive, {blocks, kThreads}, RingViews(ring), seq_len, tokens, targets, rate);
}

void Send::launch(CudaContext& context) const {
  const bool bulk = values.cols > 16 * kThreads;
  if (bulk) launch_kernel(context, send_bulk, {ceil_div(values.cols, kThreads), kThreads}, RingViews(ring), values);
  launch_kernel(context, send, {1, kThreads}, RingViews(ring), bulk ? Tensor{} : values);
}

}  // namespace rondo::ops
