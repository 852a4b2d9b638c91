// From the raw inputs of a chunk to the operands of the scan. One warp per chunk and head.
#include "kernels/kda/chunks.cuh"

namespace rondo::ops::kda {
namespace {

constexpr int kChannels = 4;
using Values = Floats<kChannels>;

template <int D>
struct Workspace {
  SharedRows<kChunk, D> q, k, k_undecayed;
  alignas(16) float a[kChunk][kChunk + 4];
};

/// A lane holds four channels of kTokens consecutive tokens, so that the convolution and most of the running sum stay
/// in its registers.
template <int D>
struct Layout {
  static constexpr int kLanes = D / kChannels;  // per token
  static constexpr int kTokens = kChunk * kLanes / kWarp;

  __device__ static int column() { return lane_index() % kLanes * kChannels; }
  __device__ static int token(int i) { return lane_index() / kLanes * kTokens + i; }
};

/// Calls `use(i, value)` with part 0, 1 or 2 of qkv, after SiLU and the L2 norm, for each of the lane's tokens.
template <int D, class Use>
__device__ void activate(const ForwardViews<D>& v, const Place& place, int part, Use use) {
  using L = Layout<D>;
  constexpr int kHalo = Kda::kTaps - 1;
  const int channel = part * v.shape.width() + place.head * D + L::column();
  Packed<kChannels> packed[L::kTokens + kHalo];
  const Bf16* from = v.in.qkv[place.row + L::token(-kHalo)] + channel;
#pragma unroll
  for (int i = 0; i < L::kTokens + kHalo; ++i, from += v.in.qkv.stride) {
    packed[i] = load_packed_if<kChannels>(place.has(L::token(i - kHalo)), from);
  }
  const Taps<kChannels> taps(v.weights.conv[channel]);
  Values x[L::kTokens + kHalo];
#pragma unroll
  for (int i = -kHalo; i < L::kTokens; ++i) {
    x[i + kHalo] = unpack(packed[i + kHalo]);
    if (i < 0) continue;
    const Values sum = taps.convolve(&x[i]);
    const Values y = sum * sigmoid(sum);
    const float scale = part < 2 ? rsqrtf(sum_lanes<L::kLanes>(dot(y, y)) + kNormEpsilon) : 1;
    use(i, y * (place.has(L::token(i)) ? scale : 0));
  }
}

/// Fills `decayed` with exp(G) for the lane's tokens, and returns `keep`.
template <int D>
__device__ Values accumulate_decay(const ForwardViews<D>& v, const Place& place, Values* decayed) {
  using L = Layout<D>;
  const int channel = place.head * D + L::column();
  Packed<kChannels> logits[L::kTokens];
  const Bf16* from = v.in.decay[place.row + L::token(0)] + channel;
#pragma unroll
  for (int i = 0; i < L::kTokens; ++i, from += v.in.decay.stride)
    logits[i] = load_packed_if<kChannels>(place.has(L::token(i)), from);
  const Values bias = load<kChannels>(v.weights.decay_bias[0] + channel);
  Values own{};
#pragma unroll
  for (int i = 0; i < L::kTokens; ++i) {
    own += sigmoid(unpack(logits[i]) + bias) * (place.has(L::token(i)) ? kLog2Floor : 0);
    decayed[i] = own;
  }
  // Sums only ever move to later tokens, so not even the rounding of a token depends on those after it.
  const auto from_earlier = [](const Values& x, int lanes) {
    return generate<kChannels>([&](int c) {
      const float other = __shfl_up_sync(kAllLanes, x[c], lanes);
      return lane_index() >= lanes ? other : 0;
    });
  };
#pragma unroll
  for (int lanes = L::kLanes; lanes < kWarp; lanes *= 2) own += from_earlier(own, lanes);
  const Values before = from_earlier(own, L::kLanes);
#pragma unroll
  for (int i = 0; i < L::kTokens; ++i) decayed[i] = power_of_two(decayed[i] + before);
  const int last = kWarp - L::kLanes + lane_index() % L::kLanes;
  return generate<kChannels>([&](int c) { return __shfl_sync(kAllLanes, decayed[L::kTokens - 1][c], last); });
}

/// Forward substitution in float32, a column per lane. A series in half precision would overflow on a run of equal
/// bytes, where A is all ones.
template <int D>
__device__ void write_solve(Workspace<D>& own, float beta_of_lane, StoredTile& solve) {
  const int column = lane_index() % kChunk;
  float x[kChunk];
#pragma unroll
  for (int t = 0; t < kChunk; ++t) {
    float rest = t == column ? 1 : 0;
#pragma unroll
    for (int first = 0; first < t; first += 4) {
      const Floats<4> a = load<4>(&own.a[t][first]);
#pragma unroll
      for (int s = first; s < first + 4 && s < t; ++s) rest -= a[s - first] * x[s];
    }
    x[t] = rest * __shfl_sync(kAllLanes, beta_of_lane, t);
  }
  // Each lane has a column, which is a row of the transpose.
  const bool lower = lane_index() >= kChunk;
  store(own.q.piece(column, lower ? 8 : 0), generate<8>([&](int i) { return lower ? x[8 + i] : x[i]; }));
  __syncwarp();
  store_tile(solve, left_t(own.q.tile(0)));
}

template <int D>
__global__ void __launch_bounds__(kGroup<D>* kWarp, (D == 128 ? 8 : 16) / kGroup<D>) kda_prepare(ForwardViews<D> v) {
  using L = Layout<D>;
  const int warp = threadIdx.x / kWarp;
  Workspace<D>& own = shared_memory<Workspace<D>[kGroup<D>]>()[warp];
  const Place place = Place::in_group(v, warp);
  Chunk<D>& chunk = v.groups[place.group].chunks[warp];
  const int column = L::column();
  await_inputs();
  if (place.has(lane_index() % kChunk)) {
    const Bf16* row = v.in.qkv[place.row + lane_index() % kChunk] + place.head * D + lane_index() / kChunk * (D / 2);
    for (int part = 0; part < 3; ++part) prefetch(row + part * v.shape.width());
  }

  const float beta_of_lane = beta_logit(v.in.beta, place, lane_index() % kChunk);
  Values decayed[L::kTokens];
  const Values keep = accumulate_decay(v, place, decayed);
  if (lane_index() < L::kLanes) store(chunk.factors.keep + column, keep);
  activate(v, place, 1, [&](int i, const Values& k) {
    const int t = L::token(i);
    const auto k_decayed = pack(k * decayed[i]);
    const Values k_undecayed = k * reciprocal(decayed[i]);
    store(chunk.k[t] + column, k_decayed);
    store(chunk.k_end[t] + column, k_undecayed * keep);
    store(own.k.piece(t, column), k_decayed);
    store(own.k_undecayed.piece(t, column), k_undecayed);
  });
  activate(v, place, 0, [&](int i, const Values& q) {
    const auto q_decayed = pack(q * rsqrtf(D) * decayed[i]);
    store(chunk.q[L::token(i)] + column, q_decayed);
    store(own.q.piece(L::token(i), column), q_decayed);
  });
  activate(v, place, 2, [&](int i, const Values& x) { store(chunk.v[L::token(i)] + column, x); });
  __syncwarp();

  Sums a{};
  Sums mix{};
#pragma unroll
  for (int j = 0; j < Chunk<D>::kTiles; ++j) {
    const RightTile undecayed = right_t(own.k_undecayed.tile(j));
    multiply_add(a, left(own.k.tile(j)), undecayed);
    multiply_add(mix, left(own.q.tile(j)), undecayed);
  }
  store_tile(chunk.factors.mix, pack(lower_triangle(mix, 0)));
#pragma unroll
  for (int i = 0; i < 8; ++i) own.a[tile_row(i)][tile_col(i)] = a[i];
  __syncwarp();
  write_solve(own, sigmoid(beta_of_lane), chunk.factors.solve);
}

}  // namespace

void prepare(CudaContext& context, const Kda& op) {
  for_head_dim(op.shape.head_dim, [&]<int D> {
    const Grid grid{Kda::groups(op.shape), kGroup<D> * kWarp, kGroup<D> * sizeof(Workspace<D>)};
    launch_kernel(context, kda_prepare<D>, grid, ForwardViews<D>(op));
  });
}

}  // namespace rondo::ops::kda
