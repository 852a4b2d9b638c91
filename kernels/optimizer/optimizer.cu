// A block per row of the flat tensors, and four values per thread, so that a warp stores whole sectors.
#include <cub/block/block_reduce.cuh>

#include "kernels/cuda/floats.cuh"
#include "kernels/optimizer/optimizer.hpp"

namespace rondo::ops {
namespace {

constexpr int kThreads = kFlatWidth / 4;

using Values = Floats<4>;
using Products = Floats<3>;  // gradient with itself, with the momentum, and the momentum with itself

template <class T>
__device__ T* mine(View<T> flat) {
  return flat[blockIdx.x] + threadIdx.x * 4;
}

/// In thread 0.
__device__ Products sum_block(const Products& products) {
  using Reduce = cub::BlockReduce<Products, kThreads>;
  __shared__ Reduce::TempStorage storage;
  const Products sum = Reduce(storage).Reduce(products, [](const Products& a, const Products& b) { return a + b; });
  __syncthreads();
  return sum;
}

__device__ Values toward(const Values& from, const Values& to, double kept) {
  return from + static_cast<float>(1 - kept) * (to - from);
}

__global__ void row_products(View<const float> gradients, View<const float> momentum, View<float> sums) {
  await_inputs();
  const Values g = load<4>(mine(gradients));
  const Values m = blockIdx.x < momentum.rows ? load<4>(mine(momentum)) : Values{};
  const Products sum = sum_block({dot(g, g), dot(g, m), dot(m, m)});
  if (threadIdx.x != 0) return;
  for (int i = 0; i < 3; ++i) sums[i][blockIdx.x] = sum[i];
}

struct DecisionViews {
  View<const float> sums, losses;
  View<const int> starts;
  View<float> count, verdict, scales;
};

/// Block 0 gives the verdict, and each further block the scale of one Muon matrix.
__global__ void decide_step(OptimizerConstants constants, DecisionViews v) {
  __shared__ float scale;
  await_inputs();
  const auto total = [&](int count, int begin, int end) {
    Products sum{};
#pragma unroll 16
    for (int row = begin + threadIdx.x; row < end; row += kThreads) {
      sum += generate<3>([&](int i) { return i < count ? v.sums[i][row] : 0; });
    }
    return sum_block(sum);
  };
  const float squares = total(1, 0, v.sums.cols)[0];
  if (blockIdx.x == 0) {
    bool finite = true;
    for (int i = threadIdx.x; i < v.losses.cols; i += kThreads) finite = finite && isfinite(v.losses[0][i]);
    finite = __syncthreads_and(static_cast<int>(finite)) != 0;
    if (threadIdx.x == 0) decide(constants, squares, finite, v.count[0][0], v.verdict[0]);
    return;
  }
  const int begin = v.starts[0][blockIdx.x - 1];
  const int end = v.starts[0][blockIdx.x];
  const Products own = total(3, begin, end);
  if (threadIdx.x == 0) scale = direction_scale(constants, clip_factor(constants, squares), own[0], own[1], own[2]);
  __syncthreads();
  for (int row = begin + threadIdx.x; row < end; row += kThreads) v.scales[0][row] = scale;
}

struct UpdateViews {
  explicit UpdateViews(const WeightUpdate& u)
      : verdict(u.verdict), rate(u.rate), weight_decay(u.weight_decay), weights(u.weights), rounded(u.rounded) {}

  [[nodiscard]] __device__ bool skipped() const { return verdict[0][kSkipped] != 0; }

  __device__ void move(const Values& step) const {
    Values w = load<4>(mine(weights));
    w -= rate[0][0] * (step + weight_decay * w);
    store(mine(weights), w);
    store(mine(rounded), w);
  }

  View<const float> verdict, rate;
  float weight_decay;
  View<float> weights;
  View<Bf16> rounded;
};

__global__ void adamw(OptimizerConstants constants, View<const float> gradients, View<float> first, View<float> second,
                      UpdateViews update, bool clipped) {
  await_inputs();
  if (update.skipped()) return;
  const float* verdict = update.verdict[0];
  const Values g = load<4>(mine(gradients)) * (clipped ? verdict[kClip] : 1);
  const Values m = toward(load<4>(mine(first)), g, constants.beta1);
  const Values v = toward(load<4>(mine(second)), g * g, constants.beta2);
  update.move(generate<4>([&](int i) {
    const float spread = sqrtf(v[i] * verdict[kSecondCorrection]) + static_cast<float>(constants.epsilon);
    return m[i] * verdict[kFirstCorrection] / spread;
  }));
  store(mine(first), m);
  store(mine(second), v);
}

__global__ void muon_direction(OptimizerConstants constants, View<const float> verdict, View<const float> scales,
                               View<const float> gradients, View<float> momentum, View<Half> direction) {
  await_inputs();
  const Values g = load<4>(mine(gradients)) * verdict[0][kClip];
  const Values m = toward(load<4>(mine(momentum)), g, constants.momentum);
  const bool skipped = verdict[0][kSkipped] != 0;
  store(mine(direction), skipped ? Values{} : toward(m, g, constants.momentum) * scales[0][blockIdx.x]);
  if (!skipped) store(mine(momentum), m);
}

__global__ void muon_update(View<const Half> direction, UpdateViews update) {
  await_inputs();
  if (!update.skipped()) update.move(load<4>(mine(direction)));
}

}  // namespace

void RowProducts::launch(CudaContext& context) const {
  launch_kernel(context, row_products, {gradients.rows, kThreads}, gradients, momentum, sums);
}

void GradientNorm::launch(CudaContext& context) const {
  launch_kernel(context, decide_step, {std::max(starts.cols, 1), kThreads}, constants,
                {sums, losses, starts, count, verdict, scales});
}

void AdamW::launch(CudaContext& context) const {
  launch_kernel(context, adamw, {gradients.rows, kThreads}, constants, gradients, first, second, UpdateViews(update),
                clipped);
}

void MuonDirection::launch(CudaContext& context) const {
  launch_kernel(context, muon_direction, {gradients.rows, kThreads}, constants, verdict, scales, gradients, momentum,
                direction);
}

void MuonUpdate::launch(CudaContext& context) const {
  launch_kernel(context, muon_update, {direction.rows, kThreads}, direction, UpdateViews(update));
}

}  // namespace rondo::ops
