#include "kernels/cuda/floats.cuh"
#include "kernels/groups/pieces.hpp"

namespace rondo::ops {
namespace {

constexpr int kThreads = 256;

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

template <class Pieces>
__global__ void __launch_bounds__(kThreads) group_pieces(Pieces piece) {
  const int index = blockIdx.x * kThreads + threadIdx.x;
  const int row = index / (piece.out.cols / 8);
  await_inputs();
  if (row < piece.out.rows) piece(row, index % (piece.out.cols / 8) * 8);
}

template <class Pieces>
void launch_all(CudaContext& context, const Pieces& pieces) {
  launch_kernel(context, group_pieces<Pieces>, {ceil_div(pieces.out.rows * (pieces.out.cols / 8), kThreads), kThreads},
                pieces);
}

}  // namespace

void Pool::launch(CudaContext& context) const { launch_all(context, groups::PoolPiece<OnGpu>(*this)); }
void Spread::launch(CudaContext& context) const { launch_all(context, groups::SpreadPiece<OnGpu>(*this)); }
void GainGradient::launch(CudaContext& context) const { launch_all(context, groups::GainGradientPiece<OnGpu>(*this)); }
void PoolStep::launch(CudaContext& context) const { launch_all(context, groups::PoolStepPiece<OnGpu>(*this)); }
void SpreadStep::launch(CudaContext& context) const { launch_all(context, groups::SpreadStepPiece<OnGpu>(*this)); }

}  // namespace rondo::ops
