// A warp per result. The norm's factor is applied after the sum, so no thread waits for another block's result.
#include "kernels/cuda/slices.cuh"
#include "kernels/decode/decode.hpp"

namespace rondo::ops {
namespace {

constexpr int kWarps = 4;
constexpr int kAhead = 4;  // pieces of the weights in flight

struct Views {
  View<const Bf16> x, residual;
  View<const float> shift, gain;
  View<Bf16> shifted;
  ProjectWeights<Bf16> weights;
  bool normalize;
};

/// Sums of kParts weight rows with the block's input row, and last that row's squares.
template <int kParts>
__device__ void accumulate(const Views& v, int at, const Packed8 (&weights)[kParts], const Packed8& packed,
                           Floats<kParts + 1>& sums) {
  if (at >= v.x.cols) return;
  Floats8 x = unpack(packed);
  if (v.shift) x += load(v.shift[0] + at);

  sums[kParts] += dot(x, x);
  if (v.gain) x *= load(v.gain[0] + at);
#pragma unroll
  for (int part = 0; part < kParts; ++part) sums[part] += dot(x, unpack(weights[part]));
}

template <int kParts>
__device__ float finish(const Views& v, int column, const Floats<kParts + 1>& sums) {
  const float r = v.normalize ? inverse_rms(sums[kParts], v.x.cols) : 1;
  float y = sums[0] * r;
  if constexpr (kParts == 2) y *= sigmoid(y) * sums[1] * r * v.weights.share(blockIdx.y, column);
  return v.residual ? y + __bfloat162float(v.residual[blockIdx.y][column]) : y;
}

/// By a block of its own: a store among the others' loads would keep those from being issued together.
__device__ void write_shifted(const Views& v) {
  for (int at = column_of(threadIdx.y * kWarpColumns, 0); at < v.x.cols; at += kWarps * kWarpColumns)
    store(v.shifted[blockIdx.y] + at, load(v.x[blockIdx.y] + at) + load(v.shift[0] + at));
}

template <int kParts, bool kPicked, class Result>
__global__ void __launch_bounds__(kWarps* kWarp) project(Views v, View<Result> out) {
  const int row = blockIdx.y, column = blockIdx.x * kWarps + threadIdx.y;
  if (!kPicked) v.weights.picks = {};  // for the compiler
  Packed8 weights[kAhead][kParts];
  const auto fetch = [&](int first) {
#pragma unroll
    for (int i = 0; i < kAhead * kParts; ++i) {
      const int at = column_of(first + i / kParts * kWarpColumns, 0);
      weights[i / kParts][i % kParts] =
          at < v.x.cols && column < out.cols ? load_packed(v.weights.at(row, column, i % kParts, at)) : Packed8{};
    }
  };
  if (!kPicked) fetch(0);  // while the kernel before still runs
  await_inputs();
  if (column >= out.padded_cols) {
    write_shifted(v);
    return;
  }
  Floats<kParts + 1> sums{};
  for (int first = 0; first < v.x.cols; first += kAhead * kWarpColumns) {
    if (kPicked || first > 0) fetch(first);
    const auto at = [&](int i) { return column_of(first + i * kWarpColumns, 0); };
    Packed8 x[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) x[i] = load_packed_if(at(i) < v.x.cols, v.x[row] + at(i));
#pragma unroll
    for (int i = 0; i < kAhead; ++i) accumulate<kParts>(v, at(i), weights[i], x[i], sums);
  }
  sums = SumLanes<kWarp>{}(sums);
  if (threadIdx.x == 0) out[row][column] = static_cast<Result>(column < out.cols ? finish<kParts>(v, column, sums) : 0);
}

}  // namespace

void Project::launch(CudaContext& context) const {
  const auto launch = [&](auto kernel) {
    launch_kernel(context, kernel, {{out.padded_cols / kWarps + (shifted ? 1 : 0), x.rows}, {kWarp, kWarps}},
                  {x, residual, shift, gain, shifted, ProjectWeights<Bf16>(*this), normalize}, out);
  };
  if (out.dtype == DType::f32) {
    require(!gated && !picks, "only a plain product is kept in float32");
    launch(project<1, false, float>);
  } else if (picks) {
    launch(gated ? project<2, true, Bf16> : project<1, true, Bf16>);
  } else {
    launch(gated ? project<2, false, Bf16> : project<1, false, Bf16>);
  }
}

}  // namespace rondo::ops
