// The persistent kernel for the problems of tiles.cuh on any GPU: four warps on mma.sync, three stages deep.
#pragma once

#include "kernels/cuda/async_copy.cuh"
#include "kernels/gemm/tiles.cuh"

namespace rondo::tiles {

inline constexpr int kPortableStages = 3;

union PortableShared {
  struct Stage {
    Box a[2], b[2];
  } stages[kPortableStages];
  WarpResult results[kWarpgroup / kWarp];
};

/// `source(row)` is the row of `from` to read for a row of the matrix, or negative for zeros.
template <class Source>
__device__ void start_box(Box& to, View<const Bf16> from, Corner at, Source source) {
  const int piece = threadIdx.x % 8 * 8;
  const Bf16* column = from[at.matrix * from.rows] + at.col + piece;
#pragma unroll
  for (int i = 0; i < kBox; i += kWarpgroup / 8) {
    const int row = i + threadIdx.x / 8;
    const int read = source(at.row + row);
    copy_piece(to.piece(row, piece), column + read * from.stride, read >= 0 && at.col + piece < from.cols);
  }
}

template <class Problem>
__device__ void start_step(const Problem& p, const Work& work, int step) {
  auto& stage = shared_memory<PortableShared>().stages[step % kPortableStages];
#pragma unroll
  for (int half = 0; half < 2 && step < work.steps; ++half) {
    start_box(stage.a[half], p.a.first, corner_of_a<Problem>(work, step, half), [&](int row) {
      if (row >= work.end) return -1;
      return Problem::kGather ? p.gathered[row] : row;
    });
    start_box(stage.b[half], p.b.first, corner_of_b(p, work, step, half),
              [&](int row) { return row < p.b.first.rows ? row : -1; });
  }
  commit_copies();
}

template <class Problem>
__device__ void multiply_step(const Problem& p, PortableShared::Stage& stage, WarpSums& sums) {
  const auto [a, b_boxes] = factors_of(p, stage.a, stage.b);
  constexpr int kTiles = kBox / kTile;
  const int warp = threadIdx.x / kWarp;
#pragma unroll
  for (int k = 0; k < kTiles; ++k) {
    const auto of_a = [&](Box& box) { return Problem::kDownA ? left_t(box.tile(k, warp)) : left(box.tile(warp, k)); };
    const Tile upper = of_a(a[0]), lower = of_a(a[1]);
#pragma unroll
    for (int j = 0; j < 2 * kTiles; ++j) {
      Box& box = b_boxes[j / kTiles];
      const RightTile b = Problem::kDownB ? right(box.tile(k, j % kTiles)) : right_t(box.tile(j % kTiles, k));
      multiply_add(sums[0][j], upper, b);
      multiply_add(sums[1][j], lower, b);
    }
  }
}

template <class Problem, class Epilogue>
__global__ void __launch_bounds__(kWarpgroup, 2)
    portable_gemm(const __grid_constant__ Problem p, const __grid_constant__ Epilogue epilogue) {
  auto& shared = shared_memory<PortableShared>();
  await_inputs();
  for (int tile = blockIdx.x; tile < 2 * Problem::kAbreast * p.pairs(); tile += gridDim.x) {
    const Work work = abreast(p, p.work(tile / 2 / Problem::kAbreast, tile % 2), tile / 2 % Problem::kAbreast);
    if (work.row >= (Problem::kDownA ? p.a.first.cols : work.end) || work.col >= p.width) continue;
    for (int step = 0; step < kPortableStages - 1; ++step) start_step(p, work, step);
    WarpSums sums = {};
    for (int step = 0; step < work.steps; ++step) {
      await_copies<kPortableStages - 2>();
      __syncthreads();
      start_step(p, work, step + kPortableStages - 1);
      multiply_step(p, shared.stages[step % kPortableStages], sums);
    }
    __syncthreads();
    epilogue.finish(work, sums, shared.results[threadIdx.x / kWarp]);
    __syncthreads();
  }
}

template <class Problem, class Epilogue>
void launch_portable(CudaContext& context, const Problem& problem, int most_pairs, const Epilogue& epilogue) {
  const Grid grid{2 * std::min(most_pairs * Problem::kAbreast, context.multiprocessors()), kWarpgroup,
                  sizeof(PortableShared)};
  launch_kernel(context, portable_gemm<Problem, Epilogue>, grid, problem, epilogue);
}

}  // namespace rondo::tiles
