// Copies from global to shared memory that pass no register, so that a kernel can load far ahead of its arithmetic.
#pragma once

#include "kernels/cuda/tile.cuh"

namespace rondo {

/// Starts a copy of 16 bytes, or writes zeros without reading unless `inside`.
__device__ inline void copy_piece(void* to, const void* from, bool inside = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(inside ? 16 : 0)
               : "memory");
}

/// Starts this thread's share of a copy by kThreads threads.
template <int kThreads, class T>
__device__ void copy_whole(T& to, const T& from, int thread) {
  static_assert(sizeof(T) % 16 == 0);
  constexpr int kPieces = sizeof(T) / 16;
#pragma unroll
  for (int first = 0; first < kPieces; first += kThreads) {
    if (first + kThreads <= kPieces || first + thread < kPieces) {
      copy_piece(reinterpret_cast<uint4*>(&to) + first + thread,
                 reinterpret_cast<const uint4*>(&from) + first + thread);
    }
  }
}

/// The same for SharedRows, from a matrix of which only the first `rows` rows exist.
template <int kThreads, class Matrix>
__device__ void copy_rows(Matrix& to, const Bf16* from, Index stride, unsigned thread, int rows = Matrix::kRows) {
  constexpr int kPieces = Matrix::kCols / 8;
  constexpr int kRowsAtOnce = kThreads / kPieces;
  static_assert(Matrix::kRows % kRowsAtOnce == 0);
  const int row = thread / kPieces;
  const int column = thread % kPieces * 8;
  from += row * stride + column;
#pragma unroll
  for (int first = 0; first < Matrix::kRows; first += kRowsAtOnce, from += kRowsAtOnce * stride) {
    copy_piece(to.piece(first + row, column), from, rows >= Matrix::kRows || first + row < rows);
  }
}

/// Closes a group of this thread's copies.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most the kPending newest groups of this thread are unfinished.
template <int kPending>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace rondo
