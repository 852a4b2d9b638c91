// One pass holds queries and another holds keys, and each recomputes the probabilities. A single pass would be two
// products cheaper, but would have to add up one side's gradient with atomics, in an order that changes between runs.
// The two run side by side, so that the many short blocks of queries fill in around the few long ones of keys.
#include "kernels/attention/blocks.cuh"

namespace rondo::ops {
namespace attention {
namespace {

struct BackwardViews : Views {
  BackwardViews(const CudaContext& context, const AttentionBackward& op)
      : Views(context, op.forward),
        d_out(context, op.d_out, shape),
        d_qkv(op.d_qkv),
        d_q_gain(op.d_q_gain),
        d_k_gain(op.d_k_gain),
        row_dots(op.row_dots) {}

  Streamed d_out;
  View<Bf16> d_qkv;
  View<float> d_q_gain, d_k_gain, row_dots;
};

/// Takes the gradient of a block of rotated queries or keys back through RoPE and the norm, and writes it and the
/// block's partial of the gain's gradient.
template <int D>
__device__ void write_unrotated(const BackwardViews& v, const Sums (&tiles)[D / kTile], int sequence, int head,
                                int block) {
  const bool query = head < v.shape.heads;
  const Pieces<D> input(BlockIn<D>(v, v.qkv, sequence, head, block));
  const Floats8 gain = load((query ? v.q_gain : v.k_gain)[0] + input.column());
  Pieces<D> gradient(tiles, Sums{} + v.scale / kLog2E);
  Floats8 d_gain{};
#pragma unroll
  for (int i = 0; i < input.kCount; ++i) {
    const Rotation<D> unrotate(v.rope[min(block * kBlock + input.row(i), v.shape.seq_len - 1)], input.column(), -1);
    gradient.at[i] = pack(rms_norm_backward(unpack(input.at[i]), gain, unrotate(unpack(gradient.at[i])), d_gain,
                                            v.shape.channels(), SumLanes<D / 8>{}));
  }
  gradient.write({v, v.d_qkv, sequence, head, block});
  float* partial = (query ? v.d_q_gain : v.d_k_gain)[blockIdx.x * gridDim.y + blockIdx.y];
  sum_columns(shared_memory<float[]>(), d_gain, D / 8, [&](int channel, float sum) { partial[channel] = sum; });
}

/// Of each query's result with its gradient.
template <class Products, int D = Products::kDim>
__global__ void __launch_bounds__(kThreads) attention_row_dots(const __grid_constant__ BackwardViews v) {
  const Queries<Products> queries(v);
  await_inputs(/*start_next=*/false);
  const Pieces<D> out(queries.in(v.out)), d_out(queries.in(v.d_out));
#pragma unroll
  for (int i = 0; i < out.kCount; ++i) {
    const float sum = sum_lanes<D / 8>(dot(unpack(out.at[i]), unpack(d_out.at[i])));
    if (out.column() == 0) queries.row_values(v.row_dots)[out.row(i) % kTile] = sum;
  }
}

template <class Products, int D = Products::kDim>
__device__ void differentiate_queries(const BackwardViews& v) {
  constexpr int kTiles = D / kTile, kSpan = Products::kSpan;
  auto& shared = shared_memory<Shared<Products>>();
  const Queries<Products> queries(v);

  const Sums log_sum = repeat_column(queries.row_values(v.log_sums)),
             row_dot = repeat_column(queries.row_values(v.row_dots));
  shared.prepare();
  shared.await_held(0, queries, [&] {
    queries.in(v.rotated).copy(shared.held(0));
    queries.in(v.d_out).copy(shared.held(1));
  });
  const typename Products::Held q(shared.held(0)), d_out(shared.held(1));

  Sums dq[kTiles] = {};
  Sums p[kSpan] = {}, dp[kSpan] = {};
  for (int seen = 0; seen <= queries.block; ++seen) {
    auto& stage = shared.take(seen, queries.block + 1, queries);
#pragma unroll
    for (int first = 0; first < kBlockTiles; first += kSpan) {
      Products::against(p, q, stage.first, first);
      Products::against(dp, d_out, stage.second, first);
      Products::template await<0>(p);
      Products::template await<0>(dp);
      if (seen == queries.block) mask<true>(p, first);
      Tile d_scores[kSpan];
#pragma unroll
      for (int n = 0; n < kSpan; ++n) d_scores[n] = pack(power_of_two(p[n] * v.scale - log_sum) * (dp[n] - row_dot));
      Products::add_weighted(dq, d_scores, stage.first, first);
      Products::template await<0>(dq);
    }
  }
  write_unrotated<D>(v, dq, queries.sequence, queries.head, queries.block);
  // The keys' kernel started this one only once their common inputs were complete. It must also end first.
  if (blockIdx.x == gridDim.x - 1 && blockIdx.y == gridDim.y - 1) await_inputs(/*start_next=*/false);
}

/// For a kernel that holds a block of keys: blockIdx.x counts the key heads of all sequences. It visits each later
/// block of each of its query heads.
template <class Products>
struct Keys {
  __device__ explicit Keys(const BackwardViews& views) : v(views) {}

  /// Starts to copy the next visit's queries (`first`) and the gradients of their results (`second`).
  __device__ void operator()(int visit) {
    auto& shared = shared_memory<Shared<Products>>();
    shared.fetch(v, visit, sequence, seer, {v.rotated, head}, {v.d_out, head});
    // Not in the warp that drives the copy engine.
    if (const int row = (kThreads - 1 - threadIdx.x) * 4; row < kBlock) {
      copy_piece(shared.log_sums[visit % 2] + row, v.log_sums[sequence * v.shape.heads + head] + seer * kBlock + row);
      copy_piece(shared.row_dots[visit % 2] + row, v.row_dots[sequence * v.shape.heads + head] + seer * kBlock + row);
    }
    if (++head < first_head + group) return;
    head = first_head;
    ++seer;
  }

  const BackwardViews& v;
  int sequence = blockIdx.x / v.kv_heads;
  int group = v.shape.heads / v.kv_heads;
  int first_head = blockIdx.x % v.kv_heads * group;
  int head = first_head, seer = blockIdx.y;  ///< of the next visit
};

/// For the gradient of the block's keys, of its values, or of both.
template <class Products, bool kKeys, bool kValues, int D = Products::kDim>
__device__ void differentiate_keys(const BackwardViews& v) {
  constexpr int kTiles = D / kTile, kSpan = Products::kSpan;
  auto& shared = shared_memory<Shared<Products>>();
  Keys<Products> keys(v);
  const int sequence = keys.sequence, key_head = v.shape.heads + blockIdx.x % v.kv_heads, block = blockIdx.y;
  const int visits = keys.group * (gridDim.y - block);
  const int begin = kValues ? 0 : visits;  // a second pass counts on
  shared.prepare(kValues);
  shared.await_held(begin, keys, [&] {
    BlockIn<D>(v, v.rotated, sequence, key_head, block).copy(shared.held(0));
    if (kKeys) BlockIn<D>(v, v.qkv, sequence, key_head + v.kv_heads, block).copy(shared.held(1));
  });
  const typename Products::Held k(shared.held(0)), values(shared.held(1));

  Sums dk[kTiles] = {}, dv[kTiles] = {};
  Sums p[kSpan] = {}, dp[kSpan] = {};
  for (int visit = begin; visit < begin + visits; ++visit) {
    auto& stage = shared.take(visit, begin + visits, keys);
#pragma unroll
    for (int first = 0; first < kBlockTiles; first += kSpan) {
      Products::against(p, k, stage.first, first);
      if (kKeys) Products::against(dp, values, stage.second, first);
      Products::template await<0>(p);
      Products::template await<0>(dp);
      if (visit < begin + keys.group) mask<false>(p, first);
      Tile rounded[kSpan], d_scores[kSpan];
#pragma unroll
      for (int n = 0; n < kSpan; ++n) {
        const int column = (first + n) * kTile;
        const Sums exact = power_of_two(p[n] * v.scale - repeat_row(shared.log_sums[visit % 2] + column));
        rounded[n] = pack(exact);
        d_scores[n] = pack(exact * (dp[n] - repeat_row(shared.row_dots[visit % 2] + column)));
      }
      if (kValues) Products::add_weighted(dv, rounded, stage.second, first);
      if (kKeys) Products::add_weighted(dk, d_scores, stage.first, first);
      if (kValues) Products::template await<0>(dv);
      if (kKeys) Products::template await<0>(dk);
    }
  }
  if (kValues) Pieces<D>(dv, Sums{} + 1.0F).write({v, v.d_qkv, sequence, key_head + v.kv_heads, block});
  if (kKeys) write_unrotated<D>(v, dk, sequence, key_head, block);
}

template <class Products>
__global__ void __launch_bounds__(kThreads, Products::kResidentBlocks)
    attention_d_queries(const __grid_constant__ BackwardViews v) {
  if constexpr (Products::kCompiled) differentiate_queries<Products>(v);
}

template <class Products>
__global__ void __launch_bounds__(kThreads, std::max(Products::kResidentBlocks - 1, 2))
    attention_d_keys(const __grid_constant__ BackwardViews v) {
  if constexpr (Products::kCompiled) {
    constexpr bool kAtOnce = Products::kDim <= 128;  // or else the two gradients would take all registers
    await_inputs();
    if constexpr (!kAtOnce) differentiate_keys<Products, false, true>(v);
    differentiate_keys<Products, true, kAtOnce>(v);
  }
}

}  // namespace
}  // namespace attention

void AttentionBackward::launch(CudaContext& context) const {
  using namespace attention;
  const BackwardViews views(context, *this);
  const HeadShape& shape = forward.shape;
  for_products(context, shape.head_dim, [&]<class Products> {
    launch_kernel(context, attention_row_dots<Products>, {block_grid<Products>(shape, shape.heads).blocks, kThreads},
                  views);
    launch_kernel(context, attention_d_keys<Products>, block_grid<Products>(shape, forward.kv_heads), views);
    launch_kernel(context, attention_d_queries<Products>, block_grid<Products>(shape, shape.heads), views);
  });
}

}  // namespace rondo::ops
