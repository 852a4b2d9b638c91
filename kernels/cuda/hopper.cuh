// Hopper's instructions for matrix kernels: barriers that count bytes, the tensor copy engine (TMA) and wgmma.
// Device code that uses them belongs inside `#if RONDO_HOPPER`.
#pragma once

#include <cuda.h>

#include "kernels/cuda/tile.cuh"

#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || !defined(__CUDA_ARCH__)
#define RONDO_HOPPER 1
#else
#define RONDO_HOPPER 0
#endif

namespace rondo::hopper {

/// The copy engine moves boxes of 64 x 64 two-byte values, swizzled in shared memory as wgmma wants them.
inline constexpr int kBox = 64;

struct alignas(1024) Box {
  std::uint16_t values[kBox * kBox];
};

/// Describes a matrix to the copy engine. Whatever a box covers outside it reads as zeros.
CUtensorMap box_map(const Tensor& matrix);

#if RONDO_HOPPER

class Barrier {
 public:
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  /// Arrives, and holds the phase open until `bytes` more have been copied.
  __device__ void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  /// Arrives at this barrier's counterpart in block `rank` of the cluster.
  __device__ void arrive_at(int rank) {
    asm volatile(
        "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
        "  mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(address()),
        "r"(rank)
        : "memory");
  }

  /// Waits until phase number `phase` is complete. Only its parity counts, so phase -1 is complete from the start.
  __device__ void await(int phase) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            address()),
        "r"(phase & 1)
        : "memory");
  }

  [[nodiscard]] __device__ unsigned address() const { return shared_address(&state_); }

 private:
  std::uint64_t state_;
};

__device__ inline void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

__device__ inline void copy_box(Box& to, const CUtensorMap& map, int row, int col, Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          shared_address(&to)),
      "l"(&map), "r"(col), "r"(row), "r"(done.address())
      : "memory");
}

/// One read, delivered to both blocks of a cluster of two.
__device__ inline void broadcast_box(Box& to, const CUtensorMap& map, int row, int col, Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(&to)),
      "l"(&map), "r"(col), "r"(row), "r"(done.address()), "h"(std::uint16_t{3})
      : "memory");
}

/// Names 16 steps of the inner dimension, from 16 `step` on, of one box or of two that follow each other. With
/// kInnerDown the inner dimension runs down the rows of a box instead of along them.
template <bool kInnerDown>
__device__ std::uint64_t describe(const Box& box, int step) {
  constexpr std::uint64_t kSwizzle128 = 1ULL << 62;
  constexpr std::uint64_t kToNextEightRows = 8ULL * kBox * 2 / 16 << 32;
  constexpr std::uint64_t kToNextBox = sizeof(Box) / 16 << 16;
  const unsigned start = shared_address(&box) + step * kTile * 2 * (kInnerDown ? kBox : 1);
  return kSwizzle128 | kToNextEightRows | kToNextBox | (start & 0x3FFFFU) / 16;
}

/// A 64 x 128 result, of which each of a warpgroup's four warps holds 16 rows.
using WideSums = Sums[8];

#define RONDO_SUMS(j) \
  "+f"(d[j][0]), "+f"(d[j][1]), "+f"(d[j][2]), "+f"(d[j][3]), "+f"(d[j][4]), "+f"(d[j][5]), "+f"(d[j][6]), "+f"(d[j][7])

/// Starts d = a * b, or d += a * b, on the whole warpgroup.
template <bool kInnerDownB>
__device__ void start_product(WideSums& d, std::uint64_t a, std::uint64_t b, bool add) {
  asm volatile(
      "{ .reg .pred add; setp.ne.b32 add, %66, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, "
      "%24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, "
      "%46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
      "}, %64, %65, add, 1, 1, 0, %67; }"
      : RONDO_SUMS(0), RONDO_SUMS(1), RONDO_SUMS(2), RONDO_SUMS(3), RONDO_SUMS(4), RONDO_SUMS(5), RONDO_SUMS(6),
        RONDO_SUMS(7)
      : "l"(a), "l"(b), "r"(static_cast<int>(add)), "n"(static_cast<int>(kInnerDownB)));
}

/// Keeps the compiler from moving reads of `d` above the wait for its products.
__device__ inline void settle(WideSums& d) {
#pragma unroll
  for (int j = 0; j < 8; ++j) asm volatile("" : RONDO_SUMS(j)::"memory");
}

#undef RONDO_SUMS

__device__ inline void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

#endif

}  // namespace rondo::hopper
