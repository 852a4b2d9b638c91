#include <algorithm>

#include "kernels/cross_entropy/cross_entropy.hpp"
#include "kernels/cuda/reduce.cuh"

namespace rondo::ops {
namespace {

constexpr int kLanes = 8;  // per row
constexpr int kRows = 32;  // per block

struct Weights {
  float of_readout[CrossEntropy::kMaxReadouts];
};

__global__ void cross_entropy(View<const Bf16> logits, View<const int> targets, View<float> losses, View<Bf16> d_logits,
                              const __grid_constant__ Weights weights) {
  await_inputs();
  const int row = blockIdx.x * kRows + threadIdx.y;
  const int readout = row / targets.cols;
  const int token = row % targets.cols;
  const int end = row < logits.rows ? logits.cols : 0;
  const int target = targets[0][token];
  const auto logits_from = [&](int column) {
    const Floats8 x = load(logits[row] + column);
    return generate<8>([&](int i) { return column + i < logits.cols ? x[i] : -INFINITY; });
  };

  // A row is read three times, the last two from the cache, so that a vocabulary of any size needs no registers.
  float top = -INFINITY;
  float wanted = 0;
#pragma unroll 4
  for (int column = threadIdx.x * 8; column < end; column += kLanes * 8) {
    const Floats8 x = logits_from(column);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      top = fmaxf(top, x[i]);
      if (column + i == target) wanted = x[i];
    }
  }
  top = max_lanes<kLanes>(top);
  wanted = sum_lanes<kLanes>(wanted);
  const auto odds_from = [&](int column) { return power_of_two((logits_from(column) - top) * kLog2E); };
  Floats8 odds{};
  for (int column = threadIdx.x * 8; column < end; column += kLanes * 8) odds += odds_from(column);
  const float sum = sum_lanes<kLanes>(dot(odds, Floats8{} + 1.0F));
  if (row >= logits.rows) return;
  if (threadIdx.x == 0) losses[readout][token] = target < 0 ? 0 : top - wanted + logf(sum);
  if (!d_logits) return;

  const float weight = target < 0 ? 0 : weights.of_readout[readout];
  for (int column = threadIdx.x * 8; column < end; column += kLanes * 8) {
    const Floats8 hit = generate<8>([&](int i) { return column + i == target ? weight : 0; });
    store(d_logits[row] + column, odds_from(column) * (weight * reciprocal(sum)) - hit);
  }
}

}  // namespace

void CrossEntropy::launch(CudaContext& context) const {
  Weights table{};
  std::ranges::copy(weights, table.of_readout);
  launch_kernel(context, cross_entropy, {ceil_div(logits.rows, kRows), {kLanes, kRows}}, logits, targets, losses,
                d_logits, table);
}

}  // namespace rondo::ops
