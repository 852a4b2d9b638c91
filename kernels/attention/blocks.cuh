// Flash attention on tensor cores. A block of four warps holds 64 rows of one side, 16 to a warp, and
// streams the other side through shared memory, so that no matrix of scores is ever stored.
#pragma once

#include "kernels/attention/products.cuh"
#include "kernels/attention/rotation.cuh"
#include "kernels/cuda/async_copy.cuh"

namespace rondo::ops::attention {

/// A matrix whose blocks are streamed, which on Hopper the copy engine does.
struct Streamed : View<Bf16> {
  Streamed(const CudaContext& context, const Tensor& matrix, const HeadShape& shape)
      : View<Bf16>(matrix), map(context.hopper() ? hopper::box_map(matrix, shape.batch) : CUtensorMap{}) {}

  CUtensorMap map;
};

struct Views {
  Views(const CudaContext& context, const Attention& op)
      : shape(op.shape),
        kv_heads(op.kv_heads),
        scale(score_scale(op.shape)),
        qkv(context, op.qkv, op.shape),
        rotated(context, op.rotated, op.shape),
        out(op.out),
        q_gain(op.q_gain),
        k_gain(op.k_gain),
        rope(op.rope),
        log_sums(op.log_sums) {}

  HeadShape shape;
  int kv_heads;
  float scale;
  Streamed qkv, rotated;
  View<Bf16> out;
  View<const float> q_gain, k_gain, rope;
  View<float> log_sums;  ///< base 2
};

/// A block of one head of one sequence, in a matrix.
template <int D>
struct BlockIn {
  __device__ BlockIn(const Views& v, View<Bf16> matrix, int sequence, int head, int block)
      : origin(matrix[sequence * v.shape.seq_len + block * kBlock] + head * D),
        stride(matrix.stride),
        rows(v.shape.seq_len - block * kBlock) {}

  __device__ void copy(Block<D>& to) const { copy_rows<kThreads>(to, origin, stride, threadIdx.x, rows); }
  [[nodiscard]] __device__ Bf16* piece(int row, int col) const { return origin + row * stride + col; }

  Bf16* origin;
  Index stride;
  int rows;  ///< that the sequence has from here on
};

struct HeadIn {
  const Streamed& matrix;
  int head;
};

/// The blocks that are held, and the stages of those that are streamed, a pair to each visit. Where there is one stage
/// only, the blocks to hold pass through it on their way to registers.
template <class Products, int D = Products::kDim>
class Shared {
 public:
  struct Stage {
    Block<D> first, second;
  };

  /// Before anything else, and after each pass over the stages.
  __device__ void prepare(bool first_pass = true) {
    if constexpr (Products::kCopyEngine) {
      for (int i = 0; i < kStages && first_pass && threadIdx.x == 0; ++i) full_[i].init(1);
      hopper::publish_shared();
    }
    if (Products::kCopyEngine || !first_pass) __syncthreads();
  }

  __device__ Block<D>& held(int which) { return blocks_[4 * (kStages - 1) + which]; }

  /// Starts the copies of a visit.
  __device__ void fetch(const Views& v, int visit, int sequence, int block, HeadIn first, HeadIn second) {
    if (Products::kCopyEngine && threadIdx.x > 0) return;
    if constexpr (Products::kCopyEngine) full_[visit % kStages].expect(sizeof(Stage));
    const auto copy = [&](Block<D>& to, HeadIn from) {
      if constexpr (Products::kCopyEngine) {
#pragma unroll
        for (int box = 0; box < D / hopper::kBox; ++box) {
          copy_box(reinterpret_cast<hopper::Box*>(&to)[box], from.matrix.map,
                   {block * kBlock, from.head * D + box * hopper::kBox, sequence}, full_[visit % kStages]);
        }
      } else {
        BlockIn<D>(v, from.matrix, sequence, from.head, block).copy(to);
      }
    };
    copy(stage(visit).first, first);
    copy(stage(visit).second, second);
  }

  /// Waits for the blocks to hold, which `bring` writes or starts to copy. `start(visit)` calls `fetch`.
  template <class Start, class Bring>
  __device__ void await_held(int first_visit, Start& start, Bring bring) {
    if constexpr (kStages > 1) start(first_visit);
    bring();
    commit_copies();
    await_copies<0>();
    if constexpr (Products::kCopyEngine) hopper::publish_shared();
    __syncthreads();
  }

  /// Waits for the copies of a visit, and starts those of the next if there is room.
  template <class Start>
  __device__ Stage& take(int visit, int end, Start& start) {
    if constexpr (kStages == 1) {
      __syncthreads();
      start(visit);
      commit_copies();
    }
    await_copies<0>();
    __syncthreads();
    if (kStages > 1 && visit + 1 < end) start(visit + 1);
    commit_copies();
    if constexpr (Products::kCopyEngine) full_[visit % kStages].await(visit / kStages);
    return stage(visit);
  }

 private:
  static constexpr unsigned kStages = Products::kStages;

  __device__ Stage& stage(int visit) { return reinterpret_cast<Stage*>(blocks_)[visit % kStages]; }

  Block<D> blocks_[3 * kStages];
  hopper::Barrier full_[kStages];

 public:
  alignas(16) float log_sums[2][kBlock], row_dots[2][kBlock];
};

/// A warp's 16 rows as global memory likes them: in pieces of eight columns, D / 8 neighbouring lanes to a row.
template <int D>
struct Pieces {
  static constexpr int kCount = D / kTile;  // per lane

  __device__ static int row(int i) { return warp_index() * kTile + i * (kTile / kCount) + lane_index() / (D / 8); }
  __device__ static int column() { return lane_index() % (D / 8) * 8; }

  __device__ explicit Pieces(const BlockIn<D>& from) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) at[i] = load_packed_if(row(i) < from.rows, from.piece(row(i), column()));
  }

  /// Of `tiles` times `factor`. Passes through a block that is free after the last visit, so all threads must call it.
  __device__ Pieces(const Sums (&tiles)[D / kTile], const Sums& factor) {
    Block<D>& spare = shared_memory<Block<D>[]>()[2];
    __syncthreads();
#pragma unroll
    for (int j = 0; j < D / kTile; ++j) store_tile(spare.tile(warp_index(), j), pack(tiles[j] * factor));
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kCount; ++i) at[i] = load_packed(spare.piece(row(i), column()));
  }

  __device__ void write(const BlockIn<D>& to) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (row(i) < to.rows) store(to.piece(row(i), column()), at[i]);
    }
  }

  Packed8 at[kCount];
};

/// For a kernel that holds a block of queries: blockIdx.x counts the heads of all sequences, and blockIdx.y the blocks,
/// longest first.
template <class Products, int D = Products::kDim>
struct Queries {
  __device__ explicit Queries(const Views& views) : v(views) {}

  [[nodiscard]] __device__ BlockIn<D> in(View<Bf16> matrix) const { return {v, matrix, sequence, head, block}; }
  /// The warp's rows in `log_sums`, or a matrix like it.
  [[nodiscard]] __device__ float* row_values(View<float> matrix) const {
    return matrix[blockIdx.x] + block * kBlock + warp_index() * kTile;
  }

  /// Starts to copy block `seen` of the keys (`first`) and values (`second`).
  __device__ void operator()(int seen) const {
    shared_memory<Shared<Products>>().fetch(v, seen, sequence, seen, {v.rotated, key_head},
                                            {v.qkv, key_head + v.kv_heads});
  }

  const Views& v;
  int sequence = blockIdx.x / v.shape.heads;
  int head = blockIdx.x % v.shape.heads;
  int key_head = v.shape.heads + head / (v.shape.heads / v.kv_heads);
  int block = gridDim.y - 1 - blockIdx.y;
};

template <class Products>
Grid block_grid(const HeadShape& shape, int heads) {
  return {{shape.batch * heads, ceil_div(shape.seq_len, kBlock)}, kThreads, sizeof(Shared<Products>)};
}

/// Hides the future in this warp's scores against the block on the diagonal, from tile `first` on.
template <bool kQueriesDown, int N>
__device__ void mask(Sums (&scores)[N], int first) {
#pragma unroll
  for (int n = 0; n < N; ++n) {
    const int offset = (warp_index() - first - n) * kTile;
    scores[n] = generate<8>([&](int i) {
      const int below = offset + tile_row(i) - tile_col(i);
      const bool visible = kQueriesDown ? below >= 0 : below <= 0;
      return visible ? scores[n][i] : -INFINITY;
    });
  }
}

/// Writes a value for each of the warp's 16 rows.
__device__ inline void write_by_row(float* to, const Floats<2>& x) {
  if (lane_index() % 4 != 0) return;
  for (int r = 0; r < 2; ++r) to[tile_row(2 * r)] = x[r];
}

}  // namespace rondo::ops::attention
