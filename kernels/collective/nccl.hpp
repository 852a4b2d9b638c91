// NCCL, loaded only when several GPUs train together, so that one needs no such library.
#pragma once

#include "kernels/collective/ranks.hpp"
#include "kernels/cuda/context.hpp"

struct ncclComm;  // NOLINT(readability-identifier-naming): NCCL's own name

namespace rondo {

class Nccl {
 public:
  /// By all ranks at once, each with its own GPU current.
  explicit Nccl(const Ranks& ranks);
  ~Nccl();
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;

  void average(std::span<float> on_device, cudaStream_t stream) const;

 private:
  ncclComm* communicator_ = nullptr;
};

}  // namespace rondo
