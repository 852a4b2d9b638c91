#include <thrust/binary_search.h>
#include <thrust/execution_policy.h>

#include <bit>
#include <cub/block/block_radix_sort.cuh>

#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/embedding/embedding.hpp"

namespace rondo::ops {
namespace {

constexpr int kThreads = 256;
constexpr int kColumns = 64;  // per block of the backward pass: narrow, since one token can be a fifth of a text

struct EmbedPiece {
  View<const int> tokens;
  View<const Bf16> table;
  View<Bf16> out;

  __device__ void operator()(int row, int col) const {
    store(out[row] + col, load_packed(table[tokens[0][row]] + col));
  }
};

constexpr int kSortThreads = 512;

__global__ void __launch_bounds__(kSortThreads)
    group_tokens(View<const int> tokens, View<int> positions, View<int> starts, int bits) {
  constexpr int kEach = GroupTokens::kStretch / kSortThreads;
  using Sort = cub::BlockRadixSort<unsigned, kSortThreads, kEach, int>;
  __shared__ union {
    Sort::TempStorage sort;
    int sorted[GroupTokens::kStretch];
  } shared;
  const int first = blockIdx.x * GroupTokens::kStretch;
  const int count = min(tokens.cols - first, GroupTokens::kStretch);
  await_inputs();
  unsigned ids[kEach];
  int order[kEach];
  for (int i = 0; i < kEach; ++i) {
    order[i] = first + threadIdx.x * kEach + i;
    ids[i] = order[i] < tokens.cols ? tokens[0][order[i]] : ~0U;  // the sort is stable, so these stay last
  }
  Sort(shared.sort).SortBlockedToStriped(ids, order, 0, bits);
  __syncthreads();
  for (int i = 0; i < kEach; ++i) {
    const int rank = i * kSortThreads + threadIdx.x;
    shared.sorted[rank] = static_cast<int>(ids[i]);
    if (rank < count) positions[0][first + rank] = order[i];
  }
  __syncthreads();
  for (int token = threadIdx.x; token < starts.cols; token += kSortThreads) {
    const int* found = thrust::lower_bound(thrust::seq, shared.sorted, shared.sorted + count, token);
    starts[blockIdx.x][token] = first + static_cast<int>(found - shared.sorted);
  }
}

__global__ void embed_backward(View<const int> positions, View<const int> starts, View<const Bf16> d_out,
                               View<float> d_table, bool accumulate) {
  await_inputs();
  const int token = blockIdx.x;
  const int first = blockIdx.y * kColumns;
  const int mine = first + threadIdx.x * 8;
  constexpr int kAtOnce = 8;
  constexpr int kRows = kThreads * 8 / kColumns;
  bool occurs = false;
  for (int stretch = 0; stretch < starts.rows; ++stretch) occurs |= starts[stretch][token] < starts[stretch][token + 1];
  if (!occurs && accumulate) return;
  Floats8 sum{};
  for (int stretch = 0; stretch < starts.rows; ++stretch) {
    const int end = mine < d_out.cols ? starts[stretch][token + 1] : 0;
    for (int next = starts[stretch][token] + threadIdx.y; next < end; next += kAtOnce * kRows) {
      int rows[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) rows[i] = next + i * kRows < end ? positions[0][next + i * kRows] : -1;
      Packed8 pieces[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) pieces[i] = load_packed_if(rows[i] >= 0, d_out[rows[i]] + mine);
#pragma unroll
      for (const Packed8& piece : pieces) sum += unpack(piece);
    }
  }
  __shared__ __align__(16) float cells[kThreads * 8];
  sum_columns(cells, sum, kColumns / 8, [&](int column, float total) {
    if (first + column >= d_table.cols) return;
    float& out = d_table[token][first + column];
    out = accumulate ? out + total : total;
  });
}

}  // namespace

void Embed::launch(CudaContext& context) const { launch_pieces(context, EmbedPiece{tokens, table, out}); }

void GroupTokens::launch(CudaContext& context) const {
  const auto bits = static_cast<int>(std::bit_width(static_cast<unsigned>(starts.cols - 2)));
  launch_kernel(context, group_tokens, {starts.rows, kSortThreads}, tokens, positions, starts, bits);
}

void EmbedBackward::launch(CudaContext& context) const {
  const Grid grid{Extent(d_table.rows, ceil_div(d_table.cols, kColumns)), {kColumns / 8, kThreads * 8 / kColumns}};
  launch_kernel(context, embed_backward, grid, positions, starts, d_out, d_table, accumulate);
}

}  // namespace rondo::ops
