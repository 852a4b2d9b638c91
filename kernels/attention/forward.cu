#include "kernels/attention/blocks.cuh"

namespace rondo::ops {
namespace attention {
namespace {

/// Writes a block of queries or keys after their norm and RoPE, and returns it.
template <int D>
__device__ Pieces<D> rotate_block(const Views& v, int sequence, int head, int block) {
  Pieces<D> x(BlockIn<D>(v, v.qkv, sequence, head, block));
  const Floats8 gain = load((head < v.shape.heads ? v.q_gain : v.k_gain)[0] + x.column());
#pragma unroll
  for (int i = 0; i < x.kCount; ++i) {
    const Rotation<D> rotate(v.rope[min(block * kBlock + x.row(i), v.shape.seq_len - 1)], x.column(), 1);
    x.at[i] = pack(rotate.normalized(unpack(x.at[i]), gain, v.shape.channels()));
  }
  x.write({v, v.rotated, sequence, head, block});
  return x;
}

/// Once per key, instead of once for every block of queries that reads it.
template <int D>
__global__ void __launch_bounds__(kThreads) attention_rotate_keys(const __grid_constant__ Views v) {
  await_inputs(/*start_next=*/false);
  rotate_block<D>(v, blockIdx.x / v.kv_heads, v.shape.heads + blockIdx.x % v.kv_heads, blockIdx.y);
}

template <class Products, int D = Products::kDim>
__device__ void attend(const Views& v) {
  auto& shared = shared_memory<Shared<Products>>();
  const Queries<Products> queries(v);
  shared.prepare();
  await_inputs(/*start_next=*/false);
  shared.await_held(0, queries, [&] {
    const Pieces<D> q = rotate_block<D>(v, queries.sequence, queries.head, queries.block);
#pragma unroll
    for (int i = 0; i < q.kCount; ++i) store(shared.held(0).piece(q.row(i), q.column()), q.at[i]);
  });
  const typename Products::Held q(shared.held(0));

  Sums out[D / kTile] = {};
  Floats<2> odds_so_far{};
  Floats<2> top{-INFINITY, -INFINITY};
  Sums scores[kBlockTiles] = {};
  for (int seen = 0; seen <= queries.block; ++seen) {
    auto& stage = shared.take(seen, queries.block + 1, queries);
    Products::against(scores, q, stage.first, 0);
    Products::template await<0>(scores);
    if (seen == queries.block) mask<true>(scores, 0);
    Floats<2> new_top = top;
#pragma unroll
    for (const Sums& tile : scores) {
#pragma unroll
      for (int i = 0; i < 8; ++i) new_top[i / 2 % 2] = fmaxf(new_top[i / 2 % 2], tile[i]);
    }
    new_top = generate<2>([&](int r) { return max_lanes<4>(new_top[r]); });
    const Floats<2> shrink = power_of_two((top - new_top) * v.scale);
    top = new_top;
    odds_so_far *= shrink;
#pragma unroll
    for (Sums& tile : out) tile *= by_row(shrink);
    Tile odds[kBlockTiles];
#pragma unroll
    for (int n = 0; n < kBlockTiles; ++n) {
      const Sums exact = power_of_two(scores[n] * v.scale - by_row(top * v.scale));
#pragma unroll
      for (int i = 0; i < 8; ++i) odds_so_far[i / 2 % 2] += exact[i];
      odds[n] = pack(exact);
    }
    Products::add_weighted(out, odds, stage.second, 0);
    Products::template await<0>(out);
  }
  const Floats<2> total = SumLanes<4>{}(odds_so_far);
  Pieces<D>(out, by_row(reciprocal(total))).write(queries.in(v.out));
  write_by_row(queries.row_values(v.log_sums),
               generate<2>([&](int r) { return top[r] * v.scale + __log2f(total[r]); }));
}

template <class Products>
__global__ void __launch_bounds__(kThreads, Products::kDim >= 128 ? 2 : 4)
    attention_forward(const __grid_constant__ Views v) {
  if constexpr (Products::kCompiled) attend<Products>(v);
}

}  // namespace
}  // namespace attention

void Attention::launch(CudaContext& context) const {
  using namespace attention;
  const Views views(context, *this);
  for_products(context, shape.head_dim, [&]<class Products> {
    launch_kernel(context, attention_rotate_keys<Products::kDim>,
                  {block_grid<Products>(shape, kv_heads).blocks, kThreads}, views);
    launch_kernel(context, attention_forward<Products>, block_grid<Products>(shape, shape.heads), views);
  });
}

}  // namespace rondo::ops
