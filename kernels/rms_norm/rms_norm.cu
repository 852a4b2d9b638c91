#include "kernels/rms_norm/rows.cuh"
#include "kernels/routing/parts.hpp"

namespace rondo::ops {
namespace {

constexpr int kRows = 2;  // per thread at a time, so that their loads are in flight together

__global__ void __launch_bounds__(kMaxRowThreads)
    rms_norm(View<const Bf16> x, View<const float> shift, View<const float> gain, View<Bf16> shifted, View<Bf16> y) {
  await_inputs();
  const auto piece = [&](int i) {
    return RowPiece((blockIdx.x * kRows + i) * blockDim.y + threadIdx.y, x.rows, x.cols);
  };
  Packed8 rows[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) rows[i] = piece(i).read(x);
  const Floats8 gains = RowPiece::of(gain);
  if (shift) {
    const Floats8 offset = RowPiece::of(shift);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      rows[i] = pack(unpack(rows[i]) + offset);  // rounded first, so that the backward pass sees what was normalized
      piece(i).write(shifted, rows[i]);
    }
  }
  const auto squares = SumRow{}(generate<kRows>([&](int i) { return dot(unpack(rows[i]), unpack(rows[i])); }));
#pragma unroll
  for (int i = 0; i < kRows; ++i) piece(i).write(y, pack(unpack(rows[i]) * inverse_rms(squares[i], x.cols) * gains));
}

struct BackwardViews {
  View<const Bf16> shifted, dy, skip, earlier_dx;
  View<const float> gain;
  View<Bf16> dx;
  View<float> d_gain, d_shift;
  PartViews dy_parts;
};

template <bool kParts>

__global__ void __launch_bounds__(kMaxRowThreads, 2) rms_norm_backward(BackwardViews v) {
  await_inputs();
  Floats8 d_gain{};
  Floats8 d_shift{};
  const int rows_at_once = gridDim.x * blockDim.y;
  for (int first = blockIdx.x * blockDim.y; first < v.dx.rows; first += rows_at_once) {
    const RowPiece piece(first + threadIdx.y, v.dx.rows, v.dx.cols);
    for (const View<const Bf16>& input : {v.shifted, v.dy, v.skip}) {
      if (kParts) piece.prefetch(input);  // there are no registers to load them early
    }
    const Floats8 parts = kParts && piece.inside() ? v.dy_parts.sum(first + threadIdx.y, piece.column()) : Floats8{};
    const Packed8 x = piece.read(v.shifted), dy = piece.read(v.dy), skip = piece.read(v.skip),
                  earlier = piece.read(v.earlier_dx);
    const RowPiece next(first + threadIdx.y + rows_at_once, v.dx.rows, v.dx.cols);
    for (const View<const Bf16>& input : {v.shifted, v.skip, v.earlier_dx}) {
      if (!kParts) next.prefetch(input);
    }
    const Floats8 dx = rondo::rms_norm_backward(unpack(x), RowPiece::of(v.gain),
                                                kParts ? unpack(dy) + parts : unpack(dy), d_gain, v.dx.cols, SumRow{}) +
                       unpack(skip);
    if (!kParts) d_shift += dx;
    piece.write(v.dx, pack(dx + unpack(earlier)));
  }
  write_partial(v.d_gain, d_gain);
  if (v.d_shift) write_partial(v.d_shift, d_shift);
}

}  // namespace

void RmsNorm::launch(CudaContext& context) const {
  const Extent threads = row_block(x.cols, 256);
  launch_kernel(context, rms_norm, {ceil_div<int>(x.rows, kRows * threads.y), threads}, x, shift, gain, shifted, y);
}

void RmsNormBackward::launch(CudaContext& context) const {
  require(!dy_parts.rows || !d_shift, "a norm before experts has no shift");
  launch_kernel(context, dy_parts.rows ? rms_norm_backward<true> : rms_norm_backward<false>,
                {d_gain.rows, row_block(dx.cols)},
                {shifted, dy, skip, accumulate ? dx : Tensor{}, gain, dx, d_gain, d_shift, dy_parts});
}

}  // namespace rondo::ops
