#include <cub/block/block_reduce.cuh>

#include "kernels/cuda/reduce.cuh"
#include "kernels/sums/sums.hpp"

namespace rondo::ops {
namespace {

constexpr int kThreads = 256;
constexpr int kColumns = SumPartials::kColumns;  // per block: few, since the tallest partials are the narrowest

__global__ void __launch_bounds__(kThreads) sum_rows(View<const float> in, View<float> out, float scale) {
  using Reduce = cub::BlockReduce<float, kThreads>;
  __shared__ Reduce::TempStorage storage;
  await_inputs();
  float sum = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < in.cols; i += kThreads) sum += in[blockIdx.x][i];
  sum = Reduce(storage).Sum(sum);
  if (threadIdx.x == 0) out[0][blockIdx.x] = scale * sum;
}

struct Table {
  struct Entry {
    View<const float> partials;
    View<float> gradient;
    bool accumulate;
  };
  int size;
  int first_block[SumPartials::kMaxEntries];
  Entry entries[SumPartials::kMaxEntries];
};

__global__ void __launch_bounds__(kThreads) sum_partials(const __grid_constant__ Table table) {
  using Reduce = cub::BlockReduce<Floats<kColumns>, kThreads>;
  __shared__ Reduce::TempStorage storage;
  int index = table.size - 1;
  while (table.first_block[index] > blockIdx.x) --index;
  const Table::Entry entry = table.entries[index];
  const int column = (blockIdx.x - table.first_block[index]) * kColumns;
  await_inputs();
  constexpr int kAtOnce = 4;
  Floats<kColumns> sum{};
  for (int first = threadIdx.x; first < entry.partials.rows; first += kAtOnce * kThreads) {
    Floats<kColumns> rows[kAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * kThreads < entry.partials.rows) rows[i] = load(entry.partials[first + i * kThreads] + column);
    }
#pragma unroll
    for (const auto& row : rows) sum += row;
  }
  sum = Reduce(storage).Reduce(sum, [](const auto& a, const auto& b) { return a + b; });
  if (threadIdx.x != 0) return;
  float* out = entry.gradient[0] + column;
#pragma unroll
  for (int i = 0; i < kColumns; ++i) {
    if (column + i < entry.gradient.cols) out[i] = entry.accumulate ? out[i] + sum[i] : sum[i];
  }
}

}  // namespace

void SumRows::launch(CudaContext& context) const {
  launch_kernel(context, sum_rows, {in.rows, kThreads}, in, out, scale);
}

void SumPartials::launch(CudaContext& context) const {
  Table table{};
  int blocks = 0;
  for (const Entry& entry : entries) {
    table.first_block[table.size] = blocks;
    table.entries[table.size++] = {entry.partials, entry.gradient, entry.accumulate};
    blocks += ceil_div(entry.gradient.cols, kColumns);
  }
  launch_kernel(context, sum_partials, {blocks, kThreads}, table);
}

}  // namespace rondo::ops
