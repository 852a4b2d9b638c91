// Elementwise work on a matrix, a thread to each piece of eight columns.
#pragma once

#include "kernels/cuda/launch.cuh"

namespace rondo {

inline constexpr int kPieceThreads = 256;

template <class Work>
__global__ void __launch_bounds__(kPieceThreads, 4) each_piece(Work work) {
  const int index = blockIdx.x * kPieceThreads + threadIdx.x;
  const int row = index / (work.out.cols / 8);
  await_inputs();
  if (row < work.out.rows) work(row, index % (work.out.cols / 8) * 8);
}

/// Calls `work(row, column)` for the start of each piece of `work.out`.
template <class Work>
void launch_pieces(CudaContext& context, const Work& work) {
  launch_kernel(context, each_piece<Work>,
                {ceil_div(work.out.rows * (work.out.cols / 8), kPieceThreads), kPieceThreads}, work);
}

}  // namespace rondo
