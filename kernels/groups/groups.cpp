#include "kernels/groups/pieces.hpp"

namespace rondo::ops {
namespace {

struct OnCpu {
  using Element = float;
  using Piece = float;

  static float read(const float* from) { return *from; }
  static void write(float* to, float x) { *to = x; }
  /// Gathers each eight columns in the first of them.
  static void write_total(float* row, int col, float x) {
    row[col] = 0;
    row[col - col % 8] += x;
  }
};

template <class Pieces>
void run_all(const Pieces& piece) {
#pragma omp parallel for
  for (int row = 0; row < piece.out.rows; ++row) {
    for (int col = 0; col < piece.out.cols; ++col) piece(row, col);
  }
}

}  // namespace

void Pool::run() const { run_all(groups::PoolPiece<OnCpu>(*this)); }
void Spread::run() const { run_all(groups::SpreadPiece<OnCpu>(*this)); }
void GainGradient::run() const { run_all(groups::GainGradientPiece<OnCpu>(*this)); }
void PoolStep::run() const { run_all(groups::PoolStepPiece<OnCpu>(*this)); }
void SpreadStep::run() const { run_all(groups::SpreadStepPiece<OnCpu>(*this)); }

}  // namespace rondo::ops
