#include "kernels/gemm/blas.hpp"

#include <sstream>

namespace rondo {
namespace {

void check_blas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw std::runtime_error(std::string("cuBLASLt failed: ") + cublasLtGetStatusString(status));
  }
}

cudaDataType data_type(const Tensor& tensor) {
  if (tensor.dtype == DType::f32) return CUDA_R_32F;
  return tensor.dtype == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

/// cuBLASLt is column-major, so it is handed out^T = b^T a^T.
struct Description {
  Description(const ops::Gemm& gemm, std::int32_t multiprocessors)
      : left(layout(gemm.b.tensor, gemm.batch)),
        right(layout(gemm.a.tensor, gemm.batch)),
        addend(layout(gemm.addend ? gemm.addend : gemm.out, gemm.batch)),
        out(layout(gemm.out, gemm.batch)) {
    check_blas(cublasLtMatmulDescInit(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    check_blas(cublasLtMatmulDescSetAttribute(&product, CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, &multiprocessors,
                                              sizeof(multiprocessors)));
    for (const auto& [attribute, transposed] : {std::pair{CUBLASLT_MATMUL_DESC_TRANSA, gemm.b.transposed},
                                                std::pair{CUBLASLT_MATMUL_DESC_TRANSB, gemm.a.transposed}}) {
      const cublasOperation_t form = transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
      check_blas(cublasLtMatmulDescSetAttribute(&product, attribute, &form, sizeof(form)));
    }
  }

  static cublasLtMatrixLayoutOpaque_t layout(const Tensor& tensor, int batch) {
    cublasLtMatrixLayoutOpaque_t result{};
    const int rows = tensor.padded_rows / batch;
    const Index batch_stride = rows * tensor.stride;
    check_blas(cublasLtMatrixLayoutInit(&result, data_type(tensor), tensor.padded_cols, rows, tensor.stride));
    check_blas(cublasLtMatrixLayoutSetAttribute(&result, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof(batch)));
    check_blas(cublasLtMatrixLayoutSetAttribute(&result, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &batch_stride,
                                                sizeof(batch_stride)));
    return result;
  }

  cublasLtMatmulDescOpaque_t product{};
  cublasLtMatrixLayoutOpaque_t left, right, addend, out;
};

int tuned_suggestion(const std::string& key) {
  static const std::map<std::string, int> table = {
#include "kernels/gemm/tuned.inc"
  };
  const auto found = table.find(key);
  return found == table.end() ? 0 : found->second;
}

}  // namespace

Blas::Blas(int architecture, int multiprocessors) : architecture_(architecture), multiprocessors_(multiprocessors) {
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle));
  handle_.reset(handle);
}

int Blas::planned_on(const ops::Gemm& gemm) const {
  return gemm.chip_share < 1
             ? round_up(1 + static_cast<int>(gemm.chip_share * static_cast<float>(multiprocessors_ - 1)), 4)
             : 0;
}

std::string Blas::key(const ops::Gemm& gemm) const {
  std::ostringstream text;
  text << "sm_" << architecture_ << " v" << cublasLtGetVersion() << " " << gemm.batch << "x";
  for (const ops::Factor& f : {gemm.a, gemm.b, ops::Factor(gemm.out)}) {
    text << " " << name_of(f.tensor.dtype) << "[" << f.tensor.padded_rows / gemm.batch << "," << f.tensor.padded_cols
         << "/" << f.tensor.stride << (f.transposed ? "]T" : "]");
  }
  if (gemm.addend) text << " +";
  if (planned_on(gemm) > 0) text << " on " << planned_on(gemm);
  return text.str();
}

std::vector<cublasLtMatmulAlgo_t> Blas::suggestions(const ops::Gemm& gemm, int count) const {
  cublasLtMatmulPreferenceOpaque_t preference{};
  check_blas(cublasLtMatmulPreferenceInit(&preference));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_blas(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<std::uint64_t>(gemm.scratch_bytes()));
  // The other ways to join a split inner dimension use atomics or round early.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto attribute :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(attribute, std::uint32_t{16});
  }
  Description d(gemm, planned_on(gemm));
  std::vector<cublasLtMatmulHeuristicResult_t> results(count);
  check_blas(cublasLtMatmulAlgoGetHeuristic(handle_.get(), &d.product, &d.left, &d.right, &d.addend, &d.out,
                                            &preference, count, results.data(), &count));
  std::vector<cublasLtMatmulAlgo_t> algorithms(count);
  for (int i = 0; i < count; ++i) algorithms[i] = results[i].algo;
  return algorithms;
}

void Blas::multiply(const ops::Gemm& gemm, cudaStream_t stream) {
  const std::string name = key(gemm);
  if (!chosen_.contains(name)) {
    const auto found = suggestions(gemm, tuned_suggestion(name) + 1);
    if (found.empty()) throw std::runtime_error("cuBLASLt has no algorithm for " + name);
    chosen_[name] = found.back();
  }
  Description d(gemm, planned_on(gemm));
  const float beta = gemm.addend ? gemm.beta : 0;
  check_blas(cublasLtMatmul(handle_.get(), &d.product, &gemm.alpha, gemm.b.tensor.address(), &d.left,
                            gemm.a.tensor.address(), &d.right, &beta, (gemm.addend ? gemm.addend : gemm.out).address(),
                            &d.addend, gemm.out.address(), &d.out, &chosen_[name], gemm.scratch.address(),
                            gemm.scratch.bytes(), stream));
}

void ops::Gemm::launch(CudaContext& context) const { context.blas().multiply(*this, context.stream()); }

}  // namespace rondo
