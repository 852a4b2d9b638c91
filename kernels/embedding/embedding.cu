#include <thrust/binary_search.h>
#include <thrust/execution_policy.h>

#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "kernels/cuda/reduce.cuh"
#include "kernels/embedding/embedding.hpp"

namespace rondo::ops {
namespace {

constexpr int kThreads = 256;
constexpr int kColumns = 64;  // per block of the backward pass: narrow, since one token can be a fifth of a text

__global__ void embed(View<const int> tokens, View<const Bf16> table, View<Bf16> out) {
  await_inputs();
  const int piece = blockIdx.x * kThreads + threadIdx.x;
  const int row = piece / (out.cols / 8);
  const int column = piece % (out.cols / 8) * 8;
  if (row < out.rows) store(out[row] + column, load_packed(table[tokens[0][row]] + column));
}

__global__ void find_starts(const int* sorted, int count, View<int> starts) {
  await_inputs();
  const int token = blockIdx.x * kThreads + threadIdx.x;
  if (token >= starts.cols) return;
  starts[0][token] = static_cast<int>(thrust::lower_bound(thrust::seq, sorted, sorted + count, token) - sorted);
}

__global__ void embed_backward(View<const int> positions, View<const int> starts, View<const Bf16> d_out,
                               View<float> d_table, bool accumulate) {
  await_inputs();
  const int token = blockIdx.x;
  const int first = blockIdx.y * kColumns;
  const int mine = first + threadIdx.x * 8;
  const int end = mine < d_out.cols ? starts[0][token + 1] : 0;
  Floats8 sum{};
#pragma unroll 8
  for (int i = starts[0][token] + threadIdx.y; i < end; i += kThreads * 8 / kColumns) {
    sum += load(d_out[positions[0][i]] + mine);
  }
  sum_columns<kThreads>(sum, [&](int column, float total) {
    if (first + column >= d_table.cols) return;
    float& out = d_table[token][first + column];
    out = accumulate ? out + total : total;
  });
}

}  // namespace

void Embed::launch(CudaContext& context) const {
  launch_kernel(context, embed, {ceil_div(out.rows * (out.cols / 8), kThreads), kThreads}, tokens, table, out);
}

void GroupTokens::launch(CudaContext& context) const {
  int* sorted = reinterpret_cast<int*>(scratch.address());
  const Index sorted_bytes = round_up(tokens.bytes(), 256);
  std::size_t room = scratch.bytes() - sorted_bytes;  // CUB fails if it needs more
  const auto bits = static_cast<int>(std::bit_width(static_cast<unsigned>(starts.cols - 2)));
  check(cub::DeviceRadixSort::SortPairs(scratch.address() + sorted_bytes, room, View<const int>(tokens).data, sorted,
                                        View<const int>(counting).data, View<int>(positions).data, tokens.cols, 0, bits,
                                        context.stream()));
  launch_kernel(context, find_starts, {ceil_div(starts.cols, kThreads), kThreads}, sorted, tokens.cols, starts);
}

void EmbedBackward::launch(CudaContext& context) const {
  const Grid grid{Extent(d_table.rows, ceil_div(d_table.cols, kColumns)), {kColumns / 8, kThreads * 8 / kColumns}};
  launch_kernel(context, embed_backward, grid, positions, starts, d_out, d_table, accumulate);
}

}  // namespace rondo::ops
