// The persistent Hopper kernel for the problems of tiles.cuh.
//
// One warpgroup feeds a pipeline. Two or three others take tiles in turn, so that one multiplies while the others run
// their epilogues; or, in a wide problem, two take neighbouring tiles from the same stages, which halves the loads of
// `a`. Blocks work in pairs, and each loads half of `b` for both.
#pragma once

#include "kernels/cuda/async_copy.cuh"
#include "kernels/gemm/tiles.cuh"

namespace rondo::tiles {

template <class Problem, class Epilogue>
struct FusedShared {
  static constexpr int kWarpgroups = Problem::kAbreast > 1 ? Problem::kAbreast : Epilogue::kWarpgroups;
  static constexpr int kStages = Problem::kAbreast > 1 ? 4 : 8 - kWarpgroups;  // all that fit

  hopper::Pipeline<kStages, Problem::kAbreast> pipeline;
  WarpResult results[kWarpgroups * kWarpgroup / kWarp];
};

/// The pair of tiles that this pair of blocks takes at a turn. Every other round is dealt backward, which evens out
/// the work where tiles come longest first.
__device__ inline int pair_at(int turn) {
  const int own = blockIdx.x / 2, all = gridDim.x / 2;
  return turn * all + (turn % 2 == 0 ? own : all - 1 - own);
}

/// The copy engine cannot gather, so a team of threads copies a stage of `a`: each a piece of eight rows. Looking them
/// up takes as long as a stage, so where they change with every stage, two teams take turns.
template <class Problem>
class GatheredRows {
 public:
  static constexpr int kTeams = Problem::kDownA ? 2 : 1;
  static constexpr int kThreads = kWarpgroup / kTeams;

  GatheredRows() = default;
  __device__ GatheredRows(const Problem& p, const Work& work, int step) {
    const auto* rows =
        reinterpret_cast<const uint4*>(p.gathered + corner_of_a<Problem>(work, step, 0).row + first_row());
    rows_[0] = rows[0];
    rows_[1] = rows[1];
  }

  __device__ void copy(const Problem& p, const Work& work, int step, Box (&to)[2]) const {
    const int col = corner_of_a<Problem>(work, step, 0).col + piece();
    const auto* column = reinterpret_cast<const std::byte*>(p.a.first.data + col);
    const auto pitch = static_cast<unsigned>(p.a.first.stride * sizeof(Bf16));
    const bool counts = corner_of_a<Problem>(work, step, 0).row + first_row() < work.end;
    auto& both = reinterpret_cast<SharedRows<kSide, kBox, Banks::swizzled>&>(to);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const std::byte* from = column + std::uint64_t{reinterpret_cast<const unsigned*>(rows_)[i]} * pitch;
#pragma unroll
      for (int box = 0; box < kTeams; ++box)
        copy_piece(both.piece(box * kBox + first_row() + i, piece()), from + box * kBox * sizeof(Bf16),
                   counts && col + box * kBox < p.a.first.cols);
    }
  }

 private:
  __device__ static int piece() { return threadIdx.x % 8 * 8; }
  __device__ static int first_row() { return threadIdx.x % kThreads / 8 * 8; }

  uint4 rows_[2] = {};
};

template <class Problem, class Stage>
__device__ void start_boxes(const Problem& p, const Work& work, int step, Stage& stage, hopper::Barrier& full) {
  const int rank = blockIdx.x % 2;
  full.expect(Problem::kGather ? sizeof(stage.b) : sizeof(stage));
  for (int half = 0; half < 2 && !Problem::kGather; ++half)
    copy_box(stage.a[half], p.a.map, corner_of_a<Problem>(work, step, half), full);
  for (int tile = 0; tile < Problem::kAbreast; ++tile)
    broadcast_box(stage.b[2 * tile + rank], p.b.map, corner_of_b(p, abreast(p, work, tile), step, rank), full);
}

template <class Problem, class Pipeline>
__device__ void feed(const Problem& p, Pipeline& pipeline) {
  using Rows = GatheredRows<Problem>;
  constexpr int kTeams = Problem::kGather ? Rows::kTeams : 1;
  static_assert(Pipeline::kStages % kTeams == 0);  // a barrier only knows the parity of its phase
  if (!Problem::kGather && threadIdx.x % kWarpgroup > 0) return;
  const int pairs = p.pairs();
  int count = kTeams == 1 ? 0 : __shfl_sync(kAllLanes, threadIdx.x % kWarpgroup / Rows::kThreads, 0);
  for (int turn = 0, step = count; pair_at(turn) < pairs; ++turn) {
    const Work work = p.work(pair_at(turn), blockIdx.x % 2);
    [[maybe_unused]] Rows rows;
    if constexpr (Problem::kGather && kTeams == 1) rows = Rows(p, work, 0);
#pragma unroll 1
    for (; step < work.steps; step += kTeams, count += kTeams) {
      if constexpr (kTeams > 1) rows = Rows(p, work, step);
      auto& stage = pipeline.await_empty(count);
      if (threadIdx.x % Rows::kThreads == 0) start_boxes(p, work, step, stage, pipeline.full(count));
      if constexpr (Problem::kGather) {
        rows.copy(p, work, step, stage.a);
        pipeline.full(count).arrive_after_copies();
      }
    }
    step = kTeams == 1 ? 0 : step - work.steps;
  }
}

/// Multiplies stages `first` up to `end` by their `tile`th part of `b`, and calls `issued` before the last has
/// finished.
template <class Problem, class Pipeline, class Issued>
__device__ void multiply_tile(const Problem& p, Pipeline& pipeline, int first, int end, int tile, WarpSums& sums,
                              Issued issued) {
  using namespace hopper;
  const auto release = [&](int count) {
    if (lane_index() < 2) pipeline.empty(count).arrive_at(lane_index());
  };
  for (int count = first; count < end; ++count) {
    auto& stage = pipeline.await_full(count);
    const auto [a, b] = factors_of(p, stage.a, &stage.b[2 * tile]);
    open_products();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      start_product<Bf16>(sums[half], BoxFactor<Problem::kDownA>(a[half]), BoxFactor<Problem::kDownB>(*b),
                          count > first);
    }
    commit_products();
    // Abreast, the other warpgroup keeps the tensor cores busy, so a stage can go back as soon as it is used.
    constexpr int kLag = Problem::kAbreast > 1 ? 0 : 1;
    await_products<kLag>();
    if (count - kLag >= first) release(count - kLag);
  }
  if constexpr (Problem::kAbreast == 1) {
    issued();
    await_products<0>();
    release(end - 1);
  }
  pin(sums[0]);
  pin(sums[1]);
}

template <class Shared, class Problem, class Epilogue>
__device__ void consume(const Problem& p, const Epilogue& epilogue, int group) {
  constexpr int kTurns = Shared::kWarpgroups / Problem::kAbreast;
  auto& shared = shared_memory<Shared>();
  const int pairs = p.pairs();
  const int tile = group % Problem::kAbreast;
  for (int turn = 0, count = 0; pair_at(turn) < pairs; ++turn) {
    const Work work = abreast(p, p.work(pair_at(turn), blockIdx.x % 2), tile);
    count += work.steps;
    if (turn % kTurns != group % kTurns) continue;
    // A barrier only knows the parity of its phase, so a warpgroup may not look at the pipeline before its turn.
    if (kTurns > 1 && turn > 0) asm volatile("bar.sync %0, %1;" ::"r"(1 + group), "n"(2 * kWarpgroup) : "memory");

    WarpSums sums = {};
    multiply_tile(p, shared.pipeline, count - work.steps, count, tile, sums, [&] {
      if (pair_at(turn + 1) < pairs)
        asm volatile("bar.arrive %0, %1;" ::"r"(1 + (turn + 1) % kTurns), "n"(2 * kWarpgroup) : "memory");
    });
    epilogue.finish(work, sums, shared.results[threadIdx.x / kWarp]);
  }
}

template <class Problem, class Epilogue, class Shared = FusedShared<Problem, Epilogue>>
__global__ void
#if RONDO_HOPPER
__cluster_dims__(2) __launch_bounds__((Shared::kWarpgroups + 1) * kWarpgroup, 1)
#endif
    fused_gemm(const __grid_constant__ Problem p, const __grid_constant__ Epilogue epilogue) {
  if constexpr (hopper::kCompiled) {
    constexpr int kWarpgroups = Shared::kWarpgroups;
    auto& pipeline = shared_memory<Shared>().pipeline;
    // A stage is released by each warp that used it, in both blocks of the pair.
    pipeline.init(2 * Problem::kAbreast * kWarpgroup / kWarp,
                  Problem::kGather ? 1 + GatheredRows<Problem>::kThreads : 1);
    if (threadIdx.x < 2) hopper::prefetch_map(threadIdx.x == 0 ? p.a.map : p.b.map);
    hopper::sync_cluster();
    await_inputs();
    const int group = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroup, 0);
    if (group == kWarpgroups) {
      // The others need its registers.
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kWarpgroups == 2 ? 56 : 32));
      feed(p, pipeline);
      hopper::sync_cluster();  // the other block still arrives at this one's barriers
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kWarpgroups == 2 ? 224 : 160));
      consume<Shared>(p, epilogue, group);
      hopper::sync_cluster();
    }
  } else {
    __trap();
  }
}

/// The problem has at most `most_pairs`.
template <class Problem, class Epilogue>
void launch_fused(CudaContext& context, const Problem& problem, int most_pairs, const Epilogue& epilogue) {
  using Shared = FusedShared<Problem, Epilogue>;
  const Grid grid{2 * std::min(most_pairs, context.multiprocessors() / 2), (Shared::kWarpgroups + 1) * kWarpgroup,
                  sizeof(Shared)};
  launch_kernel(context, fused_gemm<Problem, Epilogue>, grid, problem, epilogue);
}

}  // namespace rondo::tiles
