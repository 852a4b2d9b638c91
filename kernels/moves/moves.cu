#include "kernels/cuda/slices.cuh"
#include "kernels/moves/moves.hpp"

namespace rondo::ops {
namespace {

/// A block per token, and a warp per iteration.
__global__ void __launch_bounds__(16 * kWarp)
    measure_moves(View<Bf16> embedded, View<Bf16> states, View<Bf16> outputs, int reference, View<float> moves) {
  const int n = threadIdx.y;
  const int tokens = embedded.rows;
  await_inputs();
  Floats<kMoveSums> sums{};
  for (int first = 0; first < embedded.cols; first += kWarpColumns) {
    const auto h = [&](int index) {
      return index < 0 ? Slices(tokens, 0, 1).mean(embedded, first)
                       : Slices(tokens, index, index + 1).mean(states, first);
    };
    const Floats8 state = h(n), before = h(n - 1), move = state - before, last_move = before - h(n - 2);
    const Floats8 near = Slices(tokens, 0, n + 1).mean(outputs, first),
                  far = Slices(tokens, 0, reference).mean(outputs, first);
    sums += Floats<kMoveSums>{dot(state, state),    dot(move, move), dot(last_move, last_move),
                              dot(move, last_move), dot(near, near), dot(far, far),
                              dot(near, far)};
  }
  sums = SumLanes<kWarp>{}(sums);
  if (threadIdx.x == 0) write_moves(sums, moves, n, blockIdx.x);
}

}  // namespace

void Moves::launch(CudaContext& context) const {
  launch_kernel(context, measure_moves, {moves.cols, {kWarp, depth}}, embedded, states, outputs, reference, moves);
}

}  // namespace rondo::ops
