#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/pieces.cuh"
#include "kernels/groups/pieces.hpp"

namespace rondo::ops {
namespace {

struct OnGpu {
  using Element = Bf16;
  using Piece = Floats8;

  template <class T>
  __device__ static Floats8 read(const T* from) {
    return load(from);
  }
  template <class T>
  __device__ static void write(T* to, const Floats8& x) {
    store(to, x);
  }
  __device__ static void write_total(float* row, int col, const Floats8& x) {
    store(row + col, Floats8{dot(x, Floats8{} + 1.0F)});
  }
};

}  // namespace

void Pool::launch(CudaContext& context) const { launch_pieces(context, groups::PoolPiece<OnGpu>(*this)); }
void Spread::launch(CudaContext& context) const { launch_pieces(context, groups::SpreadPiece<OnGpu>(*this)); }
void GainGradient::launch(CudaContext& context) const {
  launch_pieces(context, groups::GainGradientPiece<OnGpu>(*this));
}
void PoolStep::launch(CudaContext& context) const { launch_pieces(context, groups::PoolStepPiece<OnGpu>(*this)); }
void SpreadStep::launch(CudaContext& context) const { launch_pieces(context, groups::SpreadStepPiece<OnGpu>(*this)); }

}  // namespace rondo::ops
