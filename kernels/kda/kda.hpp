// Kimi Delta Attention with all that surrounds it: convolution, SiLU, L2 norms, gates and the output norm.
// docs/model.md has the definition, and chunks.cuh the form that a GPU computes.
#pragma once

#include "kernels/op.hpp"

namespace rondo::ops {

/// The activations that KDA reads, or their gradients. `beta` has a column per head, `qkv` three per channel.
struct KdaInputs {
  Tensor qkv, decay, gate, beta;
};

/// Its parameters, or the partials of their gradients.
struct KdaWeights {
  Tensor conv, decay_bias, norm;
};

struct Kda {
  static constexpr int kTaps = 4;
  static constexpr float kDecayFloor = -5;  ///< the log of the least that a token keeps of the state
  static constexpr int kChunk = 16;         ///< tokens: at the floor they span e^80, which float32 and bf16 still hold

  HeadShape shape;
  KdaInputs in;
  KdaWeights weights;
  Tensor out;
  Tensor saved;          ///< on a GPU: `chunks` rows of `saved_bytes`
  bool training = true;  ///< whether KdaBackward will follow

  /// Over all rows and heads.
  static int chunks(const HeadShape& shape) { return shape.batch * shape.heads * ceil_div(shape.seq_len, kChunk); }
  static constexpr int saved_bytes(int dim) { return 2 * dim * (dim + 5 * kChunk + 2) + 4 * kChunk * kChunk; }

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

struct KdaBackward {
  static constexpr int kConvChunks = 8;  ///< chunks of tokens that share a partial of the convolution's gradient

  Kda forward;
  Tensor d_out;
  KdaInputs d_in;
  KdaWeights partials;  ///< with the heights below
  Tensor scratch;

  static int decay_partials(const HeadShape& shape) { return Kda::chunks(shape) / shape.heads; }
  static int conv_partials(const HeadShape& shape) { return ceil_div(decay_partials(shape), kConvChunks); }
  static int norm_partials(const HeadShape& shape) { return shape.batch * shape.width() / Kda::kChunk; }
  static constexpr int scratch_bytes_per_chunk(int dim) { return 2 * dim * (dim + 5 * Kda::kChunk); }

  [[nodiscard]] Index scratch_bytes() const {
    return Index{Kda::chunks(forward.shape)} * scratch_bytes_per_chunk(forward.shape.head_dim);
  }
  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

}  // namespace rondo::ops
