#include <cub/block/block_reduce.cuh>

#include "kernels/cuda/reduce.cuh"
#include "kernels/sums/sums.hpp"

namespace rondo::ops {
namespace {

constexpr int kThreads = 512;
constexpr int kColumns = 32;  // of a gradient, per block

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
    int first_block;
    bool accumulate;
  };
  Entry entries[SumPartials::kMaxEntries];
  int size;
};

__global__ void __launch_bounds__(kThreads) sum_partials(const __grid_constant__ Table table) {
  int index = table.size - 1;
  while (table.entries[index].first_block > blockIdx.x) --index;
  const Table::Entry& entry = table.entries[index];
  await_inputs();
  const int first = (blockIdx.x - entry.first_block) * kColumns;
  const int mine = first + threadIdx.x * 4;
  Floats<4> sum{};
  if (mine < entry.gradient.cols) {
#pragma unroll 8
    for (int row = threadIdx.y; row < entry.partials.rows; row += blockDim.y)
      sum += load<4>(entry.partials[row] + mine);
  }
  sum_columns<kThreads>(sum, [&](int column, float total) {
    if (first + column >= entry.gradient.cols) return;
    float& out = entry.gradient[0][first + column];
    out = entry.accumulate ? out + total : total;
  });
}

}  // namespace

void SumRows::launch(CudaContext& context) const {
  launch_kernel(context, sum_rows, {in.rows, kThreads}, in, out, scale);
}

void SumPartials::launch(CudaContext& context) const {
  Table table{};
  int blocks = 0;
  for (const Entry& entry : entries) {
    table.entries[table.size++] = {entry.partials, entry.gradient, blocks, entry.accumulate};
    blocks += ceil_div(entry.gradient.cols, kColumns);
  }
  launch_kernel(context, sum_partials, {blocks, {kColumns / 4, kThreads * 4 / kColumns}}, table);
}

}  // namespace rondo::ops
