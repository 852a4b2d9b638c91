#pragma once

#include "kernels/op.hpp"

namespace rondo::ops {

/// out[i] = table[tokens[i]].
struct Embed {
  Tensor tokens;  ///< one row
  Tensor table;
  Tensor out;

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// Lists the positions of each token in order, so that the backward pass can gather instead of scatter.
struct GroupTokens {
  Tensor tokens;
  Tensor counting;   ///< 0, 1, 2 and so on, as long as `tokens`
  Tensor positions;  ///< those of token v are positions[starts[v]] up to positions[starts[v + 1]]
  Tensor starts;     ///< one longer than the vocabulary
  Tensor scratch;

  [[nodiscard]] Index scratch_bytes() const;
  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

struct EmbedBackward {
  Tensor positions;
  Tensor starts;
  Tensor d_out;
  Tensor d_table;
  bool accumulate = false;

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

}  // namespace rondo::ops
