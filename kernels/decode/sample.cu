#include <cub/block/block_reduce.cuh>

#include "kernels/cuda/launch.cuh"
#include "kernels/decode/sampling.hpp"

namespace rondo::ops {
namespace {

/// A block per row, and a thread per byte.
__global__ void sample(Sampling sampling, View<const float> logits, View<const int> given, View<int> position,
                       View<int> tokens, View<float> picked) {
  using Draw = cub::KeyValuePair<int, float>;
  using Reduce = cub::BlockReduce<Draw, Sample::kBytes>;
  __shared__ Reduce::TempStorage storage;
  __shared__ float z[Sample::kBytes], odds[Sample::kBytes];
  const int row = blockIdx.x;
  const int byte = threadIdx.x;
  await_inputs();
  const int now = position[0][row];
  const int next = given[0][row];
  z[byte] = logits[row][byte];
  bool allowed = true;
  if (!unrestricted(sampling)) {
    __syncthreads();
    float top = z[0];
    for (const float other : z) top = fmaxf(top, other);
    odds[byte] = odds_of(z[byte], top, sampling);
    __syncthreads();
    allowed = Standing(z, odds, byte).allowed(sampling);
  }
  const Draw best = Reduce(storage).Reduce(
      Draw(byte, allowed ? perturbed(z[byte], sampling, row, now, byte) : -INFINITY), cub::ArgMax{});
  if (byte != 0) return;
  tokens[0][row] = next >= 0 ? next : best.key;
  picked[0][row] = static_cast<float>(tokens[0][row]);
  position[0][row] = now + 1;
}

}  // namespace

void Sample::launch(CudaContext& context) const {
  launch_kernel(context, sample, {logits.rows, kBytes}, sampling, logits, given, position, tokens, picked);
}

}  // namespace rondo::ops
