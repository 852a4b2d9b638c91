#include <stdexcept>
#include <string>

#include "kernels/collective/nccl.hpp"
#include "kernels/cuda/context.hpp"
#include "kernels/gemm/blas.hpp"

namespace rondo {
namespace {

/// Compiled like every other kernel, so its attributes tell which of the build's architectures this GPU runs.
__global__ void probe() {}

}  // namespace

void check(cudaError_t status, std::source_location where) {
  if (status == cudaSuccess) return;
  const std::string file = where.file_name();
  throw std::runtime_error("CUDA failed at " + file.substr(file.rfind('/') + 1) + ":" + std::to_string(where.line()) +
                           ": " + cudaGetErrorString(status));
}

CudaContext::CudaContext(int device, bool portable, const Ranks* ranks) {
  check(cudaSetDevice(device));
  check(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, device));
  int major = 0;
  int minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
  const int architecture = 10 * major + minor;

  cudaFuncAttributes compiled{};
  const cudaError_t status = cudaFuncGetAttributes(&compiled, probe);
  if (status == cudaErrorNoKernelImageForDevice) {
    throw std::invalid_argument("this build has no code for sm_" + std::to_string(architecture) +
                                "; add it to RONDO_CUDA_ARCHITECTURES, or use --device cpu");
  }
  check(status);
  hopper_ = !portable && architecture == 90 && compiled.ptxVersion == 90;
  overlaps_launches_ = !portable && compiled.ptxVersion >= 90;

  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  stream_.reset(stream);
  blas_ = std::make_unique<Blas>(architecture, multiprocessors_);
  if (ranks != nullptr) nccl_ = std::make_unique<Nccl>(*ranks);
}

CudaContext::~CudaContext() = default;

}  // namespace rondo
