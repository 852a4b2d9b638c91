#include "kernels/moves/moves.hpp"

#include "kernels/cpu/math.hpp"

namespace rondo::ops {

Footprint Moves::footprint() const {
  require(moves.rows == depth * kMoves && moves.cols <= embedded.rows && reference <= depth,
          "there are moves per iteration");
  return {.reads = {embedded, states, outputs}, .writes = {moves}};
}

void Moves::run() const {
  const cpu::In start = embedded, h = states, o = outputs;
  const int width = start.cols;
#pragma omp parallel for
  for (int token = 0; token < moves.cols; ++token) {
    const std::vector<float> far = cpu::mean_of_slices(o, start.rows, token, 0, reference);
    std::vector<float> last_move(width);
    for (int n = 0; n < depth; ++n) {
      const float* state = h[n * start.rows + token];
      std::vector<float> move(state, state + width);
      cpu::add_scaled(move.data(), -1, n == 0 ? start[token] : h[(n - 1) * start.rows + token], width);
      const std::vector<float> near = cpu::mean_of_slices(o, start.rows, token, 0, n + 1);
      const auto dot = [&](const auto& a, const auto& b) { return cpu::dot(&a[0], &b[0], width); };
      write_moves(std::array{dot(state, state), dot(move, move), dot(last_move, last_move), dot(move, last_move),
                             dot(near, near), dot(far, far), dot(near, far)},
                  moves, n, token);
      last_move = move;
    }
  }
}

}  // namespace rondo::ops
