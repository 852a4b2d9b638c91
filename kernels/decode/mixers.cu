// KDA and attention for one token. A block per head of each row.
#include "kernels/attention/attention.hpp"
#include "kernels/attention/rotation.cuh"
#include "kernels/decode/decode.hpp"
#include "kernels/kda/chunks.cuh"

namespace rondo::ops {
namespace {

constexpr int kThreads = 512;

/// Every warp finds the sum of squares of D floats for itself.
template <int D>
__device__ float squares_of(const float* x) {
  float sum = 0;
  for (int i = lane_index(); i < D; i += kWarp) sum += x[i] * x[i];
  return sum_lanes<kWarp>(sum);
}

/// A thread holds one value channel of the state, for every kGroups-th key channel.
template <int D>
__global__ void __launch_bounds__(kThreads) kda_step(kda::InputViews<const Bf16> in, kda::WeightViews<const float> w,
                                                     View<float> history, View<float> states, View<Bf16> out) {
  constexpr int kGroups = kThreads / D;
  __shared__ float parts[4][D];  // q, k, v and what the state keeps
  __shared__ float seen[kGroups][D], recalled[kGroups][D];
  const int row = blockIdx.y;
  const int value = threadIdx.x % D;
  const int group = threadIdx.x / D;
  const int own = blockIdx.x * D + value;
  await_inputs();
  float* state = states[row * gridDim.x + blockIdx.x] + threadIdx.x;
  Floats<D / kGroups> s = generate<D / kGroups>([&](int i) { return state[i * kThreads]; });
  const float beta = sigmoid(__bfloat162float(in.beta[row][blockIdx.x]));
  const float open = sigmoid(__bfloat162float(in.gate[row][own])) * w.norm[0][value];
  if (group < 3) {
    const int channels = in.qkv.cols;
    const int channel = group * (channels / 3) + own;
    float* past = history[row] + channel;
    const Floats<Kda::kTaps> x{past[0], past[channels], past[2 * channels], __bfloat162float(in.qkv[row][channel])};
    const float sum = dot(x, load<Kda::kTaps>(w.conv[channel]));
    parts[group][value] = sum * sigmoid(sum);
    for (int i = 0; i < 3; ++i) past[i * channels] = x[i + 1];
  } else if (group == 3) {
    parts[3][value] =
        power_of_two(kda::kLog2Floor * sigmoid(__bfloat162float(in.decay[row][own]) + w.decay_bias[0][own]));
  }
  __syncthreads();

  const auto of_keys = [&](int part) {
    return generate<D / kGroups>([&](int i) { return parts[part][i * kGroups + group]; });
  };
  const auto total = [&](const float (&shares)[kGroups][D], int channel) {
    float sum = 0;
    for (const auto& share : shares) sum += share[channel];
    return sum;
  };
  const auto k = of_keys(1) * rsqrtf(squares_of<D>(parts[1]) + kNormEpsilon);
  const float q_scale = rsqrtf(squares_of<D>(parts[0]) + kNormEpsilon) * rsqrtf(D);
  s *= of_keys(3);
  seen[group][value] = dot(k, s);
  __syncthreads();
  s += k * (beta * (parts[2][value] - total(seen, value)));
  recalled[group][value] = dot(of_keys(0), s) * q_scale;
#pragma unroll
  for (int i = 0; i < D / kGroups; ++i) state[i * kThreads] = s[i];
  __syncthreads();
  if (group != 0) return;
  float squares = 0;
  for (int i = lane_index(); i < D; i += kWarp) squares += total(recalled, i) * total(recalled, i);
  out[row][own] = __float2bfloat16(total(recalled, value) * inverse_rms(sum_lanes<kWarp>(squares), D) * open);
}

struct AttentionViews {
  int capacity, kv_heads, channels;
  float scale;
  View<const Bf16> qkv;
  View<const float> q_gain, k_gain, rope;
  View<const int> position;
  View<Bf16> cache, out;
};

/// Each D / 8 lanes take every kGroups-th key, with a softmax of their own, and these are merged at the end.
template <int D, int kWarps>
__global__ void __launch_bounds__(kWarps* kWarp) attention_step(AttentionViews v) {
  constexpr int kLanes = D / 8, kGroups = kWarps * kWarp / kLanes, kAhead = 4;
  __shared__ __align__(16) float cells[kWarps][D];
  __shared__ float tops[kWarps], totals[kWarps];
  const int row = blockIdx.y;
  const int heads = gridDim.x;
  const int key_head = blockIdx.x / (heads / v.kv_heads);
  const int column = threadIdx.x % kLanes * 8;
  const int group = threadIdx.x / kLanes;
  await_inputs();
  const int now = v.position[0][row];
  const auto head = [&](int index) { return load_packed(v.qkv[row] + index * D + column); };
  const Packed8 raw_q = head(blockIdx.x), raw_k = head(heads + key_head), value = head(heads + v.kv_heads + key_head);
  const attention::Rotation<D> rotate(v.rope[now], column, 1);
  const Floats8 q = rotate.normalized(unpack(raw_q), load(v.q_gain[0] + column), v.channels) * v.scale;
  const Packed8 key = pack(rotate.normalized(unpack(raw_k), load(v.k_gain[0] + column), v.channels));
  const auto cached = [&](int t, int part) {
    return v.cache[row * v.capacity + t] + (part * v.kv_heads + key_head) * D + column;
  };
  if (group == 0 && blockIdx.x % (heads / v.kv_heads) == 0) {
    store(cached(now, 0), key);
    store(cached(now, 1), value);
  }

  float top = -1e30F, total = 0;
  Floats8 sum{};
  for (int first = 0; first <= now; first += kAhead * kGroups) {
    Packed8 keys[kAhead], values[kAhead];
    const auto time = [&](int i) { return first + i * kGroups + group; };
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      keys[i] = time(i) < now ? load_packed(cached(time(i), 0)) : key;  // another block may not have stored it yet
      values[i] = time(i) < now ? load_packed(cached(time(i), 1)) : value;
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const float score = sum_lanes<kLanes>(dot(q, unpack(keys[i])));
      if (time(i) > now) continue;
      const float new_top = fmaxf(top, score), shrink = power_of_two(top - new_top),
                  odds = power_of_two(score - new_top);
      top = new_top;
      total = total * shrink + odds;
      sum = sum * shrink + unpack(values[i]) * odds;
    }
  }
  const int warp = threadIdx.x / kWarp;
  const float warp_top = max_lanes<kWarp>(top), shrink = power_of_two(top - warp_top);
  sum = generate<8>([&](int i) { return sum_lanes<kWarp, kLanes>(sum[i] * shrink); });
  total = sum_lanes<kWarp, kLanes>(total * shrink);
  if (lane_index() < kLanes) store(cells[warp] + column, sum);
  if (lane_index() == 0) {
    tops[warp] = warp_top;
    totals[warp] = total;
  }
  __syncthreads();
  for (const float other : tops) top = fmaxf(top, other);
  for (int channel = threadIdx.x; channel < D; channel += kWarps * kWarp) {
    Floats<2> merged{};
#pragma unroll
    for (int w = 0; w < kWarps; ++w) merged += Floats<2>{cells[w][channel], totals[w]} * power_of_two(tops[w] - top);
    v.out[row][blockIdx.x * D + channel] = __float2bfloat16(merged[0] / merged[1]);
  }
}

}  // namespace

void KdaStep::launch(CudaContext& context) const {
  for_head_dim(shape.head_dim, [&]<int D> {
    launch_kernel(context, kda_step<D>, {{shape.heads, shape.batch}, kThreads}, kda::InputViews<const Bf16>(in),
                  kda::WeightViews<const float>(weights), history, state, out);
  });
}

void AttentionStep::launch(CudaContext& context) const {
  // Many warps to a head shorten its wait, but each repeats the rotation.
  const bool few = shape.heads * shape.batch <= 2 * context.multiprocessors();
  for_head_dim<Attention::kWidestHead>(shape.head_dim, [&]<int D> {
    launch_kernel(context, few ? attention_step<D, 16> : attention_step<D, 4>,
                  {{shape.heads, shape.batch}, (few ? 16 : 4) * kWarp},
                  {shape.seq_len, kv_heads, shape.channels(), attention::score_scale(shape), qkv, q_gain, k_gain, rope,
                   position, cache, out});
  });
}

}  // namespace rondo::ops
