// Routing is two kernels with a block per stretch of tokens. The first picks and counts. The second turns all counts
// into its own stretch's first slots, so no block waits for another and the order never depends on timing.
#include <bit>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/routing/parts.hpp"

namespace rondo::ops {
namespace {

constexpr int kWarps = 32;
constexpr int kThreads = kWarps * kWarp;

struct RouteViews {
  explicit RouteViews(const Routes& r)
      : picks(r.picks),
        slot_of(r.slot_of),
        token_of(r.token_of),
        groups(r.groups),
        bands(r.bands),
        weight_of(r.weight_of) {}

  View<int> picks, slot_of, token_of, groups, bands;
  View<float> weight_of;
};

/// A token's row, in a warp: a lane has experts lane, lane + 32, and so on.
template <int N>
struct Logits {
  __device__ Logits(View<const float> logits, int token)
      : z(generate<N>([&](int i) {
          return expert(i) < logits.cols && token < logits.rows ? logits[token][expert(i)] : -INFINITY;
        })) {}

  __device__ static int expert(int i) { return i * kWarp + threadIdx.x; }

  /// Each probability over the greatest.
  [[nodiscard]] __device__ Floats<N> odds() const {
    float top = z[0];
#pragma unroll
    for (int i = 1; i < N; ++i) top = fmaxf(top, z[i]);
    return power_of_two((z - max_lanes<kWarp>(top)) * kLog2E);
  }

  Floats<N> z;
};

template <int N>
__device__ float total(const Floats<N>& x) {
  return sum_lanes<kWarp>(dot(x, Floats<N>{} + 1.0F));
}

/// For each of the lane's experts, its place among the `active` likeliest, or -1.
template <int N>
__device__ void rank(const Logits<N>& row, int experts, int active, int (&places)[N]) {
  unsigned keys[N];  // in the order of the logits; 0 for an expert that is absent or taken
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const unsigned bits = __float_as_uint(fmaxf(row.z[i], -INFINITY) + 0.0F);
    keys[i] = row.expert(i) < experts ? bits ^ (static_cast<int>(bits) >> 31 | 0x80000000U) : 0;
    places[i] = -1;
  }
  for (int place = 0; place < active; ++place) {
    unsigned best = keys[0];
#pragma unroll
    for (int i = 1; i < N; ++i) best = max(best, keys[i]);
    best = __reduce_max_sync(kAllLanes, best);
    int winner = experts;
#pragma unroll
    for (int i = N - 1; i >= 0; --i) winner = keys[i] == best ? row.expert(i) : winner;
    winner = __reduce_min_sync(kAllLanes, winner);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (row.expert(i) != winner) continue;
      keys[i] = 0;
      places[i] = place;
    }
  }
}

template <int N>
__global__ void __launch_bounds__(kThreads)
    route_pick(View<const float> logits, int stretch, View<int> picks, View<float> weights, View<float> tallies) {
  await_inputs();
  Floats<N> sums[2] = {};  // of picks and of probabilities
  const int first = blockIdx.x * stretch + threadIdx.y;
  Logits<N> next(logits, first);
  for (int token = first; token < min(first + stretch, logits.rows); token += kWarps) {
    const Logits<N> row = next;
    next = Logits<N>(logits, token + kWarps);
    int places[N];
    rank(row, logits.cols, picks.cols, places);
    const Floats<N> odds = row.odds(), picked = generate<N>([&](int i) { return places[i] >= 0 ? 1.0F : 0.0F; });
    const Floats<N> weight = odds * reciprocal(total(odds * picked));
    sums[0] += picked;
    sums[1] += odds * reciprocal(total(odds));
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (places[i] < 0) continue;
      picks[token][places[i]] = row.expert(i);
      weights[token][places[i]] = weight[i];
    }
  }
  __shared__ float cells[2][kWarps][kWarp + 1];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    for (int which = 0; which < 2; ++which) cells[which][threadIdx.y][threadIdx.x] = sums[which][i];
    __syncthreads();
    const int expert = i * kWarp + threadIdx.y;
    for (int which = 0; which < 2; ++which) {
      const float sum = sum_lanes<kWarp>(cells[which][threadIdx.x][threadIdx.y]);
      if (threadIdx.x == 0 && expert < logits.cols) tallies[which * logits.cols + expert][blockIdx.x] = sum;
    }
    __syncthreads();
  }
}

struct Placing {
  static constexpr int kAtOnce = 128;  // tokens
  using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  using Sort = cub::BlockRadixSort<unsigned, kThreads, 1, int>;

  int counts[Routes::kMostExperts], firsts[Routes::kMostExperts];
  int next[Routes::kMostExperts];
  union {
    Scan::TempStorage scan;
    Sort::TempStorage sort;
    unsigned pickers[Routes::kMostExperts][kAtOnce / kWarp];  // a bit per token
  };

  [[nodiscard]] __device__ int pickers_before(int expert, int token) const {
    int count = 0;
#pragma unroll
    for (int word = 0; word < kAtOnce / kWarp; ++word)
      count += __popc(pickers[expert][word] & __funnelshift_lc(~0U, 0, max(token - word * kWarp, 0)));
    return count;
  }
};

/// Leaves each expert's count, first slot, and first slot for this block.
__device__ void lay_out(Placing& s, View<const float> tallies) {
  const int experts = tallies.rows / 2;
  for (int expert = threadIdx.x / kWarp; expert < experts; expert += kWarps) {
    int all = 0, earlier = 0;
#pragma unroll 4
    for (int block = threadIdx.x % kWarp; block < tallies.cols; block += kWarp) {
      const int count = static_cast<int>(tallies[expert][block]);
      all += count;
      earlier += block < blockIdx.x ? count : 0;
    }
    all = __reduce_add_sync(kAllLanes, all);
    earlier = __reduce_add_sync(kAllLanes, earlier);
    if (threadIdx.x % kWarp != 0) continue;
    s.counts[expert] = all;
    s.next[expert] = earlier;
  }
  __syncthreads();
  const int expert = threadIdx.x;
  int first = expert < experts ? round_up(s.counts[expert], Routes::kBand) : 0;
  Placing::Scan(s.scan).ExclusiveSum(first, first);
  if (expert < experts) {
    s.firsts[expert] = first;
    s.next[expert] += first;
  }
  __syncthreads();
}

/// Writes the empty slots and the bands of this block's share of the experts.
__device__ void fill_bands(const Placing& s, const RouteViews& r, int blocks) {
  for (int expert = blockIdx.x; expert < r.groups.cols; expert += blocks) {
    const int first = s.firsts[expert], count = s.counts[expert];
    if (const int i = count + threadIdx.x; i < round_up(count, Routes::kBand)) {
      r.token_of[0][first + i] = (first + i) % r.picks.rows;
      r.weight_of[0][first + i] = 0;
    }
    for (int band = threadIdx.x; band * Routes::kBand < count; band += kThreads) {
      r.bands[Routes::kExpert][first / Routes::kBand + band] = expert;
      r.bands[Routes::kEnd][first / Routes::kBand + band] = first + round_up(count, Routes::kStep);
    }
  }
}

__device__ void sort_groups(Placing& s, const RouteViews& r, int bits) {
  const int experts = r.groups.cols;
  const int own = threadIdx.x;
  if (own == experts - 1) r.bands[Routes::kFirst][0] = ceil_div(s.firsts[own] + s.counts[own], Routes::kBand);
  unsigned steps[] = {own < experts ? static_cast<unsigned>(ceil_div(s.counts[own], Routes::kStep)) : 0};
  int order[] = {own};
  Placing::Sort(s.sort).SortDescending(steps, order, 0, bits);
  if (own >= experts) return;
  r.groups[Routes::kExpert][own] = order[0];
  r.groups[Routes::kFirst][own] = s.firsts[order[0]];
  r.groups[Routes::kEnd][own] = s.firsts[order[0]] + static_cast<int>(steps[0]) * Routes::kStep;
}

/// One more block than there are stretches.
__global__ void __launch_bounds__(kThreads)
    route_place(View<const float> tallies, View<const float> weights, int stretch, RouteViews r, int bits) {
  __shared__ Placing s;
  await_inputs();
  lay_out(s, tallies);
  if (blockIdx.x == tallies.cols) {
    sort_groups(s, r, bits);
    return;
  }
  fill_bands(s, r, tallies.cols);
  const int active = r.picks.cols;
  const int end = min((blockIdx.x + 1) * stretch, r.picks.rows);
  const int own = threadIdx.x;
  for (int first = blockIdx.x * stretch; first < end; first += Placing::kAtOnce) {
    const int count = min(end - first, Placing::kAtOnce) * active;
    for (int word = 0; word < Placing::kAtOnce / kWarp && own < r.groups.cols; ++word) s.pickers[own][word] = 0;
    __syncthreads();
    for (int i = own; i < count; i += kThreads)
      atomicOr(&s.pickers[r.picks[first][i]][i / active / kWarp], 1U << i / active % kWarp);
    __syncthreads();
    for (int i = own; i < count; i += kThreads) {
      const int expert = r.picks[first][i];
      const int slot = r.slot_of[first][i] = s.next[expert] + s.pickers_before(expert, i / active);
      r.token_of[0][slot] = first + i / active;
      r.weight_of[0][slot] = weights[first][i];
    }
    __syncthreads();
    if (own < r.groups.cols) s.next[own] += s.pickers_before(own, Placing::kAtOnce);
  }
}

constexpr int kBackwardWarps = 8;

/// A warp per token.
template <int N>
__global__ void __launch_bounds__(kBackwardWarps* kWarp)
    route_backward(View<const float> logits, RouteViews r, View<const float> d_log_weights, View<const float> pressure,
                   View<Bf16> d_logits) {
  __shared__ __align__(16) float rows[kBackwardWarps][N * kWarp];
  float* gradient = rows[threadIdx.y];
  const int token = blockIdx.x * kBackwardWarps + threadIdx.y;
  await_inputs();
  if (token >= logits.rows) return;
  const Logits<N> row(logits, token);
  const Floats<N> slopes =
      generate<N>([&](int i) { return row.expert(i) < logits.cols ? pressure[0][row.expert(i)] : 0; });
  // Now a lane has picks lane, lane + 32, and so on.
  Floats<N> d_log{}, weight{};
  int picks[N] = {};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (row.expert(i) >= r.picks.cols) break;
    const int slot = r.slot_of[token][row.expert(i)];
    picks[i] = r.picks[token][row.expert(i)];
    weight[i] = r.weight_of[0][slot];
    for (int part = 0; part < d_log_weights.rows; ++part) d_log[i] += d_log_weights[part][slot];
  }
  const Floats<N> odds = row.odds(), p = odds * reciprocal(total(odds));
  const Floats<N> balancing = p * (slopes - total(p * slopes)) * reciprocal(static_cast<float>(logits.rows));
  d_log -= weight * total(d_log);
#pragma unroll
  for (int i = 0; i < N; ++i) gradient[row.expert(i)] = balancing[i];
  __syncwarp();
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (row.expert(i) < r.picks.cols) gradient[picks[i]] += d_log[i];
  }
  __syncwarp();
  for (int col = threadIdx.x * 8; col < d_logits.padded_cols; col += kWarp * 8)
    store(d_logits[token] + col, load(gradient + col));
}

struct CombinePiece {
  PartViews parts;
  View<const Bf16> base;
  View<Bf16> out;

  __device__ void operator()(int token, int col) const {
    const Packed8 start = load_packed_if(static_cast<bool>(base), base[token] + col);
    store(out[token] + col, parts.sum(token, col) + unpack(start));
  }
};

__global__ void __launch_bounds__(Routes::kMostExperts) balance(BalanceViews v, View<float> loss) {
  using Reduce = cub::BlockReduce<float, Routes::kMostExperts>;
  __shared__ Reduce::TempStorage storage;
  await_inputs();
  const float sum = Reduce(storage).Sum(threadIdx.x < v.pressure.cols ? v.weigh(threadIdx.x) : 0);
  if (threadIdx.x == 0) loss[0][0] = sum;
}

/// Calls `launch.template operator()<experts that a lane holds>()`.
template <class Launch>
void for_experts(int experts, Launch launch) {
  if (experts <= 2 * kWarp) return launch.template operator()<2>();
  if (experts <= 4 * kWarp) return launch.template operator()<4>();
  launch.template operator()<Routes::kMostExperts / kWarp>();
}

}  // namespace

void Route::launch(CudaContext& context) const {
  for_experts(logits.cols, [&]<int N> {
    launch_kernel(context, route_pick<N>, {tallies.cols, {kWarp, kWarps}}, logits, stretch(), routes.picks, weights,
                  tallies);
  });
  if (!places) return;
  const auto bits = static_cast<int>(std::bit_width(static_cast<unsigned>(ceil_div(logits.rows, Routes::kStep))));
  launch_kernel(context, route_place, {tallies.cols + 1, kThreads}, tallies, weights, stretch(), RouteViews(routes),
                bits);
}

void RouteBackward::launch(CudaContext& context) const {
  for_experts(logits.cols, [&]<int N> {
    launch_kernel(context, route_backward<N>, {ceil_div(logits.rows, kBackwardWarps), {kWarp, kBackwardWarps}}, logits,
                  RouteViews(routes), d_log_weights, pressure, d_logits);
  });
}

void Combine::launch(CudaContext& context) const { launch_pieces(context, CombinePiece{parts, base, out}); }

void Balance::launch(CudaContext& context) const {
  launch_kernel(context, balance, {1, Routes::kMostExperts}, BalanceViews(*this), loss);
}

}  // namespace rondo::ops
