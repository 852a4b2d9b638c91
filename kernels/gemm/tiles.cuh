// Products in tiles of 128 x 128, whose results go to an epilogue instead of memory. A *problem* says which tiles there
// are and where their factors lie; fused_gemm.cuh runs one on Hopper, and portable_gemm.cuh anywhere.
//
// A problem has operands `a` and `b`, the constants of a Form, `gap`, `pairs()`, and `work(pair, rank)`. The two tiles
// of a pair share `b`. An epilogue has `finish(work, sums, WarpResult to use)`, which each warp calls.
#pragma once

#include "kernels/cuda/hopper.cuh"

namespace rondo::tiles {

using hopper::Box;
using hopper::Corner;
using hopper::kBox;
using hopper::kWarpgroup;

inline constexpr int kSide = 2 * kBox;

/// `batch` matrices, one above the other.
struct Operand {
  Operand(const CudaContext& context, const Tensor& matrices, int batch = 1)
      : map(context.hopper() ? hopper::box_map(matrices, batch) : CUtensorMap{}),
        first(matrices.padded().slice(0, batch)) {}

  CUtensorMap map;
  View<const Bf16> first;
};

/// With kDown, that factor's inner dimension runs down its rows. With kGather, row r of `a` is really row
/// `gathered[r]` of the problem, or zeros if that is negative.
template <bool kDownLeft, bool kDownRight, bool kGatherLeft>
struct Form {
  static constexpr bool kDownA = kDownLeft, kDownB = kDownRight, kGather = kGatherLeft;
};

/// One tile. It takes its left half from the product's columns `col` on, and its right half from `gap` further.
struct Work {
  int row, col;
  int steps;       ///< of kBox along the inner dimension; at least 1
  int end;         ///< of the rows of `a` that count
  int matrix = 0;  ///< of `b`, or of the result if kDownA
  int inner = 0;   ///< where the inner dimension starts
};

template <class Problem>
__device__ Corner corner_of_a(const Work& w, int step, int half) {
  const int along = w.inner + step * kBox, across = w.row + half * kBox;
  return Problem::kDownA ? Corner{along, across} : Corner{across, along};
}

template <class Problem>
__device__ Corner corner_of_b(const Problem& p, const Work& w, int step, int half) {
  const int along = w.inner + step * kBox, across = w.col + half * p.gap, matrix = Problem::kDownA ? 0 : w.matrix;
  return Problem::kDownB ? Corner{along, across, matrix} : Corner{across, along, matrix};
}

/// A warp's 32 rows of a tile: 16 from its upper half and 16 from its lower.
using WarpSums = Sums[2][kSide / kTile];
/// The same in bf16.
using WarpResult = SharedRows<2 * kTile, kSide, Banks::swizzled>;

/// The row of the product that is row `row` of this warp's.
__device__ inline int row_of(const Work& w, unsigned row) {
  return w.row + row / kTile * kBox + threadIdx.x % kWarpgroup / kWarp * kTile + row % kTile;
}

/// For an epilogue that wants whole pieces of rows.
__device__ inline void round_into(WarpResult& result, const WarpSums& sums) {
  __syncwarp();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int j = 0; j < kSide / kTile; ++j) {
      const Tile t = pack(sums[half][j]);
#if __CUDA_ARCH__ >= 900
      const Bf16* to = result.piece(half * kTile + lane_index() % kTile, j * kTile + lane_index() / kTile * 8);
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(to)),
                   "r"(t.pairs[0]), "r"(t.pairs[1]), "r"(t.pairs[2]), "r"(t.pairs[3])
                   : "memory");
#else
      store_tile(result.tile(half, j), t);
#endif
    }
  }
  __syncwarp();
}

}  // namespace rondo::tiles
