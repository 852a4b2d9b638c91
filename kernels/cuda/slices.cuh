// Matrices with a slice of rows per iteration, for kernels in which blockIdx.x is a token and a warp walks its row.
#pragma once

#include "kernels/cuda/reduce.cuh"

namespace rondo {

/// That a warp takes at a time.
inline constexpr int kWarpColumns = kWarp * 8;

/// The iterations from `begin` up to `end`.
class Slices {
 public:
  __device__ Slices(int tokens, int begin, int end) : tokens_(tokens), begin_(begin), end_(end) {}

  [[nodiscard]] __device__ float share() const { return reciprocal(static_cast<float>(end_ - begin_)); }

  /// The lane's columns, from `first` on, of the token's mean over them. Zeros past the row's end.
  [[nodiscard]] __device__ Floats8 mean(View<Bf16> matrix, int first) const {
    const int column = first + threadIdx.x * 8;
    if (column >= matrix.cols) return {};
    const Bf16* from = matrix[begin_ * tokens_ + blockIdx.x] + column;
    Floats8 sum = load(from);
    if (end_ - begin_ == 1) return sum;
#pragma unroll 3
    for (int n = begin_ + 1; n < end_; ++n) sum += load(from += tokens_ * matrix.stride);
    return sum * share();
  }

  /// Of that mean, by the whole warp.
  [[nodiscard]] __device__ float inverse_rms_of(View<Bf16> matrix) const {
    float squares = 0;
#pragma unroll 2
    for (int first = 0; first < matrix.cols; first += kWarpColumns) {
      const Floats8 x = mean(matrix, first);
      squares += dot(x, x);
    }
    return inverse_rms(sum_lanes<kWarp>(squares), matrix.cols);
  }

 private:
  int tokens_, begin_, end_;
};

/// The logit of a column past the vocabulary. Finite, so that it can be multiplied by its probability of zero.
inline constexpr float kAbsent = -1e30F;

/// The column of the lane's value i.
__device__ inline int column_of(int first, int i) { return first + static_cast<int>(threadIdx.x) * 8 + i; }

__device__ inline Floats8 within_vocabulary(const Floats8& z, int first, int vocab) {
  return first + kWarpColumns <= vocab
             ? z
             : generate<8>([&](int i) { return column_of(first, i) < vocab ? z[i] : kAbsent; });
}

/// To the token's row.
__device__ inline void write_logits(View<float> logits, int first, const Floats8& z) {
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (column_of(first, i) < logits.cols) logits[blockIdx.x][column_of(first, i)] = z[i];
  }
}

}  // namespace rondo
