// Back through the L2 norm, SiLU and the convolution. A thread takes four channels through a run of tokens, and three
// tokens into the next run, whose outputs also saw this run's inputs.
#include "kernels/kda/chunks.cuh"

namespace rondo::ops::kda {
namespace {

constexpr int kChannels = 4;
constexpr int kTaps = Kda::kTaps;
constexpr int kHalo = kTaps - 1;
constexpr int kRun = KdaBackward::kConvRun;
constexpr int kThreads = kWarp * KdaBackward::kConvRuns;

using Values = Floats<kChannels>;

/// Four tokens of a thread's channels, on their way from memory.
struct Batch {
  Packed<kChannels> x[kTaps], d_activated[kTaps];
};

/// The gradient of the convolution's output `sum`.
template <int D>
__device__ Values deactivate(const Values& sum, Values gradient, bool normalized) {
  const Values open = sigmoid(sum);
  const Values y = sum * open;
  if (normalized) {
    const Floats<2> dots = SumLanes<D / kChannels>{}(Floats<2>{dot(y, y), dot(y, gradient)});
    const float r = rsqrtf(dots[0] + kNormEpsilon);
    gradient = gradient * r - y * (dots[1] * r * r * r);
  }
  return gradient * (open + y - y * open);
}

/// Returns the gradient of the thread's taps. `length` tokens are left in the sequence, from `row` on.
template <int D, bool kNormalized>
__device__ Floats<kChannels * kTaps> walk(const BackwardViews<D>& v, int row, int channel, bool starts_sequence,
                                          int length) {
  const Bf16* inputs = v.in.qkv[row] + channel;
  const Bf16* gradients = v.d_activated[row] + channel;
  Bf16* results = v.d_in.qkv[row - kHalo] + channel;
  const auto fetch = [&](int first) {
    Batch batch;
#pragma unroll
    for (int i = 0; i < kTaps; ++i, inputs += v.in.qkv.stride, gradients += v.d_activated.stride) {
      batch.x[i] = load_packed_if<kChannels>(first + i < length, inputs);
      batch.d_activated[i] = load_packed_if<kChannels>(first + i < length, gradients);
    }
    return batch;
  };

  // Windows on the last three tokens and the four in hand.
  Values x[kHalo + kTaps], d_sum[kHalo + kTaps] = {};
#pragma unroll
  for (int i = 0; i < kHalo; ++i)
    x[i] = unpack(load_packed_if<kChannels>(!starts_sequence, inputs + (i - kHalo) * v.in.qkv.stride));
  Batch next = fetch(0);
  const Taps<kChannels> taps(v.weights.conv[channel]);
  Values d_taps[kTaps] = {};
#pragma unroll 1
  for (int first = 0; first < kRun + kHalo; first += kTaps) {
    const Batch batch = next;
    next = fetch(first + kTaps);
#pragma unroll
    for (int i = 0; i < kTaps; ++i) {
      x[kHalo + i] = unpack(batch.x[i]);
      d_sum[kHalo + i] = deactivate<D>(taps.convolve(&x[i]), unpack(batch.d_activated[i]), kNormalized);
    }
    if (first < kRun) {
#pragma unroll
      for (int i = 0; i < kTaps * kTaps; ++i) d_taps[i % kTaps] += d_sum[kHalo + i / kTaps] * x[i / kTaps + i % kTaps];
    }
#pragma unroll
    for (int i = 0; i < kTaps; ++i, results += v.d_in.qkv.stride) {
      const Values reversed[kTaps] = {d_sum[i + 3], d_sum[i + 2], d_sum[i + 1], d_sum[i]};
      const int t = first + i - kHalo;
      if (t >= 0 && t < min(length, kRun)) store(results, taps.convolve(reversed));
    }
#pragma unroll
    for (int i = 0; i < kHalo; ++i) {
      x[i] = x[kTaps + i];
      d_sum[i] = d_sum[kTaps + i];
    }
  }
  return generate<kChannels * kTaps>([&](int i) { return d_taps[i % kTaps][i / kTaps]; });
}

/// blockIdx.x counts slabs of channels, in q, then k, then v.
template <int D>
__global__ void __launch_bounds__(kThreads, 4)
    kda_conv_backward(const __grid_constant__ BackwardViews<D> v, int slabs) {
  const int width = v.shape.width();
  const int runs_per_row = ceil_div(v.shape.seq_len, kRun);
  const int part = blockIdx.x % (3 * slabs) / slabs;
  const int first_channel = blockIdx.x % slabs * kWarp * kChannels;
  const int partial = blockIdx.x / (3 * slabs);
  const int run = partial * KdaBackward::kConvRuns + threadIdx.y;
  // A thread past the end still takes part in the shuffles and sums, with a run of no tokens.
  const bool active = first_channel + threadIdx.x * kChannels < width && run < v.shape.batch * runs_per_row;
  const int channel = active ? part * width + first_channel + threadIdx.x * kChannels : 0;
  const int time = active ? run % runs_per_row * kRun : 0;
  const int row = run / runs_per_row * v.shape.seq_len + time;
  const int length = active ? min(v.shape.seq_len - time, kRun + kHalo) : 0;
  await_inputs();
  const auto d_taps =
      part < 2 ? walk<D, true>(v, row, channel, time == 0, length) : walk<D, false>(v, row, channel, time == 0, length);
  __shared__ __align__(16) float cells[kThreads * kChannels * kTaps];
  sum_columns(cells, d_taps, kWarp, [&](int column, float sum) {
    if (first_channel + column / kTaps < width)
      v.partials.conv[partial][(part * width + first_channel) * kTaps + column] = sum;
  });
}

}  // namespace

void conv_backward(CudaContext& context, const KdaBackward& op) {
  const int slabs = ceil_div(op.forward.shape.width(), kWarp * kChannels);
  const Grid grid{3 * slabs * op.partials.conv.rows, {kWarp, KdaBackward::kConvRuns}};
  for_head_dim(op.forward.shape.head_dim,
               [&]<int D> { launch_kernel(context, kda_conv_backward<D>, grid, BackwardViews<D>(op), slabs); });
}

}  // namespace rondo::ops::kda
