#include "kernels/collective/nccl.hpp"

#include "kernels/collective/average.hpp"

#if __has_include(<nccl.h>)
#include <dlfcn.h>
#include <nccl.h>

namespace rondo {
namespace {

template <class Function>
Function* find(const char* name) {
  static void* const library = dlopen("libnccl.so.2", RTLD_NOW);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) throw std::invalid_argument(std::string("several GPUs need NCCL: ") + dlerror());
  return reinterpret_cast<Function*>(function);
}

#define RONDO_NCCL(function) find<decltype(function)>(#function)

void check_nccl(ncclResult_t status) {
  if (status != ncclSuccess)
    throw std::runtime_error(std::string("NCCL failed: ") + RONDO_NCCL(ncclGetErrorString)(status));
}

}  // namespace

Nccl::Nccl(const Ranks& ranks) {
  ncclUniqueId id{};
  if (ranks.index == 0) check_nccl(RONDO_NCCL(ncclGetUniqueId)(&id));
  ranks.broadcast(std::as_writable_bytes(std::span(id.internal)));
  check_nccl(RONDO_NCCL(ncclCommInitRank)(&communicator_, ranks.count, id, ranks.index));
}

// Unlike destroying it, this waits for no other rank, which may be gone.
Nccl::~Nccl() { RONDO_NCCL(ncclCommAbort)(communicator_); }  // NOLINT(bugprone-exception-escape): it is loaded

void Nccl::average(std::span<float> on_device, cudaStream_t stream) const {
  check_nccl(RONDO_NCCL(ncclAllReduce)(on_device.data(), on_device.data(), on_device.size(), ncclFloat32, ncclAvg,
                                       communicator_, stream));
}

}  // namespace rondo
#else
rondo::Nccl::Nccl(const Ranks& /*ranks*/) {
  throw std::invalid_argument("several GPUs need NCCL, and this rondo was built without nccl.h");
}
rondo::Nccl::~Nccl() = default;
void rondo::Nccl::average(std::span<float> /*on_device*/, cudaStream_t /*stream*/) const {}
#endif

void rondo::ops::Average::launch(CudaContext& context) const {
  context.nccl().average(std::span(View<float>(values).data, values.size()), context.stream());
}
