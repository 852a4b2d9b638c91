#pragma once

#include <algorithm>

#include "kernels/routing/routing.hpp"

namespace rondo::ops {

/// The widest row that one thread block can normalize.
inline constexpr int kMaxNormWidth = 4096;

/// How many partials (see SumPartials) a norm's backward pass over `rows` rows leaves.
/// A block makes each, and this many fill an H100 in one wave.
inline int norm_partials(int rows) { return std::min(ceil_div(rows, 8), 264); }

/// shifted = x + shift; y = RMSNorm(shifted) * gain.
struct RmsNorm {
  Tensor x;
  Tensor shift;  ///< optional: one row, added to every row
  Tensor gain;
  Tensor shifted;  ///< with `shift` only
  Tensor y;

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

struct RmsNormBackward {
  Tensor shifted;  ///< what was normalized
  Tensor gain;
  Tensor dy;
  Tensor skip;  ///< optional: the gradient that reaches `shifted` along the residual stream
  Tensor dx;
  bool accumulate = false;  ///< into `dx`
  Tensor d_gain;            ///< partials
  Tensor d_shift;           ///< optional partials
  Parts dy_parts;           ///< optional: added to `dy`

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

}  // namespace rondo::ops
