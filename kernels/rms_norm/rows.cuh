// Blocks that normalize whole rows: thread (x, y) holds eight columns of the block's row y.
#pragma once

#include "kernels/cuda/reduce.cuh"
#include "kernels/rms_norm/rms_norm.hpp"

namespace rondo::ops {

inline constexpr int kMaxRowThreads = kMaxNormWidth / 8;

inline Extent row_block(int width, int threads = kMaxRowThreads) {
  const int across = round_up(width / 8, kWarp);
  return {across, std::max(threads / across, 1)};
}

/// Sums over the threads of a row. The whole block must call it.
struct SumRow {
  template <int N>
  __device__ Floats<N> operator()(const Floats<N>& x) const {
    __shared__ Floats<N> of_warps[kMaxRowThreads / kWarp];
    Floats<N> sum = SumLanes<kWarp>{}(x);
    const int warps = blockDim.x / kWarp;
    if (warps == 1) return sum;
    Floats<N>* of_row = &of_warps[threadIdx.y * warps];
    if (threadIdx.x % kWarp == 0) of_row[threadIdx.x / kWarp] = sum;
    __syncthreads();
    sum = of_row[0];
    for (int warp = 1; warp < warps; ++warp) sum += of_row[warp];
    __syncthreads();
    return sum;
  }
};

/// A thread's columns of one row. Outside the matrix it reads zeros and writes nothing.
class RowPiece {
 public:
  __device__ RowPiece(int row, int rows, int width) : row_(row), inside_(row < rows && column() < width) {}

  __device__ static int column() { return threadIdx.x * 8; }

  [[nodiscard]] __device__ bool inside() const { return inside_; }

  /// Of a parameter with one row. Zeros if it is absent.
  __device__ static Floats8 of(View<const float> vector) {
    return column() < vector.cols ? load(vector[0] + column()) : Floats8{};
  }

  template <class T>
  __device__ Packed8 read(View<T> matrix) const {
    return load_packed_if(inside_ && matrix, matrix[row_] + column());
  }

  __device__ void prefetch(View<const Bf16> matrix) const {
    if (inside_ && matrix && threadIdx.x % 8 == 0) rondo::prefetch(matrix[row_] + column());
  }

  __device__ void write(View<Bf16> matrix, const Packed8& x) const {
    if (inside_) store(matrix[row_] + column(), x);
  }

 private:
  int row_;
  bool inside_;
};

/// Writes the block's sum of `x` as its row of `partials`.
__device__ inline void write_partial(View<float> partials, const Floats8& x) {
  __shared__ __align__(16) float cells[kMaxRowThreads * 8];
  sum_columns(cells, x, blockDim.x, [&](int column, float sum) {
    if (column < partials.cols) partials[blockIdx.x][column] = sum;
  });
}

}  // namespace rondo::ops
