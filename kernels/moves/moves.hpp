#pragma once

#include <cmath>

#include "kernels/op.hpp"

namespace rondo::ops {

/// How each token's state moves from iteration to iteration. With m_k = h_k - h_(k-1):
enum Move : std::uint8_t {
  kDisplacement,  ///< |m_k| / |h_k|
  kMoveRatio,     ///< |m_k| / |m_(k-1)|; 0 for the first
  kMoveCosine,    ///< between m_k and m_(k-1); 0 for the first
  kAgreement,     ///< the cosine between the prefix means of the outputs at k and at `reference`
  kMoves
};

struct Moves {
  int depth = 0;
  int reference = 0;
  Tensor embedded;  ///< h_0
  Tensor states;    ///< a slice of rows per iteration
  Tensor outputs;   ///< the same
  Tensor moves;     ///< float32: kMoves rows per iteration, and a column for each of the first tokens

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// The sums over channels that a token's moves come from.
enum MoveSum : std::uint8_t { kState, kMove, kLastMove, kBothMoves, kPrefix, kReference, kBothPrefixes, kMoveSums };

template <class Sums>
RONDO_HOST_DEVICE void write_moves(const Sums& s, View<float> moves, int iteration, int token) {
  const auto over_root = [](float x, float squares) { return squares > 0 ? x / sqrtf(squares) : 0; };
  moves[iteration * kMoves + kDisplacement][token] = over_root(sqrtf(s[kMove]), s[kState]);
  moves[iteration * kMoves + kMoveRatio][token] = over_root(sqrtf(s[kMove]), s[kLastMove]);
  moves[iteration * kMoves + kMoveCosine][token] = over_root(s[kBothMoves], s[kMove] * s[kLastMove]);
  moves[iteration * kMoves + kAgreement][token] = over_root(s[kBothPrefixes], s[kPrefix] * s[kReference]);
}

}  // namespace rondo::ops
