// Flash attention on tensor cores. A block of four warps keeps 64 rows of one side in registers, 16 to a warp, and
// streams the other side through shared memory, so that no matrix of scores is ever stored.
#pragma once

#include "kernels/attention/attention.hpp"
#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/reduce.cuh"

namespace rondo::ops::attention {

inline constexpr int kBlock = Attention::kBlock;
inline constexpr int kBlockTiles = kBlock / kTile;
inline constexpr int kThreads = kBlockTiles * kWarp;

struct Views {
  explicit Views(const Attention& op)
      : shape(op.shape),
        kv_heads(op.kv_heads),
        qkv(op.qkv),
        rotated(op.rotated),
        out(op.out),
        q_gain(op.q_gain),
        k_gain(op.k_gain),
        rope(op.rope),
        log_sums(op.log_sums) {}

  HeadShape shape;
  int kv_heads;
  View<Bf16> qkv, rotated, out;
  View<const float> q_gain, k_gain, rope;
  View<float> log_sums;  ///< base 2
};

/// What turns a product of q and k into an exponent of two.
template <int D>
__device__ float score_scale() {
  return kLog2E * rsqrtf(D);
}

/// One head of one sequence in a matrix.
template <int D>
struct HeadRows {
  static constexpr int kTiles = D / kTile;

  /// This warp's rows of block `block`.
  __device__ void fetch(Tile (&tiles)[kTiles], int block) const {
#pragma unroll
    for (int j = 0; j < kTiles; ++j) tiles[j] = fetch_tile(tile(block, j), length - first_row(block));
  }

  __device__ void write(const Sums (&tiles)[kTiles], int block, const Sums& factor) const {
#pragma unroll
    for (int j = 0; j < kTiles; ++j) store_tile(tile(block, j), pack(tiles[j] * factor), length - first_row(block));
  }

  /// Starts to copy all of block `block`.
  __device__ void copy(SharedRows<kBlock, D>& to, int block) const {
    copy_rows<kThreads>(to, origin + block * kBlock * stride, stride, threadIdx.x, length - block * kBlock);
  }

  __device__ static int first_row(int block) { return block * kBlock + threadIdx.x / kWarp * kTile; }
  [[nodiscard]] __device__ TileInRows tile(int block, int j) const {
    return {origin + first_row(block) * stride + j * kTile, stride};
  }

  Bf16* origin;
  Index stride;
  int length;
};

/// The query head that a thread block works for: blockIdx.x counts the heads of all sequences.
template <int D>
class Head {
 public:
  __device__ explicit Head(const Views& v) : v_(v), index(blockIdx.x % v.shape.heads) {}

  [[nodiscard]] __device__ HeadRows<D> in(View<Bf16> matrix, int head) const {
    return {matrix[blockIdx.x / v_.shape.heads * v_.shape.seq_len] + head * D, matrix.stride, v_.shape.seq_len};
  }
  [[nodiscard]] __device__ HeadRows<D> queries() const { return in(v_.rotated, index); }
  [[nodiscard]] __device__ HeadRows<D> keys() const { return in(v_.rotated, key_head()); }
  [[nodiscard]] __device__ HeadRows<D> values() const { return in(v_.qkv, key_head() + v_.kv_heads); }

 private:
  [[nodiscard]] __device__ int key_head() const { return v_.shape.heads + index / (v_.shape.heads / v_.kv_heads); }

  const Views& v_;

 public:
  int index;
};

template <int D>
struct Stage {
  SharedRows<kBlock, D> first, second;
  alignas(16) float log_sums[kBlock];
  alignas(16) float row_dots[kBlock];
};

template <int D>
Grid block_grid(const HeadShape& shape) {
  return {Extent(shape.batch * shape.heads, ceil_div(shape.seq_len, kBlock)), kThreads, 2 * sizeof(Stage<D>)};
}

/// Walks blocks of the streamed side, loading one while the last is used.
template <int D, class Fetch>
class BlockStream {
 public:
  /// Starts on block `first`. `fetch(stage, block)` starts the copies of a block.
  __device__ BlockStream(int first, int end, Fetch fetch) : end_(end), fetch_(fetch) { start(first); }

  /// Call for each block in turn.
  __device__ Stage<D>& take(int block) {
    await_copies<0>();
    __syncthreads();
    if (block + 1 < end_) start(block + 1);
    return stage(block);
  }

 private:
  __device__ static Stage<D>& stage(int block) { return shared_memory<Stage<D>[2]>()[block % 2]; }

  __device__ void start(int block) {
    fetch_(stage(block), block);
    commit_copies();
  }

  int end_;
  Fetch fetch_;
};

/// The keys (`first`) and values (`second`) that the queries of `block` can see.
template <int D>
__device__ auto stream_keys(const Head<D>& head, int block) {
  const auto fetch = [keys = head.keys(), values = head.values()](Stage<D>& stage, int index) {
    keys.copy(stage.first, index);
    values.copy(stage.second, index);
  };
  return BlockStream<D, decltype(fetch)>(0, block + 1, fetch);
}

/// held * (tile row `n` of streamed)^T
template <int D>
__device__ Sums against(const Tile (&held)[D / kTile], SharedRows<kBlock, D>& streamed, int n) {
  Sums sums{};
#pragma unroll
  for (int j = 0; j < D / kTile; ++j) multiply_add(sums, held[j], right_t(streamed.tile(n, j)));
  return sums;
}

/// sums += weights * (tile row `n` of streamed)
template <int D>
__device__ void add_weighted(Sums (&sums)[D / kTile], const Sums& weights, SharedRows<kBlock, D>& streamed, int n) {
  const Tile rounded = pack(weights);
#pragma unroll
  for (int j = 0; j < D / kTile; ++j) multiply_add(sums[j], rounded, right(streamed.tile(n, j)));
}

/// Hides the future in tile `n` of this warp's scores, in the block on the diagonal.
template <bool kQueriesDown>
__device__ Sums causal(const Sums& scores, int n) {
  const int offset = (static_cast<int>(threadIdx.x) / kWarp - n) * kTile;
  return generate<8>([&](int i) {
    const int below = offset + tile_row(i) - tile_col(i);
    return (kQueriesDown ? below >= 0 : below <= 0) ? scores[i] : -INFINITY;
  });
}

/// A lane has two rows of a tile. This spreads a value for each over the tile.
__device__ inline Sums by_row(const Floats<2>& x) {
  return generate<8>([&](int i) { return x[i / 2 % 2]; });
}

/// The sums of those two rows, over the four lanes that share them.
__device__ inline Floats<2> row_totals(const Sums& x) {
  return generate<2>([&](int r) { return sum_lanes<4>(x[2 * r] + x[2 * r + 1] + x[2 * r + 4] + x[2 * r + 5]); });
}

/// Writes a value for each of this warp's rows of `block`.
__device__ inline void write_by_row(float* of_head, int block, const Floats<2>& x) {
  if (lane_index() % 4 != 0) return;
  for (int r = 0; r < 2; ++r) of_head[block * kBlock + threadIdx.x / kWarp * kTile + tile_row(2 * r)] = x[r];
}

/// RoPE for a thread that holds eight channels of a head, D / 8 neighbouring lanes to the head. `direction` -1 undoes
/// it.
template <int D>
__device__ Floats8 rotate(const Floats8& x, const float* angles, float direction) {
  const int column = threadIdx.x * 8;
  const Floats8 cosine = load(angles + column % (D / 2));
  const Floats8 sine = load(angles + D / 2 + column % (D / 2));
  const Floats8 partner = generate<8>([&](int i) { return __shfl_xor_sync(kAllLanes, x[i], D / 16); });
  return x * cosine + partner * sine * (column < D / 2 ? -direction : direction);
}

}  // namespace rondo::ops::attention
