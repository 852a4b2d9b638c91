// A persistent Hopper GEMM that hands its result to an epilogue instead of storing it.
//
// One warp feeds a ring of stages through the copy engine. Two warpgroups take 128 x 128 tiles in turn, so that one
// multiplies while the other runs its epilogue, which matters when the inner dimension is as short as d_model. Blocks
// work in pairs on tiles that lie above each other, and each loads half of the weights for both.
#pragma once

#include "kernels/cuda/hopper.cuh"
#include "kernels/gemm/gemm.hpp"

namespace rondo::hopper {

inline constexpr int kTileSide = 2 * kBox;
inline constexpr int kWarpgroup = 4 * kWarp;
inline constexpr int kFusedStages = 5;

/// A warp's 32 rows of a tile, rounded to bf16: 16 from its upper half and 16 from its lower.
class WarpResult {
 public:
  static constexpr int kRows = 32;

  /// The row of the product that is the warp's row `row`, in a tile from `first_row` on.
  __device__ static int row_of(int first_row, int row) {
    return first_row + row / kTile * kBox + threadIdx.x % kWarpgroup / kWarp * kTile + row % kTile;
  }

  /// Columns 8 `index` to 8 `index` + 8. Swizzled, since padding would cost a stage.
  __device__ Bf16* piece(int row, int index) { return pieces_[row][index ^ (row % 8)]; }

 private:
  alignas(16) Bf16 pieces_[kRows][kTileSide / 8][8];
};

struct FusedShared {
  struct Stage {
    Box a[2], b[2];
  } stages[kFusedStages];
  WarpResult results[2 * kWarpgroup / kWarp];
  Barrier full[kFusedStages], empty[kFusedStages];
};

/// Tile n takes its left half from the product's columns n `step` on, and its right half from `gap` further.
struct TileColumns {
  int tiles;
  int step;
  int gap;
};

struct FusedProblem {
  CUtensorMap a, b;
  int row_pairs;
  int inner_boxes;
  TileColumns columns;

  [[nodiscard]] __device__ int tiles_of_block() const {
    return ceil_div<int>(row_pairs * columns.tiles - blockIdx.x / 2, gridDim.x / 2);
  }

  /// The first row and column of this block's tile number `turn`. Tiles go band by band, to stay in the L2 cache.
  [[nodiscard]] __device__ int2 corner(int turn) const {
    constexpr int kBand = 4;
    const int index = blockIdx.x / 2 + turn * (gridDim.x / 2);
    const int first = index / (kBand * columns.tiles) * kBand;
    const int height = min(kBand, row_pairs - first);
    const int within = index - first * columns.tiles;
    return {static_cast<int>((first + within % height) * 2 + blockIdx.x % 2) * kTileSide,
            within / height * columns.step};
  }
};

#if RONDO_HOPPER

template <bool kInnerDownB>
__device__ void feed_stages(const FusedProblem& p, FusedShared& shared) {
  const int rank = blockIdx.x % 2;
  for (int turn = 0, count = 0; turn < p.tiles_of_block(); ++turn) {
    const auto [row, first_col] = p.corner(turn);
    const int col = first_col + rank * p.columns.gap;
    for (int inner = 0; inner < p.inner_boxes * kBox; inner += kBox, ++count) {
      const int slot = count % kFusedStages;
      shared.empty[slot].await(count / kFusedStages - 1);
      shared.full[slot].expect(sizeof(FusedShared::Stage));
      for (int half = 0; half < 2; ++half) {
        copy_box(shared.stages[slot].a[half], p.a, row + half * kBox, inner, shared.full[slot]);
      }
      broadcast_box(shared.stages[slot].b[rank], p.b, kInnerDownB ? inner : col, kInnerDownB ? col : inner,
                    shared.full[slot]);
    }
  }
}

template <bool kInnerDownB>
__device__ void multiply_tile(const FusedProblem& p, FusedShared& shared, int turn, WideSums (&sums)[2]) {
  const int group = turn % 2;
  const auto release = [&](int count) {
    if (lane_index() < 2) shared.empty[count % kFusedStages].arrive_at(lane_index());
  };
  // A barrier only knows the parity of its phase, so a warpgroup may not look at the ring before its turn.
  if (turn > 0) asm volatile("bar.sync %0, %1;" ::"r"(1 + group), "n"(2 * kWarpgroup) : "memory");
  const int first = turn * p.inner_boxes;
  for (int count = first; count < first + p.inner_boxes; ++count) {
    const FusedShared::Stage& stage = shared.stages[count % kFusedStages];
    shared.full[count % kFusedStages].await(count / kFusedStages);
    open_products();
#pragma unroll
    for (int step = 0; step < kBox / kTile; ++step) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        start_product<kInnerDownB>(sums[half], describe<false>(stage.a[half], step),
                                   describe<kInnerDownB>(stage.b[0], step), step > 0 || count > first);
      }
    }
    commit_products();
    await_products<1>();
    if (count > first) release(count - 1);
  }
  if (turn + 1 < p.tiles_of_block())
    asm volatile("bar.arrive %0, %1;" ::"r"(2 - group), "n"(2 * kWarpgroup) : "memory");
  await_products<0>();
  settle(sums[0]);
  settle(sums[1]);
  release(first + p.inner_boxes - 1);
}

__device__ inline void keep_result(WarpResult& result, const WideSums (&sums)[2]) {
  __syncwarp();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int j = 0; j < kTileSide / kTile; ++j) {
      const Tile t = pack(sums[half][j]);
      const Bf16* to = result.piece(half * kTile + lane_index() % kTile, 2 * j + lane_index() / kTile);
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(to)),
                   "r"(t.pairs[0]), "r"(t.pairs[1]), "r"(t.pairs[2]), "r"(t.pairs[3])
                   : "memory");
    }
  }
  __syncwarp();
}

#endif

/// Each warp calls `epilogue.prefetch(first row, first column)` before a tile, and after it
/// `epilogue.finish(first row, first column, its WarpResult)`. Tiles may reach past the product's edges.
template <bool kInnerDownB, class Epilogue>
__global__ void
#if RONDO_HOPPER
__cluster_dims__(2) __launch_bounds__(2 * kWarpgroup + kWarp, 1)
#endif
    fused_gemm(const __grid_constant__ FusedProblem p, const __grid_constant__ Epilogue epilogue) {
#if RONDO_HOPPER
  auto& shared = shared_memory<FusedShared>();
  if (threadIdx.x < kFusedStages) {
    shared.full[threadIdx.x].init(1);
    shared.empty[threadIdx.x].init(2 * kWarpgroup / kWarp);  // one warpgroup's warps in each block of the pair
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  sync_cluster();
  await_inputs();
  const int group = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroup, 0);
  if (group == 2) {
    if (lane_index() == 0) feed_stages<kInnerDownB>(p, shared);
  } else {
    WarpResult& result = shared.results[threadIdx.x / kWarp];
    for (int turn = group; turn < p.tiles_of_block(); turn += 2) {
      const auto [row, col] = p.corner(turn);
      epilogue.prefetch(row, col);
      WideSums sums[2] = {};
      multiply_tile<kInnerDownB>(p, shared, turn, sums);
      keep_result(result, sums);
      epilogue.finish(row, col, result);
    }
  }
  sync_cluster();  // the other block still arrives at this one's barriers
#else
  __trap();
#endif
}

/// Launches a * b of `product`, whose a is not transposed.
template <bool kInnerDownB, class Epilogue>
void launch_fused(CudaContext& context, const ops::Gemm& product, TileColumns columns, const Epilogue& epilogue) {
  require(!product.a.transposed && product.b.transposed != kInnerDownB, "the factors lie as the kernel reads them");
  const Tensor& a = product.a.tensor;
  const FusedProblem problem{box_map(a), box_map(product.b.tensor), ceil_div(a.rows, 2 * kTileSide),
                             ceil_div(a.cols, kBox), columns};
  const int pairs = std::min(problem.row_pairs * columns.tiles, context.multiprocessors() / 2);
  launch_kernel(context, fused_gemm<kInnerDownB, Epilogue>, {2 * pairs, 2 * kWarpgroup + kWarp, sizeof(FusedShared)},
                problem, epilogue);
}

}  // namespace rondo::hopper
