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
  Tensor saved;          ///< on a GPU: `saved_bytes`
  bool training = true;  ///< whether KdaBackward will follow

  /// How many chunks share one saved state.
  static constexpr int group_size(int dim) { return dim == 128 ? 2 : 4; }
  static int groups_per_row(const HeadShape& s) { return ceil_div(s.seq_len, group_size(s.head_dim) * kChunk); }
  /// Over all rows and heads.
  static int groups(const HeadShape& s) { return s.batch * s.heads * groups_per_row(s); }
  static constexpr int saved_bytes_per_group(int dim) {
    return 2 * dim * dim + group_size(dim) * (2 * dim * (5 * kChunk + 2) + 4 * kChunk * kChunk);
  }
  static Index saved_bytes(const HeadShape& s) { return Index{groups(s)} * saved_bytes_per_group(s.head_dim); }

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

struct KdaBackward {
  static constexpr int kConvRun = 32;  ///< tokens that one thread takes back through the convolution
  static constexpr int kConvRuns = 4;  ///< that share a partial of its gradient

  Kda forward;
  Tensor d_out;
  KdaInputs d_in;
  KdaWeights partials;  ///< with the heights below
  Tensor d_activated;   ///< work space on a GPU, shaped like `qkv`
  Tensor scratch;

  static int decay_partials(const HeadShape& s) { return s.batch * Kda::groups_per_row(s); }
  static int conv_partials(const HeadShape& s) { return ceil_div(s.batch * ceil_div(s.seq_len, kConvRun), kConvRuns); }
  static int norm_partials(const HeadShape& s) { return s.batch * s.heads; }
  static constexpr int scratch_bytes_per_group(int dim) {
    return 2 * dim * (dim + Kda::group_size(dim) * 2 * Kda::kChunk);
  }

  [[nodiscard]] Index scratch_bytes() const {
    return Index{Kda::groups(forward.shape)} * scratch_bytes_per_group(forward.shape.head_dim);
  }
  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

}  // namespace rondo::ops
