// Hopper's instructions for matrix kernels: barriers that count bytes, the tensor copy engine (TMA) and wgmma.
// A kernel that uses them has a body only if kCompiled, and is launched only if CudaContext::hopper.
#pragma once

#include <cuda.h>

#include "kernels/cuda/tile.cuh"

#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || !defined(__CUDA_ARCH__)
#define RONDO_HOPPER 1
#else
#define RONDO_HOPPER 0
#endif

namespace rondo::hopper {

/// Whether the code being compiled is for sm_90a.
inline constexpr bool kCompiled = RONDO_HOPPER;

/// The copy engine moves boxes of 64 x 64 two-byte values, swizzled in shared memory as wgmma wants them.
inline constexpr int kBox = 64;

inline constexpr int kWarpgroup = 4 * kWarp;

/// Must lie on a multiple of 1024 bytes.
using Box = SharedRows<kBox, kBox, Banks::swizzled>;

/// Describes `batch` stacked matrices to the copy engine. Whatever a box covers outside its matrix reads as zeros.
CUtensorMap box_map(const Tensor& matrices, int batch = 1);

/// A box's corner.
struct Corner {
  int row = 0, col = 0;
  int matrix = 0;
};

class Barrier {
 public:
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  /// Arrives, and holds the phase open until `bytes` more have been copied.
  __device__ void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  __device__ void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }

  /// Arrives once this thread's copies (see async_copy.cuh) have landed.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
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

  [[nodiscard]] __device__ unsigned address() { return shared_address(&state_); }

 private:
  std::uint64_t state_;
};

__device__ inline void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

/// Orders this thread's plain accesses before those of the copy engine and wgmma, which go another way.
__device__ inline void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
__device__ inline void publish_global() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

__device__ inline void prefetch_map(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

__device__ inline void copy_box(Box& to, const CUtensorMap& map, Corner at, Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];" ::
          "r"(shared_address(&to)),
      "l"(&map), "r"(at.col), "r"(at.row), "r"(at.matrix), "r"(done.address())
      : "memory");
}

/// One read, delivered to both blocks of a cluster of two.
__device__ inline void broadcast_box(Box& to, const CUtensorMap& map, Corner at, Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(&to)),
      "l"(&map), "r"(at.col), "r"(at.row), "r"(at.matrix), "r"(done.address()), "h"(std::uint16_t{3})
      : "memory");
}

/// A ring of stages between the warp that loads and those that multiply, each a 128 x 64 factor and kRight of 64 x 128.
/// Both sides count the stages that they have been through.
template <int kDepth, int kRight = 1>
struct Pipeline {
  static constexpr int kStages = kDepth;

  struct Stage {
    Box a[2], b[2 * kRight];
  };

  /// By the whole block, before a barrier.
  __device__ void init(int releases_per_stage, int loaders = 1) {
    if (threadIdx.x >= kStages) return;
    full_[threadIdx.x].init(loaders);
    empty_[threadIdx.x].init(releases_per_stage);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  __device__ Stage& await_empty(unsigned count) {
    empty(count).await(static_cast<int>(count / kStages) - 1);
    return stages_[count % kStages];
  }
  __device__ Stage& await_full(unsigned count) {
    full(count).await(static_cast<int>(count / kStages));
    return stages_[count % kStages];
  }
  __device__ Barrier& full(unsigned count) { return full_[count % kStages]; }
  __device__ Barrier& empty(unsigned count) { return empty_[count % kStages]; }

 private:
  Stage stages_[kStages];
  Barrier full_[kStages], empty_[kStages];
};

/// A factor of wgmma: one box, or two that follow each other. With kInnerDown the inner dimension runs down a box's
/// rows instead of along them.
template <bool kInnerDown>
class BoxFactor {
 public:
  __device__ explicit BoxFactor(const Box& box) : start_((shared_address(&box) & 0x3FFFFU) / 16 | kToNextBox) {}

  /// The descriptor of steps 16 `index` to 16 `index` + 16 of the inner dimension.
  [[nodiscard]] __device__ std::uint64_t step(int index) const {
    return kSwizzle128 | kToNextEightRows | (start_ + index * kTile * 2 * (kInnerDown ? kBox : 1) / 16);
  }

 private:
  static constexpr std::uint64_t kSwizzle128 = 1ULL << 62;
  static constexpr std::uint64_t kToNextEightRows = 8ULL * kBox * 2 / 16 << 32;
  static constexpr unsigned kToNextBox = sizeof(Box) / 16 << 16;

  unsigned start_;
};

// A result has 64 rows, of which each of a warpgroup's four warps holds 16, as a row of tiles.

#define RONDO_SUMS(j) \
  "+f"(d[j][0]), "+f"(d[j][1]), "+f"(d[j][2]), "+f"(d[j][3]), "+f"(d[j][4]), "+f"(d[j][5]), "+f"(d[j][6]), "+f"(d[j][7])
#define RONDO_FIRST_32                                                                                             \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, " \
  "%24, %25, %26, %27, %28, %29, %30, %31"
#define RONDO_NARROW_PRODUCT                                                                                         \
  "{ .reg .pred add; setp.ne.b32 add, %32, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" RONDO_FIRST_32 \
  "}, "
#define RONDO_WIDE_PRODUCT(types)                                                                                  \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %66, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32." types     \
               " {" RONDO_FIRST_32                                                                                 \
               ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, " \
               "%51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"                                   \
               "}, %64, %65, add, 1, 1, %67, %68; }"                                                               \
               : RONDO_SUMS(0), RONDO_SUMS(1), RONDO_SUMS(2), RONDO_SUMS(3), RONDO_SUMS(4), RONDO_SUMS(5),         \
                 RONDO_SUMS(6), RONDO_SUMS(7)                                                                      \
               : "l"(a.step(step)), "l"(b.step(step)), "r"(static_cast<int>(add || step > 0)), "n"(int{kDownA}),   \
                 "n"(int{kDownB}))

/// Starts d = a * b, or d += a * b, for 128 columns.
template <class Element, bool kDownA, bool kDownB>
__device__ void start_product(Sums (&d)[8], BoxFactor<kDownA> a, BoxFactor<kDownB> b, bool add) {
#pragma unroll
  for (int step = 0; step < kBox / kTile; ++step) {
    if constexpr (std::is_same_v<Element, Half>) {  // NOLINT(bugprone-branch-clone): it cannot read assembly
      RONDO_WIDE_PRODUCT("f16.f16");
    } else {
      RONDO_WIDE_PRODUCT("bf16.bf16");
    }
  }
}

/// The same for 64 columns of bf16.
template <bool kDownB>
__device__ void start_product(Sums (&d)[4], BoxFactor<false> a, BoxFactor<kDownB> b, bool add) {
#pragma unroll
  for (int step = 0; step < kBox / kTile; ++step) {
    asm volatile(RONDO_NARROW_PRODUCT "%33, %34, add, 1, 1, 0, %35; }"
                 : RONDO_SUMS(0), RONDO_SUMS(1), RONDO_SUMS(2), RONDO_SUMS(3)
                 : "r"(static_cast<int>(add || step > 0)), "l"(a.step(step)), "l"(b.step(step)), "n"(int{kDownB}));
  }
}

/// And with `a` in registers.
template <bool kDownB>
__device__ void start_product(Sums (&d)[4], const Tile (&a)[4], BoxFactor<kDownB> b, bool add) {
#pragma unroll
  for (int step = 0; step < kBox / kTile; ++step) {
    const auto& [r0, r1, r2, r3] = a[step].pairs;
    asm volatile(RONDO_NARROW_PRODUCT "{%33, %34, %35, %36}, %37, add, 1, 1, %38; }"
                 : RONDO_SUMS(0), RONDO_SUMS(1), RONDO_SUMS(2), RONDO_SUMS(3)
                 : "r"(static_cast<int>(add || step > 0)), "r"(r0), "r"(r1), "r"(r2), "r"(r3), "l"(b.step(step)),
                   "n"(int{kDownB}));
  }
}

/// Keeps the compiler from moving its own uses of `d` across this point, which it would take for harmless.
template <int N>
__device__ void pin(Sums (&d)[N]) {
#pragma unroll
  for (int j = 0; j < N; ++j) asm volatile("" : RONDO_SUMS(j)::"memory");
}

#undef RONDO_WIDE_PRODUCT
#undef RONDO_NARROW_PRODUCT
#undef RONDO_FIRST_32
#undef RONDO_SUMS

/// After a thread has written registers that products will use.
__device__ inline void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

}  // namespace rondo::hopper
