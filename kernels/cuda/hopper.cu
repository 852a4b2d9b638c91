#include <cudaTypedefs.h>

#include "kernels/cuda/hopper.cuh"

namespace rondo::hopper {

CUtensorMap box_map(const Tensor& matrix) {
  // Looked up at run time: linking the driver would keep the program from starting without one.
  static const auto encode = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  const std::array size{static_cast<cuuint64_t>(matrix.padded_cols), static_cast<cuuint64_t>(matrix.padded_rows)};
  const cuuint64_t pitch = matrix.stride * size_of(matrix.dtype);
  const std::array<cuuint32_t, 2> box{kBox, kBox}, step{1, 1};
  CUtensorMap map{};
  const CUresult status = encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, matrix.address(), size.data(), &pitch,
                                 box.data(), step.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  require(size_of(matrix.dtype) == 2 && status == CUDA_SUCCESS, "the copy engine accepts an aligned two-byte matrix");
  return map;
}

}  // namespace rondo::hopper
