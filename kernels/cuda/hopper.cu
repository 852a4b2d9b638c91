#include <cudaTypedefs.h>

#include "kernels/cuda/hopper.cuh"

namespace rondo::hopper {

CUtensorMap box_map(const Tensor& matrices, int batch) {
  // Looked up at run time: linking the driver would keep the program from starting without one.
  static const auto encode = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  const Tensor matrix = matrices.padded().slice(0, batch);
  const auto wide = [](Index size) { return static_cast<cuuint64_t>(size); };
  const std::array size{wide(matrix.cols), wide(matrix.rows), wide(batch)};
  const Index row_bytes = matrix.stride * size_of(matrix.dtype);
  const std::array pitch{wide(row_bytes), wide(row_bytes * matrix.rows)};
  const std::array<cuuint32_t, 3> box{kBox, kBox, 1}, step{1, 1, 1};
  CUtensorMap map{};
  const CUresult status = encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, matrix.address(), size.data(), pitch.data(),
                                 box.data(), step.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  require(size_of(matrix.dtype) == 2 && status == CUDA_SUCCESS, "the copy engine accepts an aligned two-byte matrix");
  return map;
}

}  // namespace rondo::hopper
