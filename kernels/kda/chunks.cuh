// KDA in chunks of 16 tokens, on tensor cores.
//
// Within a chunk let G be the running sum of the log decay, one row per token, and keep = exp(its last row). With
//
//     Q = q exp(G) / sqrt(dim)     K = k exp(G)     Kend = k exp(-G) keep
//     mix   = the lower triangle of Q (k exp(-G))^T
//     solve = (I + diag(beta) A)^-1 diag(beta), where A is the strictly lower triangle of K (k exp(-G))^T
//
// the 16 steps of the recurrence, from the state S before the chunk, are
//
//     X = V - K S        U = solve X        O = Q S + mix U        S' = diag(keep) S + Kend^T U
//
// Only that last line is serial. So the forward pass is `prepare`, over all chunks at once, and then a short `scan` per
// head; the backward pass is a scan for dS, then `chunk_gradients` and `conv_backward` over all chunks at once.
#pragma once

#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/kda/kda.hpp"

namespace rondo::ops::kda {

inline constexpr int kChunk = Kda::kChunk;
inline constexpr float kLog2Floor = Kda::kDecayFloor * kLog2E;

/// The gradient of beta's logit comes out divided by beta, so beta stays above sigmoid of this, about 1e-13.
inline constexpr float kLeastBetaLogit = -30;

static_assert(kChunk == kTile);

template <int D>
struct alignas(16) ChunkFactors {
  StoredTile solve, mix;
  float keep[D];
};

/// What the forward pass leaves of one chunk of one head. The scans hold what they compute transposed, with the value
/// channels down, and store it so.
template <int D>
struct Chunk {
  static constexpr int kTiles = D / kTile;

  Bf16 q[kChunk][D], k[kChunk][D], k_end[kChunk][D];
  ChunkFactors<D> factors;
  union {
    Bf16 v[kChunk][D];
    StoredTile u_t[kTiles];  ///< replaces v
  };
  Bf16 recalled[kChunk][D];            ///< O
  StoredTile state_t[kTiles][kTiles];  ///< S
};

/// What the kernels of the backward pass hand each other.
template <int D>
struct ChunkGradients {
  static constexpr int kTiles = D / kTile;

  struct FromScan {
    StoredTile d_state_t[kTiles][kTiles];  ///< of S'
    StoredTile d_recalled_t[kTiles];
    StoredTile dx_t[kTiles];
  } scan;
  Bf16 d_activated[3][kChunk][D];  ///< of q, k and v after SiLU and the L2 norm
};

template <class T>
struct InputViews {
  explicit InputViews(const KdaInputs& in) : qkv(in.qkv), decay(in.decay), gate(in.gate), beta(in.beta) {}
  View<T> qkv, decay, gate, beta;
};

template <class T>
struct WeightViews {
  explicit WeightViews(const KdaWeights& w) : conv(w.conv), decay_bias(w.decay_bias), norm(w.norm) {}
  View<T> conv, decay_bias, norm;
};

template <int D>
struct ForwardViews {
  static_assert(sizeof(Chunk<D>) == Kda::saved_bytes(D));

  explicit ForwardViews(const Kda& op)
      : shape(op.shape),
        chunks_per_row(ceil_div(op.shape.seq_len, kChunk)),
        in(op.in),
        weights(op.weights),
        chunks(View<Chunk<D>>(op.saved).data) {}

  HeadShape shape;
  int chunks_per_row;
  InputViews<const Bf16> in;
  WeightViews<const float> weights;
  Chunk<D>* chunks;
};

template <int D>
struct BackwardViews : ForwardViews<D> {
  static_assert(sizeof(ChunkGradients<D>) == KdaBackward::scratch_bytes_per_chunk(D));

  explicit BackwardViews(const KdaBackward& op)
      : ForwardViews<D>(op.forward),
        d_out(op.d_out),
        d_in(op.d_in),
        partials(op.partials),
        gradients(View<ChunkGradients<D>>(op.scratch).data) {}

  View<const Bf16> d_out;
  InputViews<Bf16> d_in;
  WeightViews<float> partials;
  ChunkGradients<D>* gradients;
};

/// Where a chunk lies. Chunks are numbered by sequence, then by time, then by head.
struct Place {
  template <int D>
  __device__ Place(const ForwardViews<D>& v, int sequence, int chunk, int head_index)
      : index((sequence * v.chunks_per_row + chunk) * v.shape.heads + head_index),
        head(head_index),
        time(chunk * kChunk),
        row(sequence * v.shape.seq_len + time),
        remaining(v.shape.seq_len - time) {}

  template <int D>
  __device__ Place(const ForwardViews<D>& v, int chunk_index)
      : Place(v, chunk_index / v.shape.heads / v.chunks_per_row, chunk_index / v.shape.heads % v.chunks_per_row,
              chunk_index % v.shape.heads) {}

  /// Whether the sequence has a token `offset` from the chunk's first. A missing one acts as zeros that do not decay.
  [[nodiscard]] __device__ bool has(int offset) const { return offset < remaining && time + offset >= 0; }

  int index, head, time, row, remaining;
};

/// The convolution's weights for N neighbouring channels.
template <int N>
struct Taps {
  __device__ explicit Taps(const float* of_first_channel) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const auto own = load<Kda::kTaps>(of_first_channel + i * Kda::kTaps);
#pragma unroll
      for (int j = 0; j < Kda::kTaps; ++j) at[j][i] = own[j];
    }
  }

  /// The output at the last of the four tokens in `x`.
  __device__ Floats<N> convolve(const Packed<N>* x) const {
    Floats<N> sum = unpack(x[0]) * at[0];
#pragma unroll
    for (int j = 1; j < Kda::kTaps; ++j) sum += unpack(x[j]) * at[j];
    return sum;
  }

  Floats<N> at[Kda::kTaps];
};

__device__ inline float beta_logit(View<const Bf16> beta, const Place& place, int t) {
  const float logit = place.has(t) ? __bfloat162float(beta[place.row + t][place.head]) : 0;
  return logit < kLeastBetaLogit ? kLeastBetaLogit : logit;
}

// One file each.
void prepare(CudaContext& context, const Kda& op);
void chunk_gradients(CudaContext& context, const KdaBackward& op);
void conv_backward(CudaContext& context, const KdaBackward& op);

}  // namespace rondo::ops::kda
