// The serial part of KDA, forward and backward: one block walks all chunks of one head.
//
// The value channels never mix, so each of the first D / 16 warps keeps 16 of them, as rows of the transposed state, in
// registers, and does nothing but the recurrence. Helper warps load chunks ahead of it and apply the output norm and
// gate beside it, a thread to eight channels of a token. That takes twice as long as the recurrence, so two teams of
// helpers take alternate chunks. All meet at one barrier per round, of a chunk for each team.
#include "kernels/kda/chunks.cuh"

namespace rondo::ops {
namespace kda {
namespace {

template <int D>
struct Roles {
  static constexpr int kThreads = 2 * D;           // of the recurrence, and of each team
  static constexpr int kTeams = D == 128 ? 1 : 2;  // no shared memory is left for a second
  static constexpr int kAllThreads = (1 + kTeams) * kThreads;
  static constexpr int kStages = 3;  // rounds in shared memory

  __device__ static int rounds(const ForwardViews<D>& v) { return v.groups_per_row * (kGroup<D> / kTeams); }
  __device__ static Place place(const ForwardViews<D>& v, int round, int team) {
    return Place(v, blockIdx.y, blockIdx.x, round * kTeams + team);
  }
};

template <int D>
struct Helper {
  unsigned thread = threadIdx.x % Roles<D>::kThreads;
  int team = threadIdx.x / Roles<D>::kThreads - 1;
  int token = thread / (D / 8);
  int column = thread % (D / 8) * 8;

  template <class T>
  [[nodiscard]] __device__ T* piece(View<T> matrix, const Place& place) const {
    return matrix[place.row + token] + place.head * D + column;
  }
  __device__ Bf16* piece(SharedRows<kChunk, D>& rows) const { return rows.piece(token, column); }

  // Each helper copies the piece that it may read itself, and so needs no barrier for that.

  __device__ void copy(SharedRows<kChunk, D>& to, const Bf16 (&from)[kChunk][D]) const {
    copy_piece(piece(to), from[0] + thread * 8);
  }
  __device__ void copy(SharedRows<kChunk, D>& to, View<const Bf16> from, const Place& place) const {
    copy_piece(piece(to), piece(from, place), place.has(token));
  }
};

/// A chunk in shared memory.
template <int D>
struct Operands {
  SharedRows<kChunk, D> q, k, k_end, gate;
  ChunkFactors<D> factors;

  __device__ void fetch(const ForwardViews<D>& v, const Place& place, const Helper<D>& me) {
    const Chunk<D>& chunk = v.groups[place.group].chunks[place.member];
    me.copy(q, chunk.q);
    me.copy(k, chunk.k);
    me.copy(k_end, chunk.k_end);
    me.copy(gate, v.in.gate, place);
    copy_whole<Roles<D>::kThreads>(factors, chunk.factors, me.thread);
  }
};

template <int N, class Load>
__device__ auto load_each(Load load) {
  std::array<decltype(load(0)), N> all;
#pragma unroll
  for (int j = 0; j < N; ++j) all[j] = load(j);
  return all;
}

/// The roles come here from their own loops, which __syncthreads does not allow.
__device__ void meet() { asm volatile("barrier.sync 0;" ::: "memory"); }

template <int D>
struct ForwardShared {
  struct Stage : Operands<D> {
    SharedRows<kChunk, D> values;
  } stages[Roles<D>::kStages][Roles<D>::kTeams];
  alignas(16) float recalled[2][Roles<D>::kTeams][kChunk][D + 4];
};

template <int D>
__device__ void recur_forward(const ForwardViews<D>& v, ForwardShared<D>& shared, bool training) {
  using R = Roles<D>;
  constexpr int kTiles = D / kTile;
  const int warp = threadIdx.x / kWarp;
  Sums state_t[kTiles] = {};
  for (unsigned round = 0; round < R::rounds(v); ++round) {
    meet();
#pragma unroll
    for (int team = 0; team < R::kTeams; ++team) {
      auto& in = shared.stages[round % R::kStages][team];
      // All operands first: one warp has nothing else with which to hide a load.
      const auto k_t = load_each<kTiles>([&](int j) { return right_t(in.k.tile(j)); });
      const Sums values_t = unpack(left_t(in.values.tile(warp)));
      const RightTile solve_t = right_t(in.factors.solve), mix_t = right_t(in.factors.mix);
      const auto q_t = load_each<kTiles>([&](int j) { return right_t(in.q.tile(j)); });
      const auto k_end = load_each<kTiles>([&](int j) { return right(in.k_end.tile(j)); });

      const auto rounded = load_each<kTiles>([&](int j) { return pack(state_t[j]); });
      Sums minus_x_t = values_t * -1.0F;
      Sums recalled_t{};
#pragma unroll
      for (int j = 0; j < kTiles; ++j) {
        multiply_add(minus_x_t, rounded[j], k_t[j]);
        multiply_add(recalled_t, rounded[j], q_t[j]);
        state_t[j] *= repeat_row(in.factors.keep + j * kTile);
      }
      const Tile u_t = pack(multiply(negated(pack(minus_x_t)), solve_t));
#pragma unroll
      for (int j = 0; j < kTiles; ++j) multiply_add(state_t[j], u_t, k_end[j]);
      multiply_add(recalled_t, u_t, mix_t);
#pragma unroll
      for (int i = 0; i < 8; ++i)
        shared.recalled[round % 2][team][tile_col(i)][warp * kTile + tile_row(i)] = recalled_t[i];
      if (!training) continue;
      const Place place = R::place(v, round, team);
      Group<D>& group = v.groups[place.group];
      store_tile(group.chunks[place.member].u_t[warp], u_t);
      if (place.member != 0) continue;
#pragma unroll
      for (int j = 0; j < kTiles; ++j) store_tile(group.state_t[warp][j], rounded[j]);
    }
  }
  meet();
}

template <int D>
__device__ void help_forward(const ForwardViews<D>& v, ForwardShared<D>& shared, View<Bf16> out, bool training) {
  using R = Roles<D>;
  const Helper<D> me;
  const auto fetch = [&](unsigned round) {
    if (round < R::rounds(v)) {
      const Place place = R::place(v, round, me.team);
      auto& stage = shared.stages[round % R::kStages][me.team];
      stage.fetch(v, place, me);
      me.copy(stage.values, v.groups[place.group].chunks[place.member].v);
    }
    commit_copies();
  };
#pragma unroll 1
  for (int round = 0; round < R::kStages; ++round) fetch(round);
  const Floats8 gain = load(v.weights.norm[0] + me.column);
  await_copies<R::kStages - 1>();
  meet();
  for (unsigned round = 0; round < R::rounds(v); ++round) {
    const Floats8 open = sigmoid(load(me.piece(shared.stages[round % R::kStages][me.team].gate))) * gain;
    await_copies<R::kStages - 2>();
    meet();  // the recurrence has finished this round, and may start the next
    const Floats8 recalled = load(&shared.recalled[round % 2][me.team][me.token][me.column]);
    fetch(round + R::kStages);
    const Place place = R::place(v, round, me.team);
    const float r = inverse_rms(sum_lanes<D / 8>(dot(recalled, recalled)), D);
    if (training) store(v.groups[place.group].chunks[place.member].recalled[me.token] + me.column, recalled);
    if (place.has(me.token)) store(me.piece(out, place), recalled * r * open);
  }
}

template <int D>
__global__ void __launch_bounds__(Roles<D>::kAllThreads, 1) kda_scan(ForwardViews<D> v, View<Bf16> out, bool training) {
  await_inputs(/*start_next=*/false);
  auto& shared = shared_memory<ForwardShared<D>>();
  if (threadIdx.x < Roles<D>::kThreads) {
    recur_forward(v, shared, training);
  } else {
    help_forward(v, shared, out, training);
  }
}

template <int D>
struct BackwardShared {
  struct Stage : Operands<D> {
    SharedRows<kChunk, D> recalled, gradient;  // of the output, until the helpers make it that of `recalled`
  } stages[Roles<D>::kStages][Roles<D>::kTeams];
};

//     dU = mix^T dO + Kend dS'        dX = solve^T dU        dS = diag(keep) dS' + Q^T dO - K^T dX
template <int D>
__device__ void recur_backward(const BackwardViews<D>& v, BackwardShared<D>& shared) {
  using R = Roles<D>;
  constexpr int kTiles = D / kTile;
  const int warp = threadIdx.x / kWarp;
  Sums d_state_t[kTiles] = {};
  for (unsigned step = 0; step < R::rounds(v); ++step) {
    meet();
#pragma unroll
    for (int team = R::kTeams - 1; team >= 0; --team) {
      auto& in = shared.stages[step % R::kStages][team];
      const Tile d_recalled_t = left_t(in.gradient.tile(warp));
      const RightTile mix = right(in.factors.mix), solve = right(in.factors.solve);
      const auto k_end_t = load_each<kTiles>([&](int j) { return right_t(in.k_end.tile(j)); });
      const auto q = load_each<kTiles>([&](int j) { return right(in.q.tile(j)); });
      const auto k = load_each<kTiles>([&](int j) { return right(in.k.tile(j)); });

      const auto rounded = load_each<kTiles>([&](int j) { return pack(d_state_t[j]); });
      Sums du_t = multiply(d_recalled_t, mix);
#pragma unroll
      for (int j = 0; j < kTiles; ++j) {
        multiply_add(du_t, rounded[j], k_end_t[j]);
        d_state_t[j] *= repeat_row(in.factors.keep + j * kTile);
        multiply_add(d_state_t[j], d_recalled_t, q[j]);
      }
      const Tile dx_t = pack(multiply(pack(du_t), solve));
#pragma unroll
      for (int j = 0; j < kTiles; ++j) multiply_add(d_state_t[j], negated(dx_t), k[j]);

      const Place place = R::place(v, R::rounds(v) - 1 - step, team);
      GroupGradients<D>& group = v.gradients[place.group];
      store_tile(group.chunks[place.member].d_recalled_t[warp], d_recalled_t);
      store_tile(group.chunks[place.member].dx_t[warp], dx_t);
      if (place.member != kGroup<D> - 1) continue;
#pragma unroll
      for (int j = 0; j < kTiles; ++j) store_tile(group.d_state_t[warp][j], rounded[j]);
    }
  }
}

/// Returns the thread's share of the gradient of the output norm's gain.
template <int D>
__device__ Floats8 help_backward(const BackwardViews<D>& v, BackwardShared<D>& shared) {
  using R = Roles<D>;
  const Helper<D> me;
  const auto place_at = [&](int step) { return R::place(v, R::rounds(v) - 1 - step, me.team); };
  const auto fetch = [&](unsigned step) {
    if (step < R::rounds(v)) {
      const Place place = place_at(step);
      auto& stage = shared.stages[step % R::kStages][me.team];
      me.copy(stage.recalled, v.groups[place.group].chunks[place.member].recalled);
      me.copy(stage.gradient, v.d_out, place);
      stage.fetch(v, place, me);
    }
    commit_copies();
  };
#pragma unroll 1
  for (int step = 0; step < R::kStages - 1; ++step) fetch(step);
  const Floats8 gain = load(v.weights.norm[0] + me.column);
  Floats8 d_gain{};
  for (unsigned step = 0; step < R::rounds(v); ++step) {
    auto& stage = shared.stages[step % R::kStages][me.team];
    await_copies<R::kStages - 2>();
    const Floats8 open = sigmoid(load(me.piece(stage.gate)));
    Floats8 own_d_gain{};
    store(me.piece(stage.gradient),
          rms_norm_backward(load(me.piece(stage.recalled)), gain, load(me.piece(stage.gradient)) * open, own_d_gain, D,
                            SumLanes<D / 8>{}));
    meet();  // the recurrence has finished the step before, and may start this one
    fetch(step + R::kStages - 1);
    d_gain += own_d_gain;
    const Place place = place_at(step);
    if (place.has(me.token)) store(me.piece(v.d_in.gate, place), own_d_gain * gain * (1.0F - open));
  }
  return d_gain;
}

template <int D>
__global__ void __launch_bounds__(Roles<D>::kAllThreads, 1) kda_scan_backward(BackwardViews<D> v) {
  await_inputs(/*start_next=*/false);
  auto& shared = shared_memory<BackwardShared<D>>();
  Floats8 d_gain{};
  if (threadIdx.x < Roles<D>::kThreads) {
    recur_backward(v, shared);
  } else {
    d_gain = help_backward(v, shared);
  }
  __syncthreads();  // the stages are free
  float* partial = v.partials.norm[blockIdx.y * gridDim.x + blockIdx.x];
  sum_columns(shared_memory<float[]>(), d_gain, D / 8, [&](int channel, float sum) { partial[channel] = sum; });
}

}  // namespace
}  // namespace kda

void Kda::launch(CudaContext& context) const {
  kda::prepare(context, *this);
  for_head_dim(shape.head_dim, [&]<int D> {
    const Grid grid{{shape.heads, shape.batch}, kda::Roles<D>::kAllThreads, sizeof(kda::ForwardShared<D>)};
    launch_kernel(context, kda::kda_scan<D>, grid, kda::ForwardViews<D>(*this), out, training);
  });
}

void KdaBackward::launch(CudaContext& context) const {
  const HeadShape& shape = forward.shape;
  for_head_dim(shape.head_dim, [&]<int D> {
    const Grid grid{{shape.heads, shape.batch}, kda::Roles<D>::kAllThreads, sizeof(kda::BackwardShared<D>)};
    launch_kernel(context, kda::kda_scan_backward<D>, grid, kda::BackwardViews<D>(*this));
  });
  kda::chunk_gradients(context, *this);
  kda::conv_backward(context, *this);
}

}  // namespace rondo::ops
