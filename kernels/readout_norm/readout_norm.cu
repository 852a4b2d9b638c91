#include "kernels/readout_norm/readout_norm.hpp"
#include "kernels/rms_norm/rows.cuh"

namespace rondo::ops {
namespace {

__global__ void __launch_bounds__(kMaxRowThreads)
    readout_norm(Readouts readouts, View<const Bf16> outputs, View<const float> gain, View<Bf16> normalized) {
  await_inputs();
  const int tokens = outputs.rows / readouts.depth;
  const RowPiece piece(blockIdx.x * blockDim.y + threadIdx.y, tokens, outputs.cols);
  const Floats8 gains = RowPiece::of(gain);
  Floats8 total{};
  Packed8 next = piece.read(outputs);
  for (int k = 1; k <= readouts.depth; ++k) {
    const Floats8 x = unpack(next);
    if (k < readouts.depth) next = piece.read(outputs, k * tokens);
    total += x;
    const Floats8 mean = total * reciprocal(static_cast<float>(k));
    const Floats<2> squares = SumRow{}(Floats<2>{dot(x, x), dot(mean, mean)});
    piece.write(normalized, pack(x * inverse_rms(squares[0], outputs.cols) * gains), (k - 1) * tokens);
    if (k < readouts.first_mean) continue;
    piece.write(normalized, pack(mean * inverse_rms(squares[1], outputs.cols) * gains),
                readouts.index_of_mean(k) * tokens);
  }
}

__global__ void __launch_bounds__(kMaxRowThreads, 2)
    readout_norm_backward(Readouts readouts, View<const Bf16> outputs, View<const float> gain,
                          View<const Bf16> d_normalized, View<Bf16> d_outputs, View<float> partials) {
  await_inputs();
  const int tokens = outputs.rows / readouts.depth;
  Floats8 d_gain{};
  const auto backward = [&](const Floats8& x, const Packed8& dy) {
    return rms_norm_backward(x, RowPiece::of(gain), unpack(dy), d_gain, outputs.cols, SumRow{});
  };
  for (int first = blockIdx.x * blockDim.y; first < tokens; first += gridDim.x * blockDim.y) {
    const RowPiece piece(first + threadIdx.y, tokens, outputs.cols);
    for (int n = 0; n < readouts.count(); ++n) piece.prefetch(d_normalized, n * tokens);
    Floats8 total{};
#pragma unroll 4
    for (int n = 0; n < readouts.depth; ++n) total += unpack(piece.read(outputs, n * tokens));
    Floats8 through_means{};  // iteration k is part of every mean of k or more, so go from the last to the first
    for (int k = readouts.depth; k >= 1; --k) {
      const Packed8 x = piece.read(outputs, (k - 1) * tokens), dy = piece.read(d_normalized, (k - 1) * tokens);
      if (k >= readouts.first_mean) {
        const float share = reciprocal(static_cast<float>(k));
        through_means += backward(total * share, piece.read(d_normalized, readouts.index_of_mean(k) * tokens)) * share;
      }
      total -= unpack(x);
      piece.write(d_outputs, pack(backward(unpack(x), dy) + through_means), (k - 1) * tokens);
    }
  }
  write_partial(partials, d_gain);
}

}  // namespace

void ReadoutNorm::launch(CudaContext& context) const {
  const Extent threads = row_block(outputs.cols, 256);
  launch_kernel(context, readout_norm, {ceil_div<int>(outputs.rows / readouts.depth, threads.y), threads}, readouts,
                outputs, gain, normalized);
}

void ReadoutNormBackward::launch(CudaContext& context) const {
  launch_kernel(context, readout_norm_backward, {d_gain.rows, row_block(outputs.cols)}, readouts, outputs, gain,
                d_normalized, d_outputs, d_gain);
}

}  // namespace rondo::ops
