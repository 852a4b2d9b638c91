// A persistent Hopper GEMM that hands its result to an epilogue instead of storing it.
//
// One warp feeds a pipeline through the copy engine. Two or three warpgroups take 128 x 128 tiles in turn, so that one
// multiplies while the others run their epilogues, which matters when the inner dimension is as short as d_model.
// Blocks work in pairs on tiles that lie above each other, and each loads half of the weights for both.
#pragma once

#include "kernels/cuda/hopper.cuh"
#include "kernels/gemm/gemm.hpp"

namespace rondo::hopper {

inline constexpr int kTileSide = 2 * kBox;

/// A warp's 32 rows of a tile, rounded to bf16: 16 from its upper half and 16 from its lower.
using WarpResult = SharedRows<2 * kTile, kTileSide, Banks::swizzled>;

/// The row of the product that is row `row` of this warp's result, in a tile from `first_row` on.
__device__ inline int row_of(int first_row, unsigned row) {
  return first_row + row / kTile * kBox + threadIdx.x % kWarpgroup / kWarp * kTile + row % kTile;
}

template <int kWarpgroups>
struct FusedShared {
  Pipeline<7 - kWarpgroups> pipeline;  // all that fits
  WarpResult results[kWarpgroups * kWarpgroup / kWarp];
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
  int band;  ///< pairs of tile rows that are walked together

  [[nodiscard]] __device__ int tiles_of_block() const {
    return ceil_div<int>(row_pairs * columns.tiles - blockIdx.x / 2, gridDim.x / 2);
  }

  /// Of this block's tile number `turn`.
  [[nodiscard]] __device__ Corner corner(int turn) const {
    const int index = blockIdx.x / 2 + turn * (gridDim.x / 2);
    const int first = index / (band * columns.tiles) * band;
    const int height = min(band, row_pairs - first);
    const int within = index - first * columns.tiles;
    return {((first + within % height) * 2 + static_cast<int>(blockIdx.x % 2)) * kTileSide,
            within / height * columns.step};
  }
};

template <bool kDownB, int kStages>
__device__ void feed(const FusedProblem& p, Pipeline<kStages>& pipeline) {
  const int rank = blockIdx.x % 2;
  const int tiles = p.tiles_of_block();
  for (int turn = 0, count = 0; turn < tiles; ++turn) {
    const Corner corner = p.corner(turn);
    const int col = corner.col + rank * p.columns.gap;
    for (int inner = 0; inner < p.inner_boxes * kBox; inner += kBox, ++count) {
      auto& stage = pipeline.await_empty(count);
      Barrier& full = pipeline.full(count);
      full.expect(sizeof(stage));
      for (int half = 0; half < 2; ++half) copy_box(stage.a[half], p.a, {corner.row + half * kBox, inner}, full);
      broadcast_box(stage.b[rank], p.b, kDownB ? Corner{inner, col} : Corner{col, inner}, full);
    }
  }
}

/// Multiplies this block's tile number `turn`, of `tiles`, into `result`.
template <bool kDownB, int kWarpgroups, int kStages>
__device__ void multiply_tile(Pipeline<kStages>& pipeline, int inner_boxes, int turn, int tiles, WarpResult& result) {
  const auto release = [&](int count) {
    if (lane_index() < 2) pipeline.empty(count).arrive_at(lane_index());
  };
  // A barrier only knows the parity of its phase, so a warpgroup may not look at the pipeline before its turn.
  if (turn > 0) asm volatile("bar.sync %0, %1;" ::"r"(1 + turn % kWarpgroups), "n"(2 * kWarpgroup) : "memory");
  Sums sums[2][kTileSide / kTile] = {};
  const int first = turn * inner_boxes;
  for (int count = first; count < first + inner_boxes; ++count) {
    const auto& stage = pipeline.await_full(count);
    open_products();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      start_product<Bf16>(sums[half], BoxFactor<false>(stage.a[half]), BoxFactor<kDownB>(stage.b[0]), count > first);
    }
    commit_products();
    await_products<1>();
    if (count > first) release(count - 1);
  }
  if (turn + 1 < tiles)
    asm volatile("bar.arrive %0, %1;" ::"r"(1 + (turn + 1) % kWarpgroups), "n"(2 * kWarpgroup) : "memory");
  await_products<0>();
  release(first + inner_boxes - 1);
  __syncwarp();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    pin(sums[half]);
#pragma unroll
    for (int j = 0; j < kTileSide / kTile; ++j) {
      const Tile t = pack(sums[half][j]);
      const Bf16* to = result.piece(half * kTile + lane_index() % kTile, j * kTile + lane_index() / kTile * 8);
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(to)),
                   "r"(t.pairs[0]), "r"(t.pairs[1]), "r"(t.pairs[2]), "r"(t.pairs[3])
                   : "memory");
    }
  }
  __syncwarp();
}

/// After a tile, each warp calls `epilogue.finish(first row, first column, its WarpResult)`. Tiles may reach past the
/// product's edges.
template <bool kDownB, class Epilogue>
__global__ void
#if RONDO_HOPPER
__cluster_dims__(2) __launch_bounds__((Epilogue::kWarpgroups + 1) * kWarpgroup, 1)
#endif
    fused_gemm(const __grid_constant__ FusedProblem p, const __grid_constant__ Epilogue epilogue) {
  if constexpr (kCompiled) {
    constexpr int kWarpgroups = Epilogue::kWarpgroups;
    auto& shared = shared_memory<FusedShared<kWarpgroups>>();
    shared.pipeline.init(2 * kWarpgroup / kWarp);  // one warpgroup's warps in each block of the pair
    if (threadIdx.x < 2) prefetch_map(threadIdx.x == 0 ? p.a : p.b);
    sync_cluster();
    await_inputs();
    const int group = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroup, 0);
    if (group == kWarpgroups) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");  // the others need its registers
      if (threadIdx.x % kWarpgroup == 0) feed<kDownB>(p, shared.pipeline);
      sync_cluster();  // the other block still arrives at this one's barriers
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kWarpgroups == 2 ? 232 : 160));
      WarpResult& result = shared.results[threadIdx.x / kWarp];
      const int tiles = p.tiles_of_block();
      for (int turn = group; turn < tiles; turn += kWarpgroups) {
        const Corner corner = p.corner(turn);

        multiply_tile<kDownB, kWarpgroups>(shared.pipeline, p.inner_boxes, turn, tiles, result);
        epilogue.finish(corner.row, corner.col, result);
      }
      sync_cluster();
    }
  } else {
    __trap();
  }
}

/// Launches a * b of `product`, whose a is not transposed.
template <bool kDownB, class Epilogue>
void launch_fused(CudaContext& context, const ops::Gemm& product, TileColumns columns, const Epilogue& epilogue) {
  require(!product.a.transposed && product.b.transposed != kDownB, "the factors lie as the kernel reads them");
  const Tensor& a = product.a.tensor;
  // One at a time streams best through memory, as long as the weights stay in the L2 cache.
  const int band = product.b.tensor.bytes() > 8 << 20 ? 8 : 1;
  const FusedProblem problem{
      box_map(a), box_map(product.b.tensor), ceil_div(a.rows, 2 * kTileSide), ceil_div(a.cols, kBox), columns, band};
  const int blocks = 2 * std::min(problem.row_pairs * columns.tiles, context.multiprocessors() / 2);
  const Grid grid{blocks, (Epilogue::kWarpgroups + 1) * kWarpgroup, sizeof(FusedShared<Epilogue::kWarpgroups>)};
  launch_kernel(context, fused_gemm<kDownB, Epilogue>, grid, problem, epilogue);
}

}  // namespace rondo::hopper
