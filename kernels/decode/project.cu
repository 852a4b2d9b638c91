// A warp per output column. The norm's factor is applied after the sum, so no thread waits for another block's result.
#include "kernels/cuda/slices.cuh"
#include "kernels/decode/decode.hpp"

namespace rondo::ops {
namespace {

constexpr int kWarps = 4;
constexpr int kAhead = 4;  // pieces of the weights in flight

struct Views {
  View<const Bf16> x, weight, residual;
  View<const float> shift, gain, residual_shift;
  View<Bf16> out;
  bool normalize;
};

/// Sums of kParts weight rows with an input row, and last the row's squares.
template <int kParts>
__device__ void accumulate(const Views& v, int row, int at, const Packed8 (&weights)[kParts], const Packed8& packed,
                           Floats<kParts + 1>& sums) {
  if (at >= v.x.cols || row >= v.x.rows) return;
  Floats8 x = unpack(packed);
  if (v.shift) x += load(v.shift[0] + at);
  sums[kParts] += dot(x, x);
  if (v.gain) x *= load(v.gain[0] + at);
#pragma unroll
  for (int part = 0; part < kParts; ++part) sums[part] += dot(x, unpack(weights[part]));
}

template <int kParts>
__device__ float finish(const Views& v, int row, int column, const Floats<kParts + 1>& sums) {
  const float r = v.normalize ? inverse_rms(sums[kParts], v.x.cols) : 1;
  float y = sums[0] * r;
  if constexpr (kParts == 2) y *= sigmoid(y) * sums[1] * r;
  if (v.residual) y += __bfloat162float(v.residual[row][column]);
  return v.residual_shift ? y + v.residual_shift[0][column] : y;
}

template <int kParts, int kRows>
__global__ void __launch_bounds__(kWarps* kWarp) project(Views v) {
  const int column = blockIdx.x * kWarps + threadIdx.y;
  const int first_row = blockIdx.y * kRows;
  Packed8 weights[kAhead][kParts];
  const auto fetch = [&](int first) {
#pragma unroll
    for (int i = 0; i < kAhead * kParts; ++i) {
      const int at = column_of(first + i / kParts * kWarpColumns, 0);
      weights[i / kParts][i % kParts] =
          load_packed_if(at < v.x.cols && column < v.out.cols, v.weight[i % kParts * v.out.cols + column] + at);
    }
  };
  fetch(0);  // while the kernel before still runs
  await_inputs();
  Floats<kParts + 1> sums[kRows] = {};
  for (int first = 0; first < v.x.cols; first += kAhead * kWarpColumns) {
    if (first > 0) fetch(first);
    const auto at = [&](int i) { return column_of(first + i * kWarpColumns, 0); };
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      Packed8 x[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i)
        x[i] = load_packed_if(at(i) < v.x.cols && first_row + r < v.x.rows, v.x[first_row + r] + at(i));
#pragma unroll
      for (int i = 0; i < kAhead; ++i) accumulate<kParts>(v, first_row + r, at(i), weights[i], x[i], sums[r]);
    }
  }
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const Floats<kParts + 1> total = SumLanes<kWarp>{}(sums[r]);
    const int row = first_row + r;
    if (threadIdx.x != r || row >= v.x.rows) continue;
    v.out[row][column] = __float2bfloat16(column < v.out.cols ? finish<kParts>(v, row, column, total) : 0);
  }
}

template <int kRows>
void launch_rows(CudaContext& context, const Project& op) {
  const Grid grid{{op.out.padded_cols / kWarps, ceil_div(op.x.rows, kRows)}, {kWarp, kWarps}};
  launch_kernel(context, op.gated ? project<2, kRows> : project<1, kRows>, grid,
                {op.x, op.weight, op.residual, op.shift, op.gain, op.residual_shift, op.out, op.normalize});
}

}  // namespace

void Project::launch(CudaContext& context) const { (x.rows <= 4 ? launch_rows<1> : launch_rows<4>)(context, *this); }

}  // namespace rondo::ops
