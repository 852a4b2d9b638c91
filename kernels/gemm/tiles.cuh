// Products in tiles of 128 x 128, whose results go to an epilogue instead of memory. A *problem* says which tiles there
// are and where their factors lie; fused_gemm.cuh runs one on Hopper, and portable_gemm.cuh anywhere.
//
// A problem has operands `a` and `b`, the constants of a Form, `gap`, `step`, `pairs()`, and `work(pair,
// rank)`. The two tiles of a pair share `b`. An epilogue has `finish(work, sums, WarpResult to use)`, which each warp
// calls.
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
/// `gathered[r]` of the problem. A Work stands for kAbreast tiles, `step` columns apart.
template <bool kDownLeft, bool kDownRight, bool kGatherLeft, int kTiles = 1>
struct Form {
  static constexpr int kAbreast = kTiles;
  static constexpr bool kDownA = kDownLeft, kDownB = kDownRight, kGather = kGatherLeft;
};

/// One tile. It takes its left half from the product's columns `col` on, and its right half from `gap` further.
struct Work {
  int row, col;
  int steps;       ///< of kBox along the inner dimension; at least 1
  int end;         ///< of the rows of `a` that count. Gathered ones can be read to the end of the pair or step.
  int matrix = 0;  ///< of `b`, or of the result if kDownA
  int inner = 0;   ///< where the inner dimension starts
};

template <class Problem>
__device__ Work abreast(const Problem& p, Work work, int tile) {
  work.col += tile * p.step;
  return work;
}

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

/// The left factor of the tensor cores, then the right. If the inner dimension runs down both, a problem that is
/// `transposed` has them change places, so that a tile comes out transposed.
template <class Problem>
__device__ std::pair<Box*, Box*> factors_of(const Problem& p, Box* a, Box* b) {
  if constexpr (Problem::kDownA) {
    if (p.transposed) return {b, a};
  }
  return {a, b};
}

/// A warp's 32 rows of a tile: 16 from its upper half and 16 from its lower.
using WarpSums = Sums[2][kSide / kTile];
/// Half of them, in bf16.
using WarpResult = SharedRows<kTile, kSide, Banks::swizzled>;

/// The row of the product that is row `row` of this warp's.
__device__ inline int row_of(const Work& w, unsigned row) {
  return w.row + row / kTile * kBox + threadIdx.x % kWarpgroup / kWarp * kTile + row % kTile;
}

/// For an epilogue that wants whole pieces of rows: calls `visit(half)` with each half of the sums in `result`.
template <class Visit>
__device__ void for_rounded_halves(const WarpSums& sums, WarpResult& result, Visit visit) {
  Tile rounded[2][kSide / kTile];
#pragma unroll
  for (int i = 0; i < 2 * kSide / kTile; ++i) rounded[i / 8][i % 8] = pack(sums[i / 8][i % 8]);
  const auto take = [&](auto half) {
    __syncwarp();
#pragma unroll
    for (int j = 0; j < kSide / kTile; ++j) {
      const Tile& t = rounded[half][j];
#if __CUDA_ARCH__ >= 900
      const Bf16* to = result.piece(lane_index() % kTile, j * kTile + lane_index() / kTile * 8);
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(to)),
                   "r"(t.pairs[0]), "r"(t.pairs[1]), "r"(t.pairs[2]), "r"(t.pairs[3])
                   : "memory");
#else
      store_tile(result.tile(j), t);
#endif
    }
    __syncwarp();
    visit(half);
  };
  take(std::integral_constant<int, 0>{});
  take(std::integral_constant<int, 1>{});
}

}  // namespace rondo::tiles
