// From the results of both scans to the gradients of one chunk's q, k, v, decay and beta. A block per chunk and head,
// and a warp per 16 key channels. With W = k exp(-G) = Kend / keep:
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

template <int D>
struct Shared {
  static constexpr int kTiles = Chunk<D>::kTiles;

  StoredTile state_t[kTiles][kTiles];
  StoredTile u_t[kTiles];
  ChunkGradients<D>::FromScan scan;
  SharedRows<kChunk, D> rows[4];  // Q, K, Kend and the decay's logits; then the gradients of q, k, v and those logits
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

__device__ Sums last_row(const Sums& x) {
  const int edge = lane_index() % 4 + kWarp - 4;
  const auto last = generate<4>([&](int c) { return __shfl_sync(kAllLanes, x[c / 2 * 4 + c % 2 + 2], edge); });
  return generate<8>([&](int i) { return last[i / 4 * 2 + i % 2]; });
}

/// The diagonal of dX U^T is beta^2 times the gradient of beta, and (1 - beta) / beta is exp(-logit).
template <int D>
__device__ void write_d_beta(const BackwardViews<D>& v, const Place& place, const Sums& dx_u) {
#pragma unroll
  for (const int i : {0, 1, 6, 7}) {
    const int t = tile_row(i);
    if (t != tile_col(i) || !place.has(t)) continue;
    Bf16* row = v.d_in.beta[place.row + t];
    row[place.head] = __float2bfloat16(dx_u[i] * power_of_two(-kLog2E * beta_logit(v.in.beta, place, t)));
    if (place.head != 0) continue;
    for (int padding = v.d_in.beta.cols; padding < v.d_in.beta.padded_cols; ++padding) row[padding] = Bf16{0.0F};
  }
}

template <int D>
__global__ void __launch_bounds__(2 * D) kda_chunk_gradients(BackwardViews<D> v) {
  constexpr int kThreads = 2 * D;
  const int warp = threadIdx.x / kWarp;
  const Place place(v, blockIdx.x);
  const Chunk<D>& chunk = v.chunks[place.index];
  ChunkGradients<D>& gradients = v.gradients[place.index];
  auto& s = shared_memory<Shared<D>>();
  const auto q_tile = s.rows[0].tile(warp), k_tile = s.rows[1].tile(warp), k_end_tile = s.rows[2].tile(warp),
             decay_tile = s.rows[3].tile(warp);
  await_inputs();
  copy_whole<kThreads>(s.state_t, chunk.state_t, threadIdx.x);
  copy_whole<kThreads>(s.u_t, chunk.u_t, threadIdx.x);
  copy_whole<kThreads>(s.scan, gradients.scan, threadIdx.x);
  copy_rows<kThreads>(s.rows[0], chunk.q[0], D, threadIdx.x);
  copy_rows<kThreads>(s.rows[1], chunk.k[0], D, threadIdx.x);
  copy_rows<kThreads>(s.rows[2], chunk.k_end[0], D, threadIdx.x);
  copy_rows<kThreads>(s.rows[3], v.in.decay[place.row] + place.head * D, v.in.decay.stride, threadIdx.x,
                      place.remaining);
  commit_copies();
  const int channel = place.head * D + warp * kTile;
  const Sums bias = repeat_row(v.weights.decay_bias[0] + channel);
  await_copies<0>();
  __syncthreads();

  Sums do_u{}, dx_u{}, dq_across{}, dk_across{}, dk_end{}, d_keep{};
#pragma unroll
  for (int j = 0; j < s.kTiles; ++j) {
    const Tile d_o = left_t(s.scan.d_recalled_t[j]), dx = left_t(s.scan.dx_t[j]);
    const RightTile u_t = right(s.u_t[j]), state_t = right(s.state_t[j][warp]),
                    d_state_t = right(s.scan.d_state_t[j][warp]);
    multiply_add(do_u, d_o, u_t);
    multiply_add(dx_u, dx, u_t);
    multiply_add(dq_across, d_o, state_t);
    multiply_add(dk_across, dx, state_t);
    multiply_add(dk_end, left_t(s.u_t[j]), d_state_t);
    multiply_add(d_keep, left_t(s.state_t[j][warp]), d_state_t);  // only its diagonal counts
  }
  if (warp == 0) write_d_beta(v, place, dx_u);
  const Tile d_mix = pack(lower_triangle(do_u, 0) * kLift), da = pack(lower_triangle(dx_u, 1) * -kLift);

  const Sums logits = unpack(left(decay_tile)) + bias;
  const Sums rate = generate<8>([&](int i) { return place.has(tile_row(i)) ? sigmoid(logits[i]) : 0; });
  const Sums log_decayed = running_sums<false>(rate * kLog2Floor);
  const Sums keep = power_of_two(last_row(log_decayed));
  const Sums within = reciprocal(keep) * (kDrop * kDrop);
  const Sums k_end = unpack(left(k_end_tile));
  const Sums through_keep =
      k_end * dk_end + generate<8>([&](int i) { return tile_row(i) == tile_col(i) ? keep[i] * d_keep[i] : 0; });

  const RightTile k_end_factor = right(k_end_tile);
  Sums dw = multiply(transposed(d_mix), right(q_tile));
  multiply_add(dw, transposed(da), right(k_tile));
  const Sums dq = multiply(d_mix, k_end_factor) * within + dq_across * kDrop;
  const Sums dk = multiply(da, k_end_factor) * within - dk_across * kDrop;
  const Sums dk_late = dw * within + dk_end * kDrop;  // all that reaches k through exp(-G)

  const Sums dg = (unpack(left(q_tile)) * dq + unpack(left(k_tile)) * dk - k_end * dk_late) * kLift;
  const Sums d_logits =
      (running_sums<true>(dg) + column_totals(through_keep)) * Kda::kDecayFloor * rate * (1.0F - rate);
  const Sums decayed = power_of_two(log_decayed);
  __syncwarp();
  store_tile(q_tile, pack(dq * (decayed * (kLift * rsqrtf(D)))));
  store_tile(k_tile, pack(dk * (decayed * kLift) + dk_late * (keep * reciprocal(decayed) * kLift)));
  store_tile(k_end_tile, left_t(s.scan.dx_t[warp]));
  store_tile(decay_tile, pack(d_logits));
  const Sums d_bias = column_totals(d_logits);
  if (lane_index() < 4) {
    float* partial = v.partials.decay_bias[place.index / v.shape.heads] + channel;
#pragma unroll
    for (const int i : {0, 4}) *reinterpret_cast<float2*>(partial + tile_col(i)) = {d_bias[i], d_bias[i + 1]};
  }
  __syncthreads();

  const int t = threadIdx.x / (D / 8);
  const int column = threadIdx.x % (D / 8) * 8;
#pragma unroll
  for (int part = 0; part < 3; ++part)
    store(gradients.d_activated[part][t] + column, load_packed(s.rows[part][t] + column));
  if (place.has(t)) store(v.d_in.decay[place.row + t] + place.head * D + column, load_packed(s.rows[3][t] + column));
}

}  // namespace

void chunk_gradients(CudaContext& context, const KdaBackward& op) {
  for_head_dim(op.forward.shape.head_dim, [&]<int D> {
    const Grid grid{Kda::chunks(op.forward.shape), 2 * D, sizeof(Shared<D>)};
    launch_kernel(context, kda_chunk_gradients<D>, grid, BackwardViews<D>(op));
  });
}

}  // namespace rondo::ops::kda
