// 16 x 16 tiles on the tensor cores of sm_80 and later. A warp holds a tile together, eight values per lane.
#pragma once

#include "kernels/cuda/floats.cuh"

namespace rondo {

inline constexpr int kTile = 16;

/// A tile in float32, and in bf16. They have the same layout, so `pack` turns a product into the next left factor.
using Sums = Floats8;
using Tile = Packed8;

__device__ inline int lane_index() { return threadIdx.x % kWarp; }

/// Where in its tile a lane's value i lies. Values 2j and 2j + 1 are in the 8 x 8 quarter j, counted down, then across.
__device__ inline int tile_row(int i) { return lane_index() / 4 + (i / 2 % 2) * 8; }
__device__ inline int tile_col(int i) { return lane_index() % 4 * 2 + i % 2 + i / 4 * 8; }

/// A tile whose every row is the 16 floats at `row`.
__device__ inline Sums repeat_row(const float* row) {
  const float2 left = *reinterpret_cast<const float2*>(row + tile_col(0));
  const float2 right = *reinterpret_cast<const float2*>(row + tile_col(4));
  return {left.x, left.y, left.x, left.y, right.x, right.y, right.x, right.y};
}

/// A lane has two rows of a tile. This spreads a value for each over the tile.
__device__ inline Sums by_row(const Floats<2>& x) {
  return generate<8>([&](int i) { return x[i / 2 % 2]; });
}

/// A tile whose every column is the 16 floats at `column`.
__device__ inline Sums repeat_column(const float* column) { return by_row({column[tile_row(0)], column[tile_row(2)]}); }

/// A tile inside a matrix in shared memory.
template <class Matrix>
struct TileIn {
  Matrix& matrix;
  int first_row, first_col;

  [[nodiscard]] __device__ Bf16* quarter_row(int down, int across, int row) const {
    return matrix.piece(first_row + down * 8 + row, first_col + across * 8);
  }
};

/// A tile on its own in memory, quarter by quarter, which a warp stores in whole cache lines.
struct alignas(16) StoredTile {
  Bf16 quarters[4][8][8];

  [[nodiscard]] __device__ Bf16* quarter_row(int down, int across, int row) { return quarters[2 * across + down][row]; }
};

enum class Banks : std::uint8_t {
  padded,    ///< 16 bytes after each row move the next to other banks; the cheaper to address
  swizzled,  ///< in panels of 64 columns, each row's pieces permuted, as Hopper's copy engine and wgmma have them
};

/// A matrix in shared memory, in pieces of eight columns, such that a piece from each of eight rows is one access.
template <int kHeight, int kWidth, Banks kBanks = Banks::padded>
class alignas(16) SharedRows {
 public:
  static constexpr int kRows = kHeight;
  static constexpr int kCols = kWidth;

  __device__ Bf16* piece(int row, int col) {
    if constexpr (kBanks == Banks::padded) return &values_[0][row][col];
    const unsigned line = row, column = col;
    return &values_[column / kPanel][row][column % kPanel ^ (kCols >= 64 ? line % 8 : line / 2 % 4) * 8];
  }
  __device__ TileIn<SharedRows> tile(int down, int across) { return {*this, down * kTile, across * kTile}; }
  __device__ TileIn<SharedRows> tile(int across) { return tile(0, across); }

 private:
  static constexpr int kPanel = kBanks == Banks::swizzled && kCols > 64 ? 64 : kCols;

  Bf16 values_[kCols / kPanel][kRows][kPanel + (kBanks == Banks::padded ? 8 : 0)];
};

/// The word of `place` that holds this lane's pair j.
template <class Place>
__device__ unsigned& pair_in(Place&& place, int j) {
  return reinterpret_cast<unsigned*>(place.quarter_row(j % 2, j / 2, lane_index() / 4))[lane_index() % 4];
}

template <class Place>
__device__ void store_tile(Place&& place, const Tile& tile) {
#pragma unroll
  for (int j = 0; j < 4; ++j) pair_in(place, j) = tile.pairs[j];
}

/// From global memory.
__device__ inline Tile fetch_tile(StoredTile& place) {
  return {pair_in(place, 0), pair_in(place, 1), pair_in(place, 2), pair_in(place, 3)};
}

/// The right factor of a product, in the order that the tensor cores take it.
struct RightTile {
  Tile tile;
};

__device__ inline unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

template <bool kQuartersAcrossFirst, bool kTransposeQuarters, class Place>
__device__ Tile load_quarters(Place&& place) {
  const int first = lane_index() / 8 % 2;
  const int second = lane_index() / 16;
  const unsigned address = shared_address(kQuartersAcrossFirst ? place.quarter_row(second, first, lane_index() % 8)
                                                               : place.quarter_row(first, second, lane_index() % 8));
  Tile t;
  if constexpr (kTransposeQuarters) {  // NOLINT(bugprone-branch-clone): it cannot read assembly
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(t.pairs[0]), "=r"(t.pairs[1]), "=r"(t.pairs[2]), "=r"(t.pairs[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(t.pairs[0]), "=r"(t.pairs[1]), "=r"(t.pairs[2]), "=r"(t.pairs[3])
                 : "r"(address)
                 : "memory");
  }
  return t;
}

// A tile in shared memory as a factor, as it stands or (_t) transposed.

template <class Place>
__device__ Tile left(Place&& place) {
  return load_quarters<false, false>(place);
}

template <class Place>
__device__ Tile left_t(Place&& place) {
  return load_quarters<true, true>(place);
}

template <class Place>
__device__ RightTile right(Place&& place) {
  return {load_quarters<false, true>(place)};
}

template <class Place>
__device__ RightTile right_t(Place&& place) {
  return {load_quarters<true, false>(place)};
}

/// The transpose of a tile in registers as a right factor, which takes no instruction.
__device__ inline RightTile as_right_t(const Tile& t) { return {{t.pairs[0], t.pairs[2], t.pairs[1], t.pairs[3]}}; }

__device__ inline Tile negated(Tile tile) {
#pragma unroll
  for (unsigned& pair : tile.pairs) pair ^= 0x80008000U;
  return tile;
}

__device__ inline Tile transposed(const Tile& tile) {
  Tile result;
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;"
                 : "=r"(result.pairs[j])
                 : "r"(tile.pairs[j % 2 * 2 + j / 2]));
  }
  return result;
}

/// sums += a * b
__device__ inline void multiply_add(Sums& sums, const Tile& a, const RightTile& b) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[4 * half]), "+f"(sums[4 * half + 1]), "+f"(sums[4 * half + 2]), "+f"(sums[4 * half + 3])
        : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b.tile.pairs[2 * half]),
          "r"(b.tile.pairs[2 * half + 1]));
  }
}

__device__ inline Sums multiply(const Tile& a, const RightTile& b) {
  Sums sums{};
  multiply_add(sums, a, b);
  return sums;
}

/// Keeps what lies `offset` or more below the diagonal. It selects, so that what it drops may be infinite.
__device__ inline Sums lower_triangle(const Sums& sums, int offset) {
  return generate<8>([&](int i) { return tile_row(i) - tile_col(i) >= offset ? sums[i] : 0; });
}

}  // namespace rondo
