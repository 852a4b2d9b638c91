// The GPU that ops are launched on.
#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <source_location>
#include <type_traits>

namespace rondo {

/// Throws a std::runtime_error that names the caller unless `status` is success.
void check(cudaError_t status, std::source_location where = std::source_location::current());

template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { kRelease(handle); }
};

/// A handle of the CUDA runtime or a library, released by `kRelease`.
template <class Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

class Blas;
class Nccl;
class Ranks;

class CudaContext {
 public:
  /// The most shared memory that a block may use on every supported GPU.
  static constexpr int kPortableSharedBytes = 99 * 1024;

  /// With `portable`, ops take the path of other GPUs on a Hopper too.
  CudaContext(int device, bool portable, const Ranks* ranks = nullptr);
  ~CudaContext();
  CudaContext(const CudaContext&) = delete;
  CudaContext& operator=(const CudaContext&) = delete;

  [[nodiscard]] cudaStream_t stream() const { return stream_.get(); }
  [[nodiscard]] Blas& blas() const { return *blas_; }
  /// Only with `ranks`.
  [[nodiscard]] Nccl& nccl() const { return *nccl_; }
  [[nodiscard]] int multiprocessors() const { return multiprocessors_; }
  /// Whether kernels may use wgmma, TMA, clusters and all of Hopper's shared memory.
  [[nodiscard]] bool hopper() const { return hopper_; }
  /// Whether a kernel may be scheduled while the one before it drains (programmatic dependent launch).
  [[nodiscard]] bool overlaps_launches() const { return overlaps_launches_; }

 private:
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::unique_ptr<Blas> blas_;
  std::unique_ptr<Nccl> nccl_;
  int multiprocessors_ = 0;
  bool hopper_ = false;
  bool overlaps_launches_ = false;
};

}  // namespace rondo
