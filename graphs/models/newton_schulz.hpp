// Muon's Newton-Schulz iteration as matrix products.
#pragma once

#include "graphs/models/constants.hpp"
#include "graphs/program.hpp"

namespace rondo {

struct ScaledMatrix {
  Tensor matrix;  ///< with a Frobenius norm of at most 1
  float scale;    ///< of the result
  int count = 1;  ///< of matrices, one above the other
};

/// Moves the singular values of each matrix toward 1, in place. `steps` is at least 3.
void orthogonalize(Program& program, Constants& constants, const std::vector<ScaledMatrix>& matrices, int steps);

}  // namespace rondo
