#include "kernels/cpu/math.hpp"

#include <cblas.h>

namespace rondo::cpu {

void multiply(const Factor& a, const Factor& b, Out out, float alpha, float beta) {
  const auto form = [](const Factor& f) { return f.transposed ? CblasTrans : CblasNoTrans; };
  const int inner = a.transposed ? a.matrix.rows : a.matrix.cols;
  cblas_sgemm(CblasRowMajor, form(a), form(b), out.rows, out.cols, inner, alpha, a.matrix.data,
              static_cast<int>(a.matrix.stride), b.matrix.data, static_cast<int>(b.matrix.stride), beta, out.data,
              static_cast<int>(out.stride));
}

}  // namespace rondo::cpu
