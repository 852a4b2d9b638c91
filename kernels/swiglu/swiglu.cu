// On Hopper the elementwise part is the epilogue of the product. Elsewhere it is a pass after cuBLASLt's.
#include "kernels/cuda/pieces.cuh"
#include "kernels/gemm/fused_gemm.cuh"
#include "kernels/swiglu/epilogues.cuh"
#include "kernels/swiglu/swiglu.hpp"

#pragma nv_diag_suppress declared_but_not_referenced  // only Hopper calls some of what follows

namespace rondo::ops {
namespace {

/// Tile n of a row starts at column n `step`.
template <bool kDownB>
struct Dense : tiles::Form<false, kDownB, false> {
  Dense(const CudaContext& context, const Gemm& product, int width, int column_step, int second_half)
      : a(context, product.a.tensor),
        b(context, product.b.tensor),
        down(ceil_div(a.first.rows, 2 * tiles::kSide)),
        across(ceil_div(width, column_step)),
        step(column_step),
        gap(second_half),
        // One at a time streams best through memory, as long as the weights stay in the L2 cache.
        band(product.b.tensor.bytes() > 8 << 20 ? 8 : 1) {}

  [[nodiscard]] __host__ __device__ int pairs() const { return down * across; }

  [[nodiscard]] __device__ tiles::Work work(int pair, int rank) const {
    const int first = pair / (band * across) * band;
    const int height = min(band, down - first);
    const int within = pair - first * across;
    return {((first + within % height) * 2 + rank) * tiles::kSide, within / height * step,
            ceil_div(a.first.cols, tiles::kBox), a.first.rows};
  }

  tiles::Operand a, b;
  int down, across, step, gap;
  int band;  ///< pairs of tile rows that are walked together
};

template <bool kDownB, class Pass>
void launch_with(CudaContext& context, const Gemm& product, int step, int gap, const Pass& pass) {
  if (context.hopper()) {
    const Dense<kDownB> problem(context, product, pass.out.cols, step, gap);
    tiles::launch_fused(context, problem, problem.pairs(), pass);
    return;
  }
  product.launch(context);
  launch_pieces(context, pass);
}

}  // namespace

void Swiglu::launch(CudaContext& context) const {
  launch_with<false>(context, product(), tiles::kBox, out.cols, swiglu::Forward<false>{hidden, out});
}

void SwigluBackward::launch(CudaContext& context) const {
  launch_with<true>(context, product(), tiles::kSide, tiles::kBox, swiglu::Backward<false>{hidden, out});
}

}  // namespace rondo::ops
