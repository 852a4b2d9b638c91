// A few float32 values in one thread's registers, loaded and stored with one wide access.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <numbers>

#include "kernels/cuda/launch.cuh"

namespace rondo {

inline constexpr unsigned kAllLanes = 0xFFFFFFFFU;
inline constexpr float kLog2E = std::numbers::log2e_v<float>;

template <int N>
struct Floats {
  float v[N];

  __device__ float& operator[](int i) { return v[i]; }
  __device__ float operator[](int i) const { return v[i]; }
};

using Floats8 = Floats<8>;

template <int N, class Element>
__device__ Floats<N> generate(Element element) {
  Floats<N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result[i] = element(i);
  return result;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is an operator
#define RONDO_ELEMENTWISE(op)                                                \
  template <int N>                                                           \
  __device__ Floats<N> operator op(const Floats<N>& a, const Floats<N>& b) { \
    return generate<N>([&](int i) { return a[i] op b[i]; });                 \
  }                                                                          \
  template <int N>                                                           \
  __device__ Floats<N> operator op(const Floats<N>& a, float b) {            \
    return generate<N>([&](int i) { return a[i] op b; });                    \
  }                                                                          \
  template <int N>                                                           \
  __device__ Floats<N> operator op(float a, const Floats<N>& b) {            \
    return generate<N>([&](int i) { return a op b[i]; });                    \
  }                                                                          \
  template <int N, class Other>                                              \
  __device__ void operator op## = (Floats<N> & a, const Other& b) {          \
    a = a op b;                                                              \
  }
// NOLINTEND(bugprone-macro-parentheses)
RONDO_ELEMENTWISE(+)
RONDO_ELEMENTWISE(-)
RONDO_ELEMENTWISE(*)
#undef RONDO_ELEMENTWISE

template <int N>
__device__ float dot(const Floats<N>& a, const Floats<N>& b) {
  float sum = a[0] * b[0];
#pragma unroll
  for (int i = 1; i < N; ++i) sum += a[i] * b[i];
  return sum;
}

// The hardware's approximations, good to about 2^-22, without the scaling that the standard functions add for
// subnormal numbers.
__device__ inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float sigmoid(float x) { return reciprocal(1 + power_of_two(-kLog2E * x)); }

template <int N>
__device__ Floats<N> power_of_two(const Floats<N>& x) {
  return generate<N>([&](int i) { return power_of_two(x[i]); });
}

template <int N>
__device__ Floats<N> reciprocal(const Floats<N>& x) {
  return generate<N>([&](int i) { return reciprocal(x[i]); });
}

template <int N>
__device__ Floats<N> sigmoid(const Floats<N>& x) {
  return generate<N>([&](int i) { return sigmoid(x[i]); });
}

/// tanh(x / 2) = 2 sigmoid(x) - 1 takes one special-function instruction, where a sigmoid takes two. Its error is
/// absolute, so it will not do for a small sigmoid that is later divided by or summed.
template <int N>
__device__ Floats<N> rough_tanh(Floats<N> x) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm("tanh.approx.f32 %0, %0;" : "+f"(x[i]));
  return x;
}

/// N bf16 values as they lie in memory. Half the registers of Floats<N>, for loads that are issued long before use.
template <int N>
struct alignas(2 * N) Packed {
  unsigned pairs[N / 2];
};

using Packed8 = Packed<8>;

template <int N>
__device__ Floats<N> unpack(const Packed<N>& packed) {
  return generate<N>([&](int i) {
    return __uint_as_float(i % 2 == 0 ? packed.pairs[i / 2] << 16 : packed.pairs[i / 2] & 0xFFFF0000U);
  });
}

template <int N>
__device__ Packed<N> pack(const Floats<N>& x) {
  Packed<N> packed;
#pragma unroll
  for (int i = 0; i < N / 2; ++i) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed.pairs[i]) : "f"(x[2 * i + 1]), "f"(x[2 * i]));
  }
  return packed;
}

/// CUDA's own vector type of that size: the compiler may split the copy of any other struct into words.
template <int N>
using Words = std::conditional_t<N == 8, uint4, uint2>;

template <int N = 8>
__device__ Packed<N> load_packed(const Bf16* from) {
  const Words<N> words = *reinterpret_cast<const Words<N>*>(from);
  Packed<N> packed;
  memcpy(&packed, &words, sizeof(packed));
  return packed;
}

/// For memory that is not read again soon, and so should leave the caches before what is.
__device__ inline Packed8 load_once(const Bf16* from) {
  const uint4 words = __ldcs(reinterpret_cast<const uint4*>(from));
  return {words.x, words.y, words.z, words.w};
}

/// Zeros, and no access, unless `inside`.
template <int N = 8>
__device__ Packed<N> load_packed_if(bool inside, const Bf16* from) {
  return inside ? load_packed<N>(from) : Packed<N>{};
}

template <int N = 8>
__device__ Floats<N> load(const Bf16* from) {
  return unpack(load_packed<N>(from));
}

template <int N = 8>
__device__ Floats<N> load(const float* from) {
  Floats<N> x;
#pragma unroll
  for (int i = 0; i < N; i += 4) {
    const float4 four = *reinterpret_cast<const float4*>(from + i);
    memcpy(&x[i], &four, sizeof(four));
  }
  return x;
}

template <int N>
__device__ Floats<N> unpack_halves(const Words<N>& words) {
  return generate<N>([&](int i) { return __half2float(reinterpret_cast<const Half*>(&words)[i]); });
}

template <int N>
__device__ Floats<N> load(const Half* from) {
  return unpack_halves<N>(Words<N>(*reinterpret_cast<const Words<N>*>(from)));
}

__device__ inline void prefetch(const void* line) { asm volatile("prefetch.global.L2 [%0];" ::"l"(line)); }

template <int N>
__device__ void store(Bf16* to, const Packed<N>& packed) {
  Words<N> words;
  memcpy(&words, &packed, sizeof(packed));
  *reinterpret_cast<Words<N>*>(to) = words;
}

template <int N>
__device__ void store(Bf16* to, const Floats<N>& x) {
  store(to, pack(x));
}

template <int N>
__device__ void store(float* to, const Floats<N>& x) {
#pragma unroll
  for (int i = 0; i < N; i += 4) *reinterpret_cast<float4*>(to + i) = {x[i], x[i + 1], x[i + 2], x[i + 3]};
}

template <int N>
__device__ void store(Half* to, const Floats<N>& x) {
  Words<N> words;
#pragma unroll
  for (int i = 0; i < N / 2; ++i) reinterpret_cast<__half2*>(&words)[i] = __floats2half2_rn(x[2 * i], x[2 * i + 1]);
  *reinterpret_cast<Words<N>*>(to) = words;
}

}  // namespace rondo
