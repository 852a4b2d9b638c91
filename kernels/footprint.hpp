// What an op touches, and the order that follows from it.
#pragma once

#include <span>
#include <vector>

#include "kernels/tensor.hpp"

namespace rondo {

/// All that scheduling, memory planning and profiling know of an op. Empty tensors are ignored.
struct Footprint {
  std::vector<Tensor> reads;
  std::vector<Tensor> writes;  ///< including what is updated in place
  double flops = 0;            ///< of matrix products, a multiply-add as two
  bool last = false;           ///< starts only when every earlier op has finished

  /// Adds work that is done as part of this op.
  void absorb(const Footprint& part);
};

/// For each op, the earlier ops that it waits for, leaving out those that it waits for through another.
using Edges = std::vector<std::vector<std::size_t>>;

/// The ops' memory must have been planned, and their footprints hold no empty tensors.
Edges dependencies(std::span<const Footprint> ops);

}  // namespace rondo
