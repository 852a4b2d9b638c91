// One pass holds queries and another holds keys, and each recomputes the probabilities. A single pass would be two
// products cheaper, but would have to add up one side's gradient with atomics, in an order that changes between runs.
#include "kernels/attention/blocks.cuh"

namespace rondo::ops {
namespace attention {
namespace {

constexpr int kFinishThreads = 256;

struct BackwardViews : Views {
  explicit BackwardViews(const AttentionBackward& op)
      : Views(op.forward),
        d_out(op.d_out),
        d_qkv(op.d_qkv),
        d_heads(op.d_heads),
        d_q_gain(op.d_q_gain),
        d_k_gain(op.d_k_gain),
        row_dots(op.row_dots) {}

  View<Bf16> d_out, d_qkv, d_heads;
  View<float> d_q_gain, d_k_gain, row_dots;
};

template <int D>
__global__ void __launch_bounds__(kThreads) attention_d_queries(const __grid_constant__ BackwardViews v) {
  constexpr int kTiles = D / kTile;
  const Head<D> head(v);
  const int block = gridDim.y - 1 - blockIdx.y;
  await_inputs();
  auto keys = stream_keys(head, block);
  Tile q[kTiles], d_out[kTiles], out[kTiles];
  head.queries().fetch(q, block);
  head.in(v.d_out, head.index).fetch(d_out, block);
  head.in(v.out, head.index).fetch(out, block);
  const float* log_sums = v.log_sums[blockIdx.x] + HeadRows<D>::first_row(block);
  const Sums log_sum = by_row({log_sums[tile_row(0)], log_sums[tile_row(2)]});
  Sums products{};
#pragma unroll
  for (int j = 0; j < kTiles; ++j) products += unpack(out[j]) * unpack(d_out[j]);
  const Floats<2> row_dot = row_totals(products);
  write_by_row(v.row_dots[blockIdx.x], block, row_dot);

  Sums dq[kTiles] = {};
  const auto visit = [&](int seen, auto on_diagonal) {
    Stage<D>& stage = keys.take(seen);
#pragma unroll
    for (int n = 0; n < kBlockTiles; ++n) {
      Sums scores = against<D>(q, stage.first, n);
      if constexpr (on_diagonal) scores = causal<true>(scores, n);
      const Sums p = power_of_two(scores * score_scale<D>() - log_sum);
      add_weighted<D>(dq, p * (against<D>(d_out, stage.second, n) - by_row(row_dot)), stage.first, n);
    }
  };
  for (int seen = 0; seen < block; ++seen) visit(seen, std::false_type{});
  visit(block, std::true_type{});
  head.in(v.d_heads, head.index).write(dq, block, Sums{} + rsqrtf(D));
}

/// A block per query head, not per key head, or there would be too few to fill the chip.
template <int D>
__global__ void __launch_bounds__(kThreads) attention_d_keys(const __grid_constant__ BackwardViews v) {
  constexpr int kTiles = D / kTile;
  const Head<D> head(v);
  const int block = blockIdx.y;
  const auto fetch = [&, q = head.queries(), d_out = head.in(v.d_out, head.index)](Stage<D>& stage, int index) {
    q.copy(stage.first, index);
    d_out.copy(stage.second, index);
    const int row = threadIdx.x * 4;
    if (row >= kBlock) return;
    copy_piece(stage.log_sums + row, v.log_sums[blockIdx.x] + index * kBlock + row);
    copy_piece(stage.row_dots + row, v.row_dots[blockIdx.x] + index * kBlock + row);
  };
  await_inputs();
  BlockStream<D, decltype(fetch)> queries(block, gridDim.y, fetch);
  Tile k[kTiles], values[kTiles];
  head.keys().fetch(k, block);
  head.values().fetch(values, block);

  Sums dk[kTiles] = {};
  Sums dv[kTiles] = {};
  const auto visit = [&](int seer, auto on_diagonal) {
    Stage<D>& stage = queries.take(seer);
#pragma unroll
    for (int n = 0; n < kBlockTiles; ++n) {
      Sums scores = against<D>(k, stage.first, n);
      if constexpr (on_diagonal) scores = causal<false>(scores, n);
      const Sums d_p = against<D>(values, stage.second, n);
      const Sums p = power_of_two(scores * score_scale<D>() - repeat_row(stage.log_sums + n * kTile));
      add_weighted<D>(dv, p, stage.second, n);
      add_weighted<D>(dk, p * (d_p - repeat_row(stage.row_dots + n * kTile)), stage.first, n);
    }
  };
  visit(block, std::true_type{});
  for (int seer = block + 1; seer < gridDim.y; ++seer) visit(seer, std::false_type{});
  head.in(v.d_heads, v.shape.heads + head.index).write(dk, block, Sums{} + rsqrtf(D));
  head.in(v.d_heads, 2 * v.shape.heads + head.index).write(dv, block, Sums{} + 1.0F);
}

/// Adds up the query heads that share a key head, and goes back through RoPE and the norms. A block per head of qkv.
template <int D>
__global__ void attention_unrotate(const __grid_constant__ BackwardViews v) {
  const int heads = v.shape.heads;
  const int head = blockIdx.y;
  const bool query = head < heads;
  const bool value = head >= heads + v.kv_heads;
  const int sources = query ? 1 : heads / v.kv_heads;
  const int first_source = query ? head : heads + (head - heads) * sources;
  const int column = threadIdx.x * 8;
  await_inputs();
  const Floats8 gain = load((query ? v.q_gain : v.k_gain)[0] + column);
  Floats8 d_gain{};
  for (int first = blockIdx.x * blockDim.y; first < v.shape.tokens(); first += gridDim.x * blockDim.y) {
    const int token = first + threadIdx.y;
    const bool inside = token < v.shape.tokens();
    const Packed8 x = load_packed_if(inside && !value, v.qkv[token] + head * D + column);
    Floats8 gradient{};
#pragma unroll 4
    for (int source = first_source; source < first_source + sources; ++source) {
      gradient += unpack(load_packed_if(inside, v.d_heads[token] + source * D + column));
    }
    if (!value) {
      gradient = rotate<D>(gradient, v.rope[token % v.shape.seq_len], -1);
      gradient = rms_norm_backward(unpack(x), gain, gradient, d_gain, D, SumLanes<D / 8>{});
    }
    if (inside) store(v.d_qkv[token] + head * D + column, gradient);
  }
  if (value) return;
  float* partial =
      query ? v.d_q_gain[head * gridDim.x + blockIdx.x] : v.d_k_gain[(head - heads) * gridDim.x + blockIdx.x];
  sum_columns<kFinishThreads>(d_gain, [&](int channel, float sum) { partial[channel] = sum; });
}

}  // namespace
}  // namespace attention

void AttentionBackward::launch(CudaContext& context) const {
  const attention::BackwardViews views(*this);
  const HeadShape& shape = forward.shape;
  for_head_dim(shape.head_dim, [&]<int D> {
    launch_kernel(context, attention::attention_d_queries<D>, attention::block_grid<D>(shape), views);
    launch_kernel(context, attention::attention_d_keys<D>, attention::block_grid<D>(shape), views);
    const Grid grid{Extent(partials_per_head(shape), shape.heads + 2 * forward.kv_heads),
                    {D / 8, attention::kFinishThreads / (D / 8)}};
    launch_kernel(context, attention::attention_unrotate<D>, grid, views);
  });
}

}  // namespace rondo::ops
