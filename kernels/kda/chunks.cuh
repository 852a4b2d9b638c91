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
//
// A state is four times the size of a chunk's other operands, and these kernels are bound by memory. So S and dS are
// stored once per group of chunks, and `chunk_gradients` recomputes those in between.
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
  Bf16 recalled[kChunk][D];  ///< O
};

template <int D>
inline constexpr int kGroup = Kda::group_size(D);

template <int D>
using StoredState = StoredTile[D / kTile][D / kTile];

template <int D>
struct Group {
  StoredState<D> state_t;  ///< before its first chunk
  Chunk<D> chunks[kGroup<D>];
};

template <int D>
struct ChunkGradients {
  StoredTile d_recalled_t[D / kTile], dx_t[D / kTile];
};

/// What the backward scan leaves.
template <int D>
struct GroupGradients {
  StoredState<D> d_state_t;  ///< after its last chunk
  ChunkGradients<D> chunks[kGroup<D>];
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
  static_assert(sizeof(Group<D>) == Kda::saved_bytes_per_group(D));

  explicit ForwardViews(const Kda& op)
      : shape(op.shape),
        groups_per_row(Kda::groups_per_row(op.shape)),
        in(op.in),
        weights(op.weights),
        groups(View<Group<D>>(op.saved).data) {}

  HeadShape shape;
  int groups_per_row;
  InputViews<const Bf16> in;
  WeightViews<const float> weights;
  Group<D>* groups;
};

template <int D>
struct BackwardViews : ForwardViews<D> {
  static_assert(sizeof(GroupGradients<D>) == KdaBackward::scratch_bytes_per_group(D));

  explicit BackwardViews(const KdaBackward& op)
      : ForwardViews<D>(op.forward),
        d_out(op.d_out),
        d_in(op.d_in),
        partials(op.partials),
        d_activated(op.d_activated),
        gradients(View<GroupGradients<D>>(op.scratch).data) {}

  View<const Bf16> d_out;
  InputViews<Bf16> d_in;
  WeightViews<float> partials;
  View<Bf16> d_activated;  ///< of q, k and v after SiLU and the L2 norm
  GroupGradients<D>* gradients;
};

/// Where a chunk lies. Groups are numbered by sequence, then by time, then by head.
struct Place {
  template <int D>
  __device__ Place(const ForwardViews<D>& v, int sequence, int head_index, unsigned chunk)
      : group((sequence * v.groups_per_row + chunk / kGroup<D>)*v.shape.heads + head_index),
        member(chunk % kGroup<D>),
        head(head_index),
        time(chunk * kChunk),
        row(sequence * v.shape.seq_len + time),
        remaining(v.shape.seq_len - time) {}

  /// For a kernel with a block per group.
  template <int D>
  __device__ static Place in_group(const ForwardViews<D>& v, int member) {
    const int run = blockIdx.x / v.shape.heads;
    return Place(v, run / v.groups_per_row, blockIdx.x % v.shape.heads, run % v.groups_per_row * kGroup<D> + member);
  }

  /// A later chunk of the same group.
  [[nodiscard]] __device__ Place later(int chunks) const {
    Place other = *this;
    other.member += chunks;
    other.time += chunks * kChunk;
    other.row += chunks * kChunk;
    other.remaining -= chunks * kChunk;
    return other;
  }

  /// Whether the sequence has a token `offset` from the chunk's first. A missing one acts as zeros that do not decay,
  /// so every sequence can be whole groups long.
  [[nodiscard]] __device__ bool has(int offset) const { return offset < remaining && time + offset >= 0; }

  int group, member, head, time, row, remaining;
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

  /// The output at the last of four tokens.
  __device__ Floats<N> convolve(const Floats<N>* x) const {
    return x[0] * at[0] + x[1] * at[1] + x[2] * at[2] + x[3] * at[3];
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
