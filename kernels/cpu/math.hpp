// The small float32 functions that the CPU ops are composed from.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/op.hpp"

namespace rondo::cpu {

using In = View<const float>;
using Out = View<float>;

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

inline float silu(float x) { return x * sigmoid(x); }

inline float silu_slope(float x) {
  const float s = sigmoid(x);
  return s * (1 + x * (1 - s));
}

inline float dot(const float* a, const float* b, int n) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < n; ++i) sum += a[i] * b[i];
  return sum;
}

/// y += factor * x
inline void add_scaled(float* y, float factor, const float* x, int n) {
#pragma omp simd
  for (int i = 0; i < n; ++i) y[i] += factor * x[i];
}

inline void scale(float* x, float factor, int n) {
  for (int i = 0; i < n; ++i) x[i] *= factor;
}

inline void clear(Out matrix) {
  for (int row = 0; row < matrix.rows; ++row) std::fill_n(matrix[row], matrix.padded_cols, 0.0F);
}

/// Turns x into probabilities, and returns the log of the sum of its exponentials.
inline float softmax(float* x, int n) {
  const float top = *std::max_element(x, x + n);
  float sum = 0;
  for (int i = 0; i < n; ++i) {
    x[i] = std::exp(x[i] - top);
    sum += x[i];
  }
  scale(x, 1 / sum, n);
  return top + std::log(sum);
}

/// Here and below, `padding` of the n values are zeros that do not count.
inline float inverse_rms(const float* x, int n, int padding = 0) {
  return 1 / std::sqrt(dot(x, x, n) / static_cast<float>(n - padding) + kNormEpsilon);
}

inline void rms_norm(const float* x, const float* gain, float* y, int n, int padding = 0) {
  const float r = inverse_rms(x, n, padding);
  for (int i = 0; i < n; ++i) y[i] = x[i] * r * gain[i];
}

/// Turns `gradient` from that of rms_norm's output into that of its input, and adds to `d_gain`.
inline void rms_norm_backward(const float* x, const float* gain, float* gradient, float* d_gain, int n,
                              int padding = 0) {
  const float r = inverse_rms(x, n, padding);
  for (int i = 0; i < n; ++i) {
    d_gain[i] += gradient[i] * x[i] * r;
    gradient[i] *= gain[i] * r;
  }
  add_scaled(gradient, -dot(gradient, x, n) * r * r / static_cast<float>(n - padding), x, n);
}

/// out = weight * silu(gate) * up, where `both` is n gates and then n ups.
inline void swiglu(const float* both, float weight, float* out, int n) {
  for (int i = 0; i < n; ++i) out[i] = silu(both[i]) * both[n + i] * weight;
}

/// Replaces `both` by its gradient.
inline void swiglu_backward(float* both, float weight, const float* d_out, int n) {
  for (int i = 0; i < n; ++i) {
    const float gate = both[i];
    both[i] = weight * d_out[i] * both[n + i] * silu_slope(gate);
    both[n + i] = weight * d_out[i] * silu(gate);
  }
}

/// Rotates the halves of a head against each other; `direction` -1 undoes it.
inline void rotate(float* x, const float* rope, int head_dim, float direction) {
  const int half = head_dim / 2;
  for (int i = 0; i < half; ++i) {
    const float a = x[i];
    const float b = x[half + i];
    const float sine = direction * rope[half + i];
    x[i] = a * rope[i] - b * sine;
    x[half + i] = b * rope[i] + a * sine;
  }
}

inline float inverse_length(const float* x, int n) { return 1 / std::sqrt(dot(x, x, n) + kNormEpsilon); }

/// A token's mean over iterations `begin` up to `end`, in a matrix with a slice of `tokens` rows for each.
inline std::vector<float> mean_of_slices(In matrix, int tokens, int token, int begin, int end) {
  std::vector<float> mean(matrix.cols);
  for (int n = begin; n < end; ++n)
    add_scaled(mean.data(), 1 / static_cast<float>(end - begin), matrix[n * tokens + token], matrix.cols);
  return mean;
}

/// `rows` x `cols` of a matrix, from (`row`, `col`) on.
template <class T>
View<T> block(View<T> matrix, int row, int col, int rows, int cols) {
  return {matrix[row] + col, rows, cols, cols, matrix.stride};
}

struct Factor {
  template <class T>
  Factor(View<T> view, bool transpose = false)  // NOLINT(google-explicit-constructor)
      : matrix{view.data, view.rows, view.cols, view.padded_cols, view.stride}, transposed(transpose) {}

  In matrix;
  bool transposed;
};

/// out = alpha * a * b + beta * out, on the BLAS.
void multiply(const Factor& a, const Factor& b, Out out, float alpha = 1, float beta = 0);

}  // namespace rondo::cpu
