// Causal grouped-query attention, with RMSNorm and then RoPE on queries and keys.
#pragma once

#include "kernels/op.hpp"

namespace rondo::ops {

struct Attention {
  static constexpr int kBlock = 64;  ///< queries, or keys, that are handled together
  static constexpr int kWidestHead = 256;

  HeadShape shape;
  int kv_heads = 0;
  Tensor qkv;  ///< the heads of q, of k and of v, side by side
  Tensor q_gain;
  Tensor k_gain;
  Tensor rope;  ///< float32, per position: head_dim / 2 cosines, then as many sines
  Tensor out;
  Tensor rotated;   ///< q and k after their norm and RoPE
  Tensor log_sums;  ///< on a GPU: float32, per row and head, the softmax denominators, padded to whole blocks

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

struct AttentionBackward {
  Attention forward;
  Tensor d_out;
  Tensor d_qkv;
  Tensor d_q_gain;  ///< partials, `partials_per_head` for each query head
  Tensor d_k_gain;  ///< and for each key head
  Tensor row_dots;  ///< work space on a GPU, shaped like `log_sums`

  static int partials_per_head(const HeadShape& s) { return s.batch * ceil_div(s.seq_len, Attention::kBlock); }

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

}  // namespace rondo::ops
