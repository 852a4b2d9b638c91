#pragma once

#include <array>

#include "kernels/cuda/context.hpp"
#include "kernels/op.hpp"

namespace rondo {

inline constexpr int kWarp = 32;

/// A dim3 that can be written with the signed sizes that rondo uses.
struct Extent : dim3 {
  Extent(Index across, Index down = 1) : dim3(across, down) {}  // NOLINT(google-explicit-constructor)
};

struct Grid {
  Extent blocks;
  Extent threads;
  int shared_bytes = 0;
};

/// Every kernel calls this before it touches global memory: it may have been started before its inputs are complete.
/// From then on the next kernel may be started in turn, to wait at its own call. That is a loss where this one leaves
/// room that another branch could use, or where the next has few, long blocks, which would crowd together.
__device__ inline void await_inputs([[maybe_unused]] bool start_next = true) {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  if (start_next) cudaTriggerProgrammaticLaunchCompletion();
#endif
}

/// The block's dynamic shared memory, as a T.
template <class T>
__device__ T& shared_memory() {
  extern __shared__ __align__(1024) unsigned char shared_bytes[];
  return *reinterpret_cast<T*>(shared_bytes);
}

/// Enqueues a kernel. Tensors convert to the views that it takes, which checks their types.
template <class... Parameters>
void launch_kernel(CudaContext& context, void (*kernel)(Parameters...), Grid grid,
                   std::type_identity_t<Parameters>... arguments) {
  require(context.hopper() || grid.shared_bytes <= CudaContext::kPortableSharedBytes,
          "a portable kernel uses at most 99 KB of shared memory");
  if (grid.shared_bytes > 0) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes));
  }
  cudaLaunchAttribute overlap{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = grid.blocks,
                                  .blockDim = grid.threads,
                                  .dynamicSmemBytes = static_cast<std::size_t>(grid.shared_bytes),
                                  .stream = context.stream(),
                                  .attrs = &overlap,
                                  .numAttrs = context.overlaps_launches() ? 1U : 0U};
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

/// Calls `launch.template operator()<head_dim>()`.
template <int kWidest = 128, class Launch>
void for_head_dim(int head_dim, Launch launch) {
  if (head_dim == kWidest) return launch.template operator()<kWidest>();
  require(kWidest > 32, "a head is stored in a power of two of channels, from 32 on");
  if constexpr (kWidest > 32) for_head_dim<kWidest / 2>(head_dim, launch);
}

}  // namespace rondo
