#include "kernels/attention/blocks.cuh"

namespace rondo::ops {
namespace attention {
namespace {

constexpr int kRotateThreads = 256;

/// Once per key, instead of once for every block of queries that reads it.
template <int D>
__global__ void attention_rotate(Views v) {
  await_inputs();
  const int token = blockIdx.x * blockDim.y + threadIdx.y;
  const int column = blockIdx.y * D + threadIdx.x * 8;
  const bool inside = token < v.shape.tokens();
  const Floats8 x = unpack(load_packed_if(inside, v.qkv[token] + column));
  const Floats8 gain = load((blockIdx.y < v.shape.heads ? v.q_gain : v.k_gain)[0] + threadIdx.x * 8);
  const Floats8 normed = x * inverse_rms(sum_lanes<D / 8>(dot(x, x)), D) * gain;
  const Floats8 turned = rotate<D>(normed, v.rope[token % v.shape.seq_len], 1);
  if (inside) store(v.rotated[token] + column, turned);
}

template <int D>
__global__ void __launch_bounds__(kThreads) attention_forward(const __grid_constant__ Views v) {
  constexpr int kTiles = D / kTile;
  const Head<D> head(v);
  const int block = gridDim.y - 1 - blockIdx.y;  // the longest first
  await_inputs();
  auto keys = stream_keys(head, block);
  Tile q[kTiles];
  head.queries().fetch(q, block);

  Sums out[kTiles] = {};
  Sums odds_so_far{};
  Floats<2> top{-INFINITY, -INFINITY};
  for (int seen = 0; seen <= block; ++seen) {
    Stage<D>& stage = keys.take(seen);
    Sums scores[kBlockTiles];
#pragma unroll
    for (int n = 0; n < kBlockTiles; ++n) scores[n] = against<D>(q, stage.first, n);
    if (seen == block) {
#pragma unroll
      for (int n = 0; n < kBlockTiles; ++n) scores[n] = causal<true>(scores[n], n);
    }
    Floats<2> new_top = top;
#pragma unroll
    for (const Sums& tile : scores) {
#pragma unroll
      for (int i = 0; i < 8; ++i) new_top[i / 2 % 2] = fmaxf(new_top[i / 2 % 2], tile[i]);
    }
    new_top = generate<2>([&](int r) { return max_lanes<4>(new_top[r]); });
    const Sums shrink = by_row(power_of_two((top - new_top) * score_scale<D>()));
    top = new_top;
    odds_so_far *= shrink;
#pragma unroll
    for (Sums& tile : out) tile *= shrink;
#pragma unroll
    for (int n = 0; n < kBlockTiles; ++n) {
      const Sums odds = power_of_two(scores[n] * score_scale<D>() - by_row(top * score_scale<D>()));
      odds_so_far += odds;
      add_weighted<D>(out, odds, stage.second, n);
    }
  }
  const Floats<2> total = row_totals(odds_so_far);
  head.in(v.out, head.index).write(out, block, by_row(reciprocal(total)));
  write_by_row(v.log_sums[blockIdx.x], block,
               generate<2>([&](int r) { return top[r] * score_scale<D>() + __log2f(total[r]); }));
}

}  // namespace
}  // namespace attention

void Attention::launch(CudaContext& context) const {
  const attention::Views views(*this);
  for_head_dim(shape.head_dim, [&]<int D> {
    const Extent threads(D / 8, attention::kRotateThreads / (D / 8));
    const Extent blocks(ceil_div<int>(shape.tokens(), threads.y), shape.heads + kv_heads);
    launch_kernel(context, attention::attention_rotate<D>, {blocks, threads}, views);
    launch_kernel(context, attention::attention_forward<D>, attention::block_grid<D>(shape), views);
  });
}

}  // namespace rondo::ops
