#include "kernels/cuda/slices.cuh"
#include "kernels/judge/judge.hpp"

namespace rondo::ops {
namespace {

struct Views {
  View<Bf16> outputs, products, state, held;
  View<const int> targets;
  View<const float> decider_w, decider_b;
  View<float> logits;
};

/// Passes the state on, and returns the decider's logit.
__device__ float use_state(const Views& v) {
  Floats<2> sums{};
  for (int column = threadIdx.x * 8; column < v.state.cols; column += kWarpColumns) {
    const Packed8 h = load_packed(v.state[blockIdx.x] + column);
    if (v.held) store(v.held[blockIdx.x] + column, h);
    if (v.decider_w) sums += Floats<2>{dot(unpack(h), unpack(h)), dot(unpack(h), load(v.decider_w[0] + column))};
  }
  if (!v.decider_w) return 0;
  sums = SumLanes<kWarp>{}(sums);
  return sums[1] * inverse_rms(sums[0], v.state.cols) + v.decider_b[0][0];
}

/// A warp per token.
__global__ void judge(Views v, Verdicts verdicts) {
  const int token = blockIdx.x;
  const int vocab = v.products.cols;
  await_inputs();
  std::array<float, kFacts> found{};
  if (!verdicts.stopped(token)) {
    const int target = v.targets[0][token];
    const Slices now(v.targets.cols, 0, verdicts.k), before(v.targets.cols, 0, max(verdicts.k - 1, 1));
    const float r = now.inverse_rms_of(v.outputs), r_before = before.inverse_rms_of(v.outputs);
    // Each lane's own top two, with its sum of odds against its top.
    float top = kAbsent, second = kAbsent, odds = 0, wanted = 0, change = 0;
    int best = 0;
    for (int first = 0; first < vocab; first += kWarpColumns) {
      const Floats8 raw = now.mean(v.products, first) * r, moved = raw - before.mean(v.products, first) * r_before;
      const Floats8 z = within_vocabulary(raw, first, vocab);
      if (v.logits) write_logits(v.logits, first, z);
      const float old_top = top;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        second = fmaxf(second, fminf(top, z[i]));
        if (z[i] > top) best = column_of(first, i);
        top = fmaxf(top, z[i]);
        change = fmaxf(change, fabsf(moved[i]));
        if (column_of(first, i) == target) wanted = z[i];
      }
      odds = odds * power_of_two((old_top - top) * kLog2E) + dot(power_of_two((z - top) * kLog2E), Floats8{} + 1.0F);
    }
    const float highest = max_lanes<kWarp>(top);
    const int winner = __reduce_min_sync(kAllLanes, top == highest ? best : vocab);
    const float gap = highest - max_lanes<kWarp>(top == highest && best == winner ? second : top);
    const float sum = sum_lanes<kWarp>(odds * power_of_two((top - highest) * kLog2E));
    wanted = sum_lanes<kWarp>(wanted);
    found = {target < 0 ? 0 : highest - wanted + logf(sum), (1 - expf(-gap)) / sum,     gap,
             verdicts.k > 1 ? max_lanes<kWarp>(change) : 0, static_cast<float>(winner), use_state(v)};
  }
  __syncwarp();
  if (threadIdx.x == 0) verdicts.record(token, found);
}

__global__ void any_running(View<const float> depths, View<int> flag) {
  await_inputs();
  bool running = false;
  for (int i = threadIdx.x; i < depths.cols; i += blockDim.x) running = running || depths[0][i] == 0;
  const int any = __syncthreads_or(static_cast<int>(running));
  if (threadIdx.x == 0) flag[0][0] = any != 0 ? 1 : 0;
}

}  // namespace

void Judge::launch(CudaContext& context) const {
  launch_kernel(context, judge, {targets.cols, kWarp},
                {outputs, products, state, exits.held, targets, decider_w, decider_b, logits}, Verdicts(*this));
}

void AnyRunning::launch(CudaContext& context) const { launch_kernel(context, any_running, {1, 256}, depths, flag); }

}  // namespace rondo::ops
