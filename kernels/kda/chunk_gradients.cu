// From the results of both scans to the gradients of q, k, v, decay and beta. A block takes a group's chunks last to
// first, and a warp 16 key channels, whose rows of S and dS it keeps in registers. With W = k exp(-G) = Kend / keep:
//
//     dmix = lower(dO U^T)             dA = -strictly lower(dX U^T)          dV = dX
//     dQ = dO S^T + dmix W             dK = -dX S^T + dA W
//     dKend = U dS'^T                  dW = dmix^T Q + dA^T K
//     dG = Q dQ + K dK - Kend dKend - W dW, elementwise, and the last row also gets all that came through `keep`
//
// Under strong decay dG is a small difference of large terms. They cancel exactly because each is formed from the very
// bf16 values that the products used.
#include "kernels/kda/chunks.cuh"

namespace rondo::ops::kda {
namespace {

// Q, K and Kend reach down to e^-80 = 2^-115, so a product with a small gradient would underflow, and dQ, dK and dW
// reach as far up. So dmix and dA are lifted by an exact power of two, and the three results are dropped by it.
constexpr float kLift = 0x1p56F;
constexpr float kDrop = 1 / kLift;

/// A chunk in shared memory.
template <int D>
struct Stage {
  StoredTile u_t[D / kTile];
  ChunkGradients<D> scan;
  SharedRows<kChunk, D> q, k, k_end, decay;  // a warp puts its results in the place of its columns
  alignas(16) float keep[D];
  float beta_odds[kChunk];  // (1 - beta) / beta
};

/// Each column's sum, in all its rows.
__device__ Sums column_totals(const Sums& x) {
  const auto totals = generate<4>([&](int c) {
    const int i = c / 2 * 4 + c % 2;
    return sum_lanes<kWarp, 4>(x[i] + x[i + 2]);
  });
  return generate<8>([&](int i) { return totals[i / 4 * 2 + i % 2]; });
}

/// Running sums down each column, or up it.
template <bool kUp>
__device__ Sums running_sums(Sums x) {
#pragma unroll
  for (int lanes = 4; lanes < kWarp; lanes *= 2) {
    const bool has_source = kUp ? lane_index() + lanes < kWarp : lane_index() >= lanes;
    x += generate<8>([&](int i) {
      const float other = kUp ? __shfl_down_sync(kAllLanes, x[i], lanes) : __shfl_up_sync(kAllLanes, x[i], lanes);
      return has_source ? other : 0;
    });
  }
  const int edge = lane_index() % 4 + (kUp ? 0 : kWarp - 4);
#pragma unroll
  for (const int upper : {0, 1, 4, 5})
    x[kUp ? upper : upper + 2] += __shfl_sync(kAllLanes, x[kUp ? upper + 2 : upper], edge);
  return x;
}

/// Starts two groups of copies: all that the last chunk needs, and the rest.
template <int D>
__device__ void fetch(const BackwardViews<D>& v, const Place& first, Stage<D>* stages) {
  constexpr int kThreads = 2 * D;
  const Group<D>& group = v.groups[blockIdx.x];
  for (int member = 0; member < kGroup<D>; ++member) {
    const Chunk<D>& chunk = group.chunks[member];
    copy_whole<kThreads>(stages[member].u_t, chunk.u_t, threadIdx.x);
    copy_whole<kThreads>(stages[member].keep, chunk.factors.keep, threadIdx.x);
    copy_rows<kThreads>(stages[member].k_end, chunk.k_end[0], D, threadIdx.x);
  }
  for (int member = kGroup<D> - 1; member >= 0; --member) {
    const Place place = first.later(member);
    Stage<D>& stage = stages[member];
    copy_whole<kThreads>(stage.scan, v.gradients[blockIdx.x].chunks[member], threadIdx.x);
    copy_rows<kThreads>(stage.q, group.chunks[member].q[0], D, threadIdx.x);
    copy_rows<kThreads>(stage.k, group.chunks[member].k[0], D, threadIdx.x);
    copy_rows<kThreads>(stage.decay, v.in.decay[place.row] + place.head * D, v.in.decay.stride, threadIdx.x,
                        place.remaining);
    if (member == kGroup<D> - 1 || member == 0) commit_copies();
  }
  if (threadIdx.x < kGroup<D> * kChunk) {
    const float logit = beta_logit(v.in.beta, first, threadIdx.x);
    stages[threadIdx.x / kChunk].beta_odds[threadIdx.x % kChunk] = power_of_two(-kLog2E * logit);
  }
}

/// The products that run over the value channels, and so need the states.
struct Across {
  Sums do_u, dx_u, dq, dk, dk_end, d_keep;  // of the last, only the diagonal counts
};

/// Also takes `d_state` from after chunk `member` to before it.
template <int D>
__device__ Across multiply_states(Stage<D>* stages, int member, const Tile* first_state, Sums* d_state) {
  constexpr int kTiles = D / kTile;
  const int warp = threadIdx.x / kWarp;
  Sums state[kTiles];
#pragma unroll
  for (int j = 0; j < kTiles; ++j) state[j] = unpack(first_state[j]);
#pragma unroll 1
  for (Stage<D>* earlier = stages; earlier < stages + member; ++earlier) {
    const Tile k_end_t = left_t(earlier->k_end.tile(warp));
    const Sums keep = repeat_column(earlier->keep + warp * kTile);
#pragma unroll
    for (int j = 0; j < kTiles; ++j) {
      state[j] *= keep;
      multiply_add(state[j], k_end_t, right_t(earlier->u_t[j]));
    }
  }

  Stage<D>& s = stages[member];
  const Tile q_t = left_t(s.q.tile(warp)), minus_k_t = negated(left_t(s.k.tile(warp)));
  const Sums keep = repeat_column(s.keep + warp * kTile);
  Across across{};
#pragma unroll
  for (int j = 0; j < kTiles; ++j) {
    const Tile d_o = left_t(s.scan.d_recalled_t[j]), dx = left_t(s.scan.dx_t[j]), u = left_t(s.u_t[j]),
               before = pack(state[j]);
    const RightTile d_after_t = as_right_t(pack(d_state[j]));
    multiply_add(across.do_u, d_o, as_right_t(u));
    multiply_add(across.dx_u, dx, as_right_t(u));
    multiply_add(across.dq, d_o, as_right_t(before));
    multiply_add(across.dk, dx, as_right_t(before));
    multiply_add(across.dk_end, u, d_after_t);
    multiply_add(across.d_keep, before, d_after_t);
    d_state[j] *= keep;
    multiply_add(d_state[j], q_t, right_t(s.scan.d_recalled_t[j]));
    multiply_add(d_state[j], minus_k_t, right_t(s.scan.dx_t[j]));
  }
  return across;
}

/// Replaces the warp's columns of q, k and the decay's logits by their gradients. Returns the last.
template <int D>
__device__ Sums differentiate(Stage<D>& s, const Across& across, const Place& place, const float* bias) {
  const int warp = threadIdx.x / kWarp;
  const auto q = s.q.tile(warp), k = s.k.tile(warp), k_end = s.k_end.tile(warp), decay = s.decay.tile(warp);
  const Tile d_mix = pack(lower_triangle(across.do_u, 0) * kLift), da = pack(lower_triangle(across.dx_u, 1) * -kLift);
  const Sums logits = unpack(left(decay)) + repeat_row(bias);
  const Sums rate =
      sigmoid(logits) * by_row({place.has(tile_row(0)) ? 1.0F : 0.0F, place.has(tile_row(2)) ? 1.0F : 0.0F});
  const Sums decayed = power_of_two(running_sums<false>(rate * kLog2Floor));
  const Sums keep = repeat_row(s.keep + warp * kTile);
  const Sums within = reciprocal(keep) * (kDrop * kDrop);
  const Sums k_end_values = unpack(left(k_end));
  const Sums through_keep = k_end_values * across.dk_end + generate<8>([&](int i) {
                              return tile_row(i) == tile_col(i) ? keep[i] * across.d_keep[i] : 0;
                            });

  const RightTile k_end_factor = right(k_end);
  Sums dw = multiply(transposed(d_mix), right(q));
  multiply_add(dw, transposed(da), right(k));
  const Sums dq = multiply(d_mix, k_end_factor) * within + across.dq * kDrop;
  const Sums dk = multiply(da, k_end_factor) * within - across.dk * kDrop;
  const Sums dk_late = dw * within + across.dk_end * kDrop;  // all that reaches k through exp(-G)

  const Sums dg = (unpack(left(q)) * dq + unpack(left(k)) * dk - k_end_values * dk_late) * kLift;
  const Sums d_logits =
      (running_sums<true>(dg) + column_totals(through_keep)) * Kda::kDecayFloor * (rate - rate * rate);
  __syncwarp();
  store_tile(q, pack(dq * (decayed * (kLift * rsqrtf(D)))));
  store_tile(k, pack(dk * (decayed * kLift) + dk_late * (keep * kLift * reciprocal(decayed))));
  store_tile(decay, pack(d_logits));
  return d_logits;
}

template <int D>
__device__ void write_gradients(const BackwardViews<D>& v, Stage<D>& s, const Sums& dx_u, const Place& place) {
  const int warp = threadIdx.x / kWarp;
  store_tile(s.k_end.tile(warp), left_t(s.scan.dx_t[warp]));
  __syncwarp();
  const int t = lane_index() / 2;
  const int column = warp * kTile + lane_index() % 2 * 8;
  if (place.has(t)) {
    Bf16* d_activated = v.d_activated[place.row + t] + place.head * D + column;
    store(d_activated, load_packed(s.q.piece(t, column)));
    store(d_activated + v.shape.width(), load_packed(s.k.piece(t, column)));
    store(d_activated + 2 * v.shape.width(), load_packed(s.k_end.piece(t, column)));
    store(v.d_in.decay[place.row + t] + place.head * D + column, load_packed(s.decay.piece(t, column)));
  }
  // The diagonal of dX U^T is beta^2 times the gradient of beta. Eight lanes hold it, two values each.
  const int odd = tile_row(0) % 2;
  if (warp != 0 || tile_row(0) != tile_col(0) + odd) return;
#pragma unroll
  for (const int i : {0, 6}) {
    const int token = tile_row(i);
    const float gradient = (odd == 0 ? dx_u[i] : dx_u[i + 1]) * s.beta_odds[token];
    if (place.has(token)) v.d_in.beta[place.row + token][place.head] = __float2bfloat16(gradient);
  }
}

template <int D>
__global__ void __launch_bounds__(2 * D, D == 128 ? 1 : 3)
    kda_chunk_gradients(const __grid_constant__ BackwardViews<D> v) {
  constexpr int kTiles = D / kTile;
  const int warp = threadIdx.x / kWarp;
  Stage<D>* stages = shared_memory<Stage<D>[kGroup<D>]>();
  const Place first = Place::in_group(v, 0);
  const int channel = first.head * D + warp * kTile;
  await_inputs();
  Tile first_state[kTiles], last_d_state[kTiles];
#pragma unroll
  for (int j = 0; j < kTiles; ++j) {
    first_state[j] = fetch_tile(v.groups[blockIdx.x].state_t[j][warp]);
    last_d_state[j] = fetch_tile(v.gradients[blockIdx.x].d_state_t[j][warp]);
  }
  fetch(v, first, stages);
  if (first.head == 0 && threadIdx.x < kGroup<D> * kChunk && first.has(threadIdx.x)) {
#pragma unroll 1
    for (int padding = v.d_in.beta.cols; padding < v.d_in.beta.padded_cols; ++padding) {
      v.d_in.beta[first.row + threadIdx.x][padding] = Bf16{0.0F};
    }
  }
  Sums d_state[kTiles];
#pragma unroll
  for (int j = 0; j < kTiles; ++j) {
    first_state[j] = transposed(first_state[j]);
    d_state[j] = unpack(transposed(last_d_state[j]));
  }

  Sums d_bias{};
  await_copies<1>();
  __syncthreads();
#pragma unroll 1
  for (int member = kGroup<D> - 1; member >= 0; --member) {
    if (member == kGroup<D> - 2) {
      await_copies<0>();
      __syncthreads();
    }
    const Place place = first.later(member);
    const Across across = multiply_states(stages, member, first_state, d_state);
    d_bias += differentiate(stages[member], across, place, v.weights.decay_bias[0] + channel);
    write_gradients(v, stages[member], across.dx_u, place);
  }
  d_bias = column_totals(d_bias);
  if (lane_index() >= 4) return;
  float* partial = v.partials.decay_bias[blockIdx.x / v.shape.heads] + channel;
#pragma unroll
  for (const int i : {0, 4}) *reinterpret_cast<float2*>(partial + tile_col(i)) = {d_bias[i], d_bias[i + 1]};
}

}  // namespace

void chunk_gradients(CudaContext& context, const KdaBackward& op) {
  for_head_dim(op.forward.shape.head_dim, [&]<int D> {
    const Grid grid{Kda::groups(op.forward.shape), 2 * D, kGroup<D> * sizeof(Stage<D>)};
    launch_kernel(context, kda_chunk_gradients<D>, grid, BackwardViews<D>(op));
  });
}

}  // namespace rondo::ops::kda
