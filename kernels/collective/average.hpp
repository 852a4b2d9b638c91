#pragma once

#include "kernels/collective/ranks.hpp"
#include "kernels/op.hpp"

namespace rondo::ops {

/// Replaces each value by its mean over the ranks: through NCCL on a GPU, inside the graph.
struct Average {
  const Ranks* ranks = nullptr;
  Tensor values;  ///< float32, gapless
  Tensor turn;    ///< the same for all such ops, which keeps them in one order on every rank

  [[nodiscard]] Footprint footprint() const { return {.writes = {values, turn}}; }
  void run() const;
  void launch(CudaContext& context) const;
};

}  // namespace rondo::ops
