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

/// Lists the positions of each token in order, so that the backward pass can gather instead of scatter. Each stretch
/// of the text is listed on its own, since one thread block can sort that many.
struct GroupTokens {
  static constexpr int kStretch = 8192;

  Tensor tokens;
  Tensor positions;  ///< those of token v in stretch s are positions[starts[s][v]] up to positions[starts[s][v + 1]]
  Tensor starts;     ///< a row per stretch, one longer than the vocabulary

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
