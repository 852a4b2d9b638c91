// Sums across threads, always in the same order, and the RMSNorm that is built on them.
#pragma once

#include "kernels/cuda/floats.cuh"

namespace rondo {

/// The sum over the lanes whose numbers differ only in the bits from kFrom up to (not including) kTo, in all of them.
/// So `sum_lanes<8>` sums groups of eight neighbours.
template <int kTo, int kFrom = 1>
__device__ float sum_lanes(float x) {
#pragma unroll
  for (int bit = kFrom; bit < kTo; bit *= 2) x += __shfl_xor_sync(kAllLanes, x, bit);
  return x;
}

template <int kTo>
__device__ float max_lanes(float x) {
#pragma unroll
  for (int bit = 1; bit < kTo; bit *= 2) x = fmaxf(x, __shfl_xor_sync(kAllLanes, x, bit));
  return x;
}

/// For a block in which each `across` consecutive threads hold a row, N columns each: calls `emit(column, sum of that
/// column)` once per column, in some thread. `cells` is shared memory for N floats a thread.
template <int N, class Emit>
__device__ void sum_columns(float* cells, const Floats<N>& mine, int across, Emit emit) {
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  const int threads = blockDim.x * blockDim.y;
  const int width = across * N;
  store(&cells[thread * N], mine);
  __syncthreads();
  for (int column = thread; column < width; column += threads) {
    float sum = 0;
#pragma unroll 4
    for (int cell = column; cell < threads * N; cell += width) sum += cells[cell];
    emit(column, sum);
  }
  __syncthreads();
}

__device__ inline float inverse_rms(float squares, int width) {
  return rsqrtf(squares * reciprocal(static_cast<float>(width)) + kNormEpsilon);
}

/// The gradient of the input of y = RMSNorm(x) * gain, for this thread's eight of the row's `width` values. Adds to
/// `d_gain`. `sum` adds a Floats<2> over the threads that share the row.
template <class Sum>
__device__ Floats8 rms_norm_backward(const Floats8& x, const Floats8& gain, const Floats8& dy, Floats8& d_gain,
                                     int width, Sum sum) {
  const Floats8 scaled = dy * gain;
  const Floats<2> sums = sum(Floats<2>{dot(x, x), dot(x, scaled)});
  const float r = inverse_rms(sums[0], width);
  d_gain += dy * x * r;
  return (scaled - x * (sums[1] * r * r * reciprocal(static_cast<float>(width)))) * r;
}

/// The `sum` for rows that lie in kLanes neighbouring lanes.
template <int kLanes>
struct SumLanes {
  template <int N>
  __device__ Floats<N> operator()(const Floats<N>& x) const {
    return generate<N>([&](int i) { return sum_lanes<kLanes>(x[i]); });
  }
};

}  // namespace rondo
