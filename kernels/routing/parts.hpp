// Adding up what the experts have for a token, on both backends.
#pragma once

#include "kernels/cpu/math.hpp"
#include "kernels/routing/routing.hpp"
#ifdef __CUDACC__
#include "kernels/cuda/floats.cuh"
#endif

namespace rondo::ops {

inline void add_parts(const Parts& parts, int token, float* sum) {
  const View<const int> slots = parts.slot_of;
  const cpu::In rows = parts.rows;
  for (int i = 0; i < slots.cols; ++i) cpu::add_scaled(sum, 1, rows[slots[token][i]], rows.cols);
}

#ifdef __CUDACC__
struct PartViews {
  PartViews(const Parts& parts) : slot_of(parts.slot_of), rows(parts.rows) {}  // NOLINT(google-explicit-constructor)

  /// Eight columns of the token's sum.
  [[nodiscard]] __device__ Floats8 sum(int token, int col) const {
    constexpr int kAtOnce = 8;
    Floats8 total{};
    for (int first = 0; first < slot_of.cols; first += kAtOnce) {
      int slots[kAtOnce];
      Packed8 pieces[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) slots[i] = slot_of[token][min(first + i, slot_of.cols - 1)];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) pieces[i] = load_once(rows[slots[i]] + col);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) total += unpack(pieces[i]) * (first + i < slot_of.cols ? 1.0F : 0.0F);
    }
    return total;
  }

  View<const int> slot_of;
  View<const Bf16> rows;
};
#endif

}  // namespace rondo::ops
