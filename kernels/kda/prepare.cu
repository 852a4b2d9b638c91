// From the raw inputs of a chunk to the operands of the scan. One warp per chunk and head.
#include "kernels/kda/chunks.cuh"

namespace rondo::ops::kda {
namespace {

constexpr int kWarps = 4;

template <int D>
struct Workspace {
  SharedRows<kChunk, D> q, k, k_undecayed;
  alignas(16) float a[kChunk][kChunk + 4];
};

/// A lane holds eight channels of kTokens consecutive tokens, so that the convolution and most of the running sum stay
/// in its registers.
template <int D>
struct Layout {
  static constexpr int kLanes = D / 8;  // per token
  static constexpr int kTokens = kChunk * kLanes / kWarp;

  __device__ static int column() { return lane_index() % kLanes * 8; }
  __device__ static int token(int i) { return lane_index() / kLanes * kTokens + i; }
};

/// One of q, k and v for a lane. Loading is apart from computing, so that all loads can be in flight together.
template <int D>
class Convolved {
 public:
  __device__ Convolved(const ForwardViews<D>& v, const Place& place, int part)
      : channel_(part * v.shape.width() + place.head * D + L::column()) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int t = L::token(i) - (Kda::kTaps - 1);
      x_[i] = load_packed_if(place.has(t), v.in.qkv[place.row + t] + channel_);
    }
  }

  /// Calls `use(i, value)` for each of the lane's tokens.
  template <bool kNormalize, class Use>
  __device__ void activate(const ForwardViews<D>& v, const Place& place, Use use) const {
    const Taps<8> taps(v.weights.conv[channel_]);
#pragma unroll
    for (int i = 0; i < L::kTokens; ++i) {
      const Floats8 sum = taps.convolve(&x_[i]);
      const Floats8 y = sum * sigmoid(sum);
      const float scale = kNormalize ? rsqrtf(sum_lanes<L::kLanes>(dot(y, y)) + kNormEpsilon) : 1;
      use(i, y * (place.has(L::token(i)) ? scale : 0));
    }
  }

 private:
  using L = Layout<D>;
  static constexpr int kRows = L::kTokens + Kda::kTaps - 1;

  int channel_;
  Packed8 x_[kRows];
};

/// Fills `decayed` with exp(G) for the lane's tokens, and returns `keep`.
template <int D>
__device__ Floats8 accumulate_decay(const ForwardViews<D>& v, const Place& place, Floats8* decayed) {
  using L = Layout<D>;
  const int channel = place.head * D + L::column();
  const Floats8 bias = load(v.weights.decay_bias[0] + channel);
  Floats8 own{};
#pragma unroll
  for (int i = 0; i < L::kTokens; ++i) {
    const bool there = place.has(L::token(i));
    const Floats8 logit = unpack(load_packed_if(there, v.in.decay[place.row + L::token(i)] + channel)) + bias;
    own += sigmoid(logit) * (there ? kLog2Floor : 0);
    decayed[i] = own;
  }
  // Sums only ever move to later tokens, so not even the rounding of a token depends on those after it.
  const auto from_earlier = [](const Floats8& x, int lanes) {
    return generate<8>([&](int c) {
      const float other = __shfl_up_sync(kAllLanes, x[c], lanes);
      return lane_index() >= lanes ? other : 0;
    });
  };
#pragma unroll
  for (int lanes = L::kLanes; lanes < kWarp; lanes *= 2) own += from_earlier(own, lanes);
  const Floats8 before = from_earlier(own, L::kLanes);
#pragma unroll
  for (int i = 0; i < L::kTokens; ++i) decayed[i] = power_of_two(decayed[i] + before);
  const int last = kWarp - L::kLanes + lane_index() % L::kLanes;
  return generate<8>([&](int c) { return __shfl_sync(kAllLanes, decayed[L::kTokens - 1][c], last); });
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
  store(own.q[column] + (lower ? 8 : 0), generate<8>([&](int i) { return lower ? x[8 + i] : x[i]; }));
  __syncwarp();
  store_tile(solve, left_t(own.q.tile(0)));
}

template <int D>
__global__ void __launch_bounds__(kWarps* kWarp) kda_prepare(ForwardViews<D> v, int chunks) {
  using L = Layout<D>;
  const int warp = threadIdx.x / kWarp;
  const int index = blockIdx.x * kWarps + warp;
  await_inputs();
  if (index >= chunks) return;
  Workspace<D>& own = shared_memory<Workspace<D>[kWarps]>()[warp];
  const Place place(v, index);
  Chunk<D>& chunk = v.chunks[index];
  const int column = L::column();

  const float beta = sigmoid(beta_logit(v.in.beta, place, lane_index() % kChunk));
  const Convolved<D> keys(v, place, 1);
  Floats8 decayed[L::kTokens];
  const Floats8 keep = accumulate_decay(v, place, decayed);
  if (lane_index() < L::kLanes) store(chunk.factors.keep + column, keep);

  const Convolved<D> queries(v, place, 0);
  keys.template activate<true>(v, place, [&](int i, const Floats8& k) {
    const int t = L::token(i);
    const Packed8 k_decayed = pack(k * decayed[i]);
    const Floats8 k_undecayed = k * reciprocal(decayed[i]);
    store(chunk.k[t] + column, k_decayed);
    store(chunk.k_end[t] + column, k_undecayed * keep);
    store(own.k[t] + column, k_decayed);
    store(own.k_undecayed[t] + column, k_undecayed);
  });
  const Convolved<D> values(v, place, 2);
  queries.template activate<true>(v, place, [&](int i, const Floats8& q) {
    const Packed8 q_decayed = pack(q * rsqrtf(D) * decayed[i]);
    store(chunk.q[L::token(i)] + column, q_decayed);
    store(own.q[L::token(i)] + column, q_decayed);
  });
  values.template activate<false>(v, place, [&](int i, const Floats8& x) { store(chunk.v[L::token(i)] + column, x); });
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
  write_solve(own, beta, chunk.factors.solve);
}

}  // namespace

void prepare(CudaContext& context, const Kda& op) {
  const int chunks = Kda::chunks(op.shape);
  for_head_dim(op.shape.head_dim, [&]<int D> {
    const Grid grid{ceil_div(chunks, kWarps), kWarps * kWarp, kWarps * sizeof(Workspace<D>)};
    launch_kernel(context, kda_prepare<D>, grid, ForwardViews<D>(op), chunks);
  });
}

}  // namespace rondo::ops::kda
