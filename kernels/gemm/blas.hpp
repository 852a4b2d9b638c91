// cuBLASLt, and the choice among its algorithms.
#pragma once

#include <cublasLt.h>

#include <map>
#include <string>
#include <vector>

#include "kernels/cuda/context.hpp"
#include "kernels/gemm/gemm.hpp"

namespace rondo {

/// Algorithms round differently, so none is ever chosen by timing while training: a product takes the one that
/// `tuned.inc` lists for this architecture, library version and shape, or else the library's first suggestion.
class Blas {
 public:
  Blas(int architecture, int multiprocessors);

  void multiply(const ops::Gemm& gemm, cudaStream_t stream);

  // For the tuner, benches/tune_gemms.cpp.
  [[nodiscard]] std::string key(const ops::Gemm& gemm) const;
  [[nodiscard]] std::vector<cublasLtMatmulAlgo_t> suggestions(const ops::Gemm& gemm, int count) const;
  void choose(const ops::Gemm& gemm, const cublasLtMatmulAlgo_t& algorithm) { chosen_[key(gemm)] = algorithm; }

 private:
  /// Multiprocessors, or 0 for all.
  [[nodiscard]] int planned_on(const ops::Gemm& gemm) const;

  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  int architecture_, multiprocessors_;
  std::map<std::string, cublasLtMatmulAlgo_t> chosen_;
};

}  // namespace rondo
