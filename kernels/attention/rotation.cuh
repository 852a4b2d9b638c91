// What happens to queries and keys before they meet, in training and in decoding.
#pragma once

#include "kernels/cuda/reduce.cuh"

namespace rondo::ops::attention {

/// What turns a product of q and k into an exponent of two.
inline float score_scale(const HeadShape& shape) { return kLog2E / std::sqrt(static_cast<float>(shape.channels())); }

/// RoPE at one position, for a thread that holds eight channels of a head, D / 8 neighbouring lanes to the head.
template <int D>
class Rotation {
 public:
  /// `direction` -1 undoes it.
  __device__ Rotation(const float* angles, int column, float direction)
      : cosine_(load(angles + column % (D / 2))),
        sine_(load(angles + D / 2 + column % (D / 2)) * (column < D / 2 ? -direction : direction)) {}

  __device__ Floats8 operator()(const Floats8& x) const {
    return x * cosine_ + generate<8>([&](int i) { return __shfl_xor_sync(kAllLanes, x[i], D / 16); }) * sine_;
  }

  /// Of RMSNorm(x) * gain.
  [[nodiscard]] __device__ Floats8 normalized(const Floats8& x, const Floats8& gain, int channels) const {
    return (*this)(x * inverse_rms(sum_lanes<D / 8>(dot(x, x)), channels) * gain);
  }

 private:
  Floats8 cosine_, sine_;
};

}  // namespace rondo::ops::attention
