// The persistent Hopper kernel for the problems of tiles.cuh.
//
// One warpgroup feeds a pipeline. Two or three others take tiles in turn, so that one multiplies while the others run
// their epilogues, which matters when the inner dimension is as short as d_model. Blocks work in pairs, and each loads
// half of `b` for both.
#pragma once

#include "kernels/cuda/async_copy.cuh"
#include "kernels/gemm/tiles.cuh"

namespace rondo::tiles {

template <int kWarpgroups>
struct FusedShared {
  hopper::Pipeline<7 - kWarpgroups> pipeline;  // all that fits
  WarpResult results[kWarpgroups * kWarpgroup / kWarp];
};

/// The pair of tiles that this pair of blocks takes at a turn. Every other round is dealt backward, which evens out
/// the work where tiles come longest first.
__device__ inline int pair_at(int turn) {
  const int own = blockIdx.x / 2, all = gridDim.x / 2;
  return turn * all + (turn % 2 == 0 ? own : all - 1 - own);
}

/// The copy engine cannot gather rows, so all threads of the feeding warpgroup copy pieces of them. A lane looks up one
/// row well before it is needed, and hands it to the others.
template <class Problem>
class Gatherer {
 public:
  /// `later` is the tile after `work`.
  __device__ void begin(const Problem& p, const Work& work, const Work& later, bool first) {
    now_ = first ? look_up(p, work, 0) : of_next_tile_;
    of_next_tile_ = look_up(p, later, 0);
    if constexpr (Problem::kDownA) next_ = look_up(p, work, 2);
  }

  __device__ void copy(const Problem& p, const Work& work, int step, Box (&to)[2], hopper::Barrier& done) {
    constexpr int kAcross = Problem::kDownA ? 16 : 8;  // lanes to a row
    constexpr int kRows = 8 * kWarp / kAcross;         // that a warp copies
    const int piece = lane_index() % kAcross;
    const int col = corner_of_a<Problem>(work, step, 0).col + piece * 8;
    const Bf16* column = p.a.first.data + col;
    const int stride = static_cast<int>(p.a.first.stride);
#pragma unroll
    for (int i = 0; i < kRows; i += kWarp / kAcross) {
      const int own = i + lane_index() / kAcross;
      const int source = __shfl_sync(kAllLanes, now_, own + (Problem::kDownA ? step % 2 * kRows : 0));
      // The second box follows the first, so its rows can be counted on.
      const int row = warp() * kRows + own + piece / 8 * kBox;
      copy_piece(reinterpret_cast<SharedRows<kSide, kBox, Banks::swizzled>&>(to).piece(row, piece % 8 * 8),
                 column + source * stride, source >= 0 && col < p.a.first.cols);
    }
    done.arrive_after_copies();
    if (Problem::kDownA && step % 2 == 1) {
      now_ = next_;
      next_ = look_up(p, work, step + 3);
    }
  }

 private:
  __device__ static int warp() { return threadIdx.x % kWarpgroup / kWarp; }

  /// If the inner dimension runs down, of two steps at once.
  __device__ static int look_up(const Problem& p, const Work& work, int step) {
    const int row = Problem::kDownA
                        ? corner_of_a<Problem>(work, step + lane_index() / 16, 0).row + warp() * 16 + lane_index() % 16
                        : work.row + static_cast<int>(threadIdx.x % kWarpgroup);
    return row < work.end ? p.gathered[row] : -1;
  }

  int now_ = 0, next_ = 0, of_next_tile_ = 0;
};

template <class Problem, int kStages>
__device__ void feed(const Problem& p, hopper::Pipeline<kStages>& pipeline) {
  const bool leads = threadIdx.x % kWarpgroup == 0;
  const int rank = blockIdx.x % 2;
  const int pairs = p.pairs();
  if (pair_at(0) >= pairs || !(leads || Problem::kGather)) return;
  [[maybe_unused]] Gatherer<Problem> gatherer;
  Work later = p.work(pair_at(0), rank);
  for (int turn = 0, count = 0; pair_at(turn) < pairs; ++turn) {
    const Work work = later;
    later = p.work(min(pair_at(turn + 1), pairs - 1), rank);
    if constexpr (Problem::kGather) gatherer.begin(p, work, later, turn == 0);
    for (int step = 0; step < work.steps; ++step, ++count) {
      auto& stage = pipeline.await_empty(count);
      hopper::Barrier& full = pipeline.full(count);
      if (leads) {
        full.expect(Problem::kGather ? sizeof(stage.b) : sizeof(stage));
        for (int half = 0; half < 2 && !Problem::kGather; ++half)
          copy_box(stage.a[half], p.a.map, corner_of_a<Problem>(work, step, half), full);
        broadcast_box(stage.b[rank], p.b.map, corner_of_b(p, work, step, rank), full);
      }
      if constexpr (Problem::kGather) gatherer.copy(p, work, step, stage.a, full);
    }
  }
}

/// Multiplies this block's tile number `turn`, whose stages are numbered `first` up to `end`.
template <class Problem, int kWarpgroups, int kStages>
__device__ void multiply_tile(hopper::Pipeline<kStages>& pipeline, int first, int end, int turn, bool more,
                              WarpSums& sums) {
  using namespace hopper;
  const auto release = [&](int count) {
    if (lane_index() < 2) pipeline.empty(count).arrive_at(lane_index());
  };
  // A barrier only knows the parity of its phase, so a warpgroup may not look at the pipeline before its turn.
  if (turn > 0) asm volatile("bar.sync %0, %1;" ::"r"(1 + turn % kWarpgroups), "n"(2 * kWarpgroup) : "memory");
  for (int count = first; count < end; ++count) {
    const auto& stage = pipeline.await_full(count);
    open_products();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      start_product<Bf16>(sums[half], BoxFactor<Problem::kDownA>(stage.a[half]), BoxFactor<Problem::kDownB>(stage.b[0]),
                          count > first);
    }
    commit_products();
    await_products<1>();
    if (count > first) release(count - 1);
  }
  if (more) asm volatile("bar.arrive %0, %1;" ::"r"(1 + (turn + 1) % kWarpgroups), "n"(2 * kWarpgroup) : "memory");
  await_products<0>();
  release(end - 1);
  pin(sums[0]);
  pin(sums[1]);
}

template <class Problem, class Epilogue>
__device__ void take_turns(const Problem& p, const Epilogue& epilogue, int group) {
  constexpr int kWarpgroups = Epilogue::kWarpgroups;
  auto& shared = shared_memory<FusedShared<kWarpgroups>>();
  const int pairs = p.pairs();
  for (int turn = 0, count = 0; pair_at(turn) < pairs; ++turn) {
    const Work work = p.work(pair_at(turn), blockIdx.x % 2);
    count += work.steps;
    if (turn % kWarpgroups != group) continue;
    WarpSums sums = {};
    multiply_tile<Problem, kWarpgroups>(shared.pipeline, count - work.steps, count, turn, pair_at(turn + 1) < pairs,
                                        sums);
    epilogue.finish(work, sums, shared.results[threadIdx.x / kWarp]);
  }
}

template <class Problem, class Epilogue>
__global__ void
#if RONDO_HOPPER
__cluster_dims__(2) __launch_bounds__((Epilogue::kWarpgroups + 1) * kWarpgroup, 1)
#endif
    fused_gemm(const __grid_constant__ Problem p, const __grid_constant__ Epilogue epilogue) {
  if constexpr (hopper::kCompiled) {
    constexpr int kWarpgroups = Epilogue::kWarpgroups;
    auto& pipeline = shared_memory<FusedShared<kWarpgroups>>().pipeline;
    // A stage is released by one warpgroup's warps in each block of the pair.
    pipeline.init(2 * kWarpgroup / kWarp, Problem::kGather ? 1 + kWarpgroup : 1);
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
      take_turns(p, epilogue, group);
      hopper::sync_cluster();
    }
  } else {
    __trap();
  }
}

/// The problem has at most `most_pairs`.
template <class Problem, class Epilogue>
void launch_fused(CudaContext& context, const Problem& problem, int most_pairs, const Epilogue& epilogue) {
  const Grid grid{2 * std::min(most_pairs, context.multiprocessors() / 2), (Epilogue::kWarpgroups + 1) * kWarpgroup,
                  sizeof(FusedShared<Epilogue::kWarpgroups>)};
  launch_kernel(context, fused_gemm<Problem, Epilogue>, grid, problem, epilogue);
}

}  // namespace rondo::tiles
