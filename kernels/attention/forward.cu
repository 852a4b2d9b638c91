#include "kernels/attention/blocks.cuh"

namespace rondo::ops {
namespace attention {
namespace {

constexpr int kRotateThreads = 128;
constexpr int kRotateHeads = 5;  // per thread, so that a position's angles, which outweigh a head, are read less often

/// Once per key, instead of once for every block of queries that reads it.
template <int D>
__global__ void attention_rotate(Views v) {
  await_inputs(/*start_next=*/false);
  const int token = blockIdx.x * blockDim.y + threadIdx.y;
  const int column = threadIdx.x * 8;
  const int first = blockIdx.y * kRotateHeads;
  const auto inside = [&](int head) { return token < v.shape.tokens() && head < v.shape.heads + v.kv_heads; };
  Packed8 heads[kRotateHeads];
#pragma unroll
  for (int i = 0; i < kRotateHeads; ++i)
    heads[i] = load_packed_if(inside(first + i), v.qkv[token] + (first + i) * D + column);
  const Rotation<D> rotate(v.rope[token % v.shape.seq_len], column, 1);
#pragma unroll
  for (int i = 0; i < kRotateHeads; ++i) {
    const Floats8 gain = load((first + i < v.shape.heads ? v.q_gain : v.k_gain)[0] + column);
    const Floats8 turned = rotate.normalized(unpack(heads[i]), gain, v.shape.channels());
    if (inside(first + i)) store(v.rotated[token] + (first + i) * D + column, turned);
  }
}

template <class Products, int D = Products::kDim>
__device__ void attend(const Views& v) {
  auto& shared = shared_memory<Shared<D>>();
  const Queries<D> queries(v);
  await_inputs(/*start_next=*/false);
  queries.in(v.rotated).copy(shared.held(0));
  await_held<Products>(queries);
  const typename Products::Held q(shared.held(0));

  Sums out[D / kTile] = {};
  Floats<2> odds_so_far{};
  Floats<2> top{-INFINITY, -INFINITY};
  Sums scores[kBlockTiles] = {};
  for (int seen = 0; seen <= queries.block; ++seen) {
    auto& stage = take_stage<Products>(seen, queries.block + 1, queries);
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
  const Views views(*this);
  for_products(context, shape.head_dim, [&]<class Products> {
    constexpr int D = Products::kDim;
    const Extent threads(D / 8, kRotateThreads / (D / 8));
    const Extent blocks(ceil_div<int>(shape.tokens(), threads.y), ceil_div(shape.heads + kv_heads, kRotateHeads));
    launch_kernel(context, attention_rotate<D>, {blocks, threads}, views);
    launch_kernel(context, attention_forward<Products>, block_grid<D>(shape, shape.heads), views);
  });
}

}  // namespace rondo::ops
