// The serial part of KDA, forward and backward: one block walks all chunks of one head.
//
// The value channels never mix, so each of the first D / 16 warps keeps 16 of them, as rows of the transposed state, in
// registers, and does nothing but the recurrence. As many helper warps load chunks ahead of it and apply the output
// norm and gate beside it, a thread to eight channels of a token. The two meet at one barrier per chunk.
#include "kernels/kda/chunks.cuh"

namespace rondo::ops {
namespace kda {
namespace {

template <int D>
constexpr int kRoleThreads = 2 * D;

template <int D>
constexpr int kStages = D == 128 ? 3 : 5;

/// A chunk in shared memory, with kExtra more matrices.
template <int D, int kExtra>
struct Stage {
  SharedRows<kChunk, D> q, k, k_end, extra[kExtra];
  ChunkFactors<D> factors;

  __device__ void fetch_operands(const Chunk<D>& chunk, int helper) {
    copy_rows<kRoleThreads<D>>(q, chunk.q[0], D, helper);
    copy_rows<kRoleThreads<D>>(k, chunk.k[0], D, helper);
    copy_rows<kRoleThreads<D>>(k_end, chunk.k_end[0], D, helper);
    copy_whole<kRoleThreads<D>>(factors, chunk.factors, helper);
  }

  /// Each helper copies the piece that it will read itself, and so needs no barrier for it.
  __device__ void fetch_head(int which, View<const Bf16> matrix, const Place& place, int helper) {
    copy_rows<kRoleThreads<D>>(extra[which], matrix[place.row] + place.head * D, matrix.stride, helper,
                               place.remaining);
  }
};

template <int D>
struct Helper {
  int thread = threadIdx.x - kRoleThreads<D>;
  int token = thread / (D / 8);
  int column = thread % (D / 8) * 8;
};

template <int D>
__device__ Place place_of(const ForwardViews<D>& v, int chunk) {
  return {v, static_cast<int>(blockIdx.y), chunk, static_cast<int>(blockIdx.x)};
}

/// Both roles come here from their own loops, which __syncthreads does not allow.
__device__ void meet() { asm volatile("barrier.sync 0;" ::: "memory"); }

template <int D>
struct ForwardShared {
  enum : std::uint8_t { kValues, kGate, kExtras };
  Stage<D, kExtras> stages[kStages<D>];
  alignas(16) float recalled[2][kChunk][D + 4];
};

template <int D>
__device__ void recur_forward(const ForwardViews<D>& v, ForwardShared<D>& shared, bool training) {
  constexpr int kTiles = Chunk<D>::kTiles;
  const int warp = threadIdx.x / kWarp;
  Sums state_t[kTiles] = {};
  for (int c = 0; c < v.chunks_per_row; ++c) {
    Chunk<D>& chunk = v.chunks[place_of(v, c).index];
    auto& in = shared.stages[c % kStages<D>];
    meet();
    Tile rounded[kTiles];
    Sums seen_t{};
#pragma unroll
    for (int j = 0; j < kTiles; ++j) {
      rounded[j] = pack(state_t[j]);
      multiply_add(seen_t, rounded[j], right_t(in.k.tile(j)));
    }
    const Sums values_t = unpack(left_t(in.extra[shared.kValues].tile(warp)));
    Sums recalled_t{};
#pragma unroll
    for (int j = 0; j < kTiles; ++j) multiply_add(recalled_t, rounded[j], right_t(in.q.tile(j)));
    const Tile u_t = pack(multiply(pack(values_t - seen_t), right_t(in.factors.solve)));
    multiply_add(recalled_t, u_t, right_t(in.factors.mix));
#pragma unroll
    for (int j = 0; j < kTiles; ++j) {
      state_t[j] *= repeat_row(in.factors.keep + j * kTile);
      multiply_add(state_t[j], u_t, right(in.k_end.tile(j)));
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) shared.recalled[c % 2][tile_col(i)][warp * kTile + tile_row(i)] = recalled_t[i];
    if (!training) continue;
    store_tile(chunk.u_t[warp], u_t);
#pragma unroll
    for (int j = 0; j < kTiles; ++j) store_tile(chunk.state_t[warp][j], rounded[j]);
  }
  meet();
}

template <int D>
__device__ void help_forward(const ForwardViews<D>& v, ForwardShared<D>& shared, View<Bf16> out, bool training) {
  const Helper<D> me;
  const auto fetch = [&](int c) {
    if (c < v.chunks_per_row) {
      const Place place = place_of(v, c);
      auto& stage = shared.stages[c % kStages<D>];
      stage.fetch_operands(v.chunks[place.index], me.thread);
      copy_rows<kRoleThreads<D>>(stage.extra[shared.kValues], v.chunks[place.index].v[0], D, me.thread);
      stage.fetch_head(shared.kGate, v.in.gate, place, me.thread);
    }
    commit_copies();
  };
  for (int c = 0; c < kStages<D>; ++c) fetch(c);
  const Floats8 gain = load(v.weights.norm[0] + me.column);
  await_copies<kStages<D> - 1>();
  meet();
  for (int c = 0; c < v.chunks_per_row; ++c) {
    const Floats8 open = sigmoid(load(shared.stages[c % kStages<D>].extra[shared.kGate][me.token] + me.column)) * gain;
    await_copies<kStages<D> - 2>();
    meet();  // the recurrence has finished chunk c, and may start the next
    fetch(c + kStages<D>);
    const Place place = place_of(v, c);
    const Floats8 recalled = load(&shared.recalled[c % 2][me.token][me.column]);
    const float r = inverse_rms(sum_lanes<D / 8>(dot(recalled, recalled)), D);
    if (training) store(v.chunks[place.index].recalled[me.token] + me.column, recalled);
    if (place.has(me.token)) store(out[place.row + me.token] + place.head * D + me.column, recalled * r * open);
  }
}

template <int D>
__global__ void __launch_bounds__(2 * kRoleThreads<D>) kda_scan(ForwardViews<D> v, View<Bf16> out, bool training) {
  await_inputs();
  auto& shared = shared_memory<ForwardShared<D>>();
  if (threadIdx.x < kRoleThreads<D>) {
    recur_forward(v, shared, training);
  } else {
    help_forward(v, shared, out, training);
  }
}

template <int D>
struct BackwardShared {
  enum : std::uint8_t { kDOut, kGate, kRecalled, kExtras };  // the helpers turn kDOut into the gradient of kRecalled
  Stage<D, kExtras> stages[kStages<D>];
};

//     dU = mix^T dO + Kend dS'        dX = solve^T dU        dS = diag(keep) dS' + Q^T dO - K^T dX
template <int D>
__device__ void recur_backward(const BackwardViews<D>& v, BackwardShared<D>& shared) {
  constexpr int kTiles = Chunk<D>::kTiles;
  const int warp = threadIdx.x / kWarp;
  Sums d_state_t[kTiles] = {};
  for (int step = 0; step < v.chunks_per_row; ++step) {
    auto& out = v.gradients[place_of(v, v.chunks_per_row - 1 - step).index].scan;
    auto& in = shared.stages[step % kStages<D>];
    meet();
    const Tile d_recalled_t = left_t(in.extra[shared.kDOut].tile(warp));
    Sums du_t = multiply(d_recalled_t, right(in.factors.mix));
    Tile rounded[kTiles];
#pragma unroll
    for (int j = 0; j < kTiles; ++j) {
      rounded[j] = pack(d_state_t[j]);
      multiply_add(du_t, rounded[j], right_t(in.k_end.tile(j)));
    }
#pragma unroll
    for (int j = 0; j < kTiles; ++j) {
      d_state_t[j] *= repeat_row(in.factors.keep + j * kTile);
      multiply_add(d_state_t[j], d_recalled_t, right(in.q.tile(j)));
    }
    const Sums dx_t = multiply(pack(du_t), right(in.factors.solve));
    const Tile negated = pack(dx_t * -1.0F);
#pragma unroll
    for (int j = 0; j < kTiles; ++j) multiply_add(d_state_t[j], negated, right(in.k.tile(j)));
#pragma unroll
    for (int j = 0; j < kTiles; ++j) store_tile(out.d_state_t[warp][j], rounded[j]);
    store_tile(out.d_recalled_t[warp], d_recalled_t);
    store_tile(out.dx_t[warp], pack(dx_t));
  }
}

template <int D>
__device__ void help_backward(const BackwardViews<D>& v, BackwardShared<D>& shared) {
  const Helper<D> me;
  const auto fetch = [&](int step) {
    if (step < v.chunks_per_row) {
      const Place place = place_of(v, v.chunks_per_row - 1 - step);
      auto& stage = shared.stages[step % kStages<D>];
      stage.fetch_operands(v.chunks[place.index], me.thread);
      copy_rows<kRoleThreads<D>>(stage.extra[shared.kRecalled], v.chunks[place.index].recalled[0], D, me.thread);
      stage.fetch_head(shared.kDOut, v.d_out, place, me.thread);
      stage.fetch_head(shared.kGate, v.in.gate, place, me.thread);
    }
    commit_copies();
  };
  for (int step = 0; step < kStages<D> - 1; ++step) fetch(step);
  const Floats8 gain = load(v.weights.norm[0] + me.column);
  Floats8 d_gain{};
  for (int step = 0; step < v.chunks_per_row; ++step) {
    const Place place = place_of(v, v.chunks_per_row - 1 - step);
    const auto piece = [&](int which) { return shared.stages[step % kStages<D>].extra[which][me.token] + me.column; };
    await_copies<kStages<D> - 2>();
    const Floats8 recalled = load(piece(shared.kRecalled));
    const Floats8 open = sigmoid(load(piece(shared.kGate)));
    const Floats8 d_normed = load(piece(shared.kDOut)) * open;
    Floats8 own_d_gain{};
    store(piece(shared.kDOut), rms_norm_backward(recalled, gain, d_normed, own_d_gain, D, SumLanes<D / 8>{}));
    d_gain += own_d_gain;
    if (place.has(me.token)) {
      store(v.d_in.gate[place.row + me.token] + place.head * D + me.column, own_d_gain * gain * (1.0F - open));
    }
    meet();  // the recurrence has finished the step before, and may start this one
    fetch(step + kStages<D> - 1);
  }
  d_gain = generate<8>([&](int i) { return sum_lanes<kWarp, D / 8>(d_gain[i]); });
  const int partial = (blockIdx.y * gridDim.x + blockIdx.x) * Chunk<D>::kTiles + me.thread / kWarp;
  if (lane_index() < D / 8) store(v.partials.norm[partial] + me.column, d_gain);
}

template <int D>
__global__ void __launch_bounds__(2 * kRoleThreads<D>) kda_scan_backward(BackwardViews<D> v) {
  await_inputs();
  auto& shared = shared_memory<BackwardShared<D>>();
  if (threadIdx.x < kRoleThreads<D>) {
    recur_backward(v, shared);
  } else {
    help_backward(v, shared);
  }
}

}  // namespace
}  // namespace kda

void Kda::launch(CudaContext& context) const {
  kda::prepare(context, *this);
  for_head_dim(shape.head_dim, [&]<int D> {
    const Grid grid{Extent(shape.heads, shape.batch), 2 * kda::kRoleThreads<D>, sizeof(kda::ForwardShared<D>)};
    launch_kernel(context, kda::kda_scan<D>, grid, kda::ForwardViews<D>(*this), out, training);
  });
}

void KdaBackward::launch(CudaContext& context) const {
  const HeadShape& shape = forward.shape;
  for_head_dim(shape.head_dim, [&]<int D> {
    const Grid grid{Extent(shape.heads, shape.batch), 2 * kda::kRoleThreads<D>, sizeof(kda::BackwardShared<D>)};
    launch_kernel(context, kda::kda_scan_backward<D>, grid, kda::BackwardViews<D>(*this));
  });
  kda::chunk_gradients(context, *this);
  kda::conv_backward(context, *this);
}

}  // namespace rondo::ops
