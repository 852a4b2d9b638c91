// Back through the L2 norm, SiLU and the convolution. A thread takes four channels through one chunk, and three tokens
// into the next, whose outputs also saw this chunk's inputs.
#include "kernels/kda/chunks.cuh"

namespace rondo::ops::kda {
namespace {

constexpr int kChannels = 4;
constexpr int kHalo = Kda::kTaps - 1;
constexpr int kThreads = kWarp * KdaBackward::kConvChunks;

using Values = Floats<kChannels>;

template <int D>
__global__ void __launch_bounds__(kThreads, 2) kda_conv_backward(BackwardViews<D> v) {
  const int channels = v.in.qkv.cols;
  const int own_channel = (blockIdx.y * kWarp + threadIdx.x) * kChannels;
  const int own_chunk = blockIdx.x * KdaBackward::kConvChunks + threadIdx.y;
  // A thread past the end still takes part in the shuffles and sums, with a chunk of no tokens.
  const bool active = own_channel < channels && own_chunk < v.shape.batch * v.chunks_per_row;
  const int channel = active ? own_channel : 0;
  const int part = channel / v.shape.width();
  Place place(v, active ? own_chunk * v.shape.heads + channel % v.shape.width() / D : 0);
  if (!active) place.remaining = 0;
  await_inputs();

  Packed<kChannels> x[kChunk + 2 * kHalo];
  Packed<kChannels> d_activated[kChunk + kHalo];
  const Bf16* inputs = v.in.qkv[place.row - kHalo] + channel;
#pragma unroll
  for (int t = -kHalo; t < kChunk + kHalo; ++t, inputs += v.in.qkv.stride) {
    x[t + kHalo] = load_packed_if<kChannels>(place.has(t), inputs);
    if (t < 0) continue;
    const ChunkGradients<D>& from = v.gradients[place.index + t / kChunk * v.shape.heads];
    d_activated[t] = load_packed_if<kChannels>(place.has(t), from.d_activated[part][t % kChunk] + channel % D);
  }

  const Taps<kChannels> taps(v.weights.conv[channel]);
  Values d_taps[Kda::kTaps] = {};
  Values d_sum[kChunk + kHalo];
  Bf16* dx = v.d_in.qkv[place.row] + channel;
#pragma unroll
  for (int t = 0; t < kChunk + kHalo; ++t) {
    const Values sum = taps.convolve(&x[t]);
    const Values open = sigmoid(sum);
    const Values y = sum * open;
    const Values dy = unpack(d_activated[t]);
    const Floats<2> dots = SumLanes<D / kChannels>{}(Floats<2>{dot(y, y), dot(y, dy)});
    const float r = part < 2 ? rsqrtf(dots[0] + kNormEpsilon) : 1;
    const float along = part < 2 ? dots[1] * r * r : 0;
    d_sum[t] = (dy - y * along) * r * (open + y - y * open);
    if (t < kChunk) {
#pragma unroll
      for (int j = 0; j < Kda::kTaps; ++j) d_taps[j] += d_sum[t] * unpack(x[t + j]);
    }
    if (t < kHalo) continue;
    Values gradient = d_sum[t] * taps.at[0];
#pragma unroll
    for (int j = 1; j < Kda::kTaps; ++j) gradient += d_sum[t - j] * taps.at[j];
    if (place.has(t - kHalo)) store(dx, gradient);
    dx += v.d_in.qkv.stride;
  }

  const auto by_channel =
      generate<kChannels * Kda::kTaps>([&](int i) { return d_taps[i % Kda::kTaps][i / Kda::kTaps]; });
  sum_columns<kThreads>(by_channel, [&](int column, float sum) {
    const int at = blockIdx.y * kWarp * kChannels * Kda::kTaps + column;
    if (at < v.partials.conv.cols) v.partials.conv[blockIdx.x][at] = sum;
  });
}

}  // namespace

void conv_backward(CudaContext& context, const KdaBackward& op) {
  const Grid grid{Extent(op.partials.conv.rows, ceil_div(op.d_in.qkv.cols, kWarp * kChannels)),
                  {kWarp, KdaBackward::kConvChunks}};
  for_head_dim(op.forward.shape.head_dim,
               [&]<int D> { launch_kernel(context, kda_conv_backward<D>, grid, BackwardViews<D>(op)); });
}

}  // namespace rondo::ops::kda
