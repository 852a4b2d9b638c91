// The looped byte model of docs/model.md: its parameters and its block.
#pragma once

#include "graphs/models/layers.hpp"

namespace rondo {

struct LoopedConfig {
  static constexpr int kDepthLimit = 16;

  int vocab = 256;
  int d_model = 512;
  int d_ffn = 3072;
  int head_dim = 64;
  int kda_heads = 8;
  int attn_heads = 8;
  int kv_heads = 2;
  int max_depth = 4;
  double iteration_loss_weight = 0.5;
  bool dual_trajectory = false;
  double anchor_weight = 0;
  bool decider = false;
};

std::vector<ParameterSpec> looped_parameters(const LoopedConfig& config);

/// Forward FLOPs of one token.
struct LoopedFlops {
  LoopedFlops(const LoopedConfig& config, int seq_len);

  double mixers;  ///< of an iteration, up to KDA and attention: what a token that has stopped still costs
  double iteration;
  double out_proj;
  double head;
};

/// The model in one pass over rows of `seq_len` tokens.
struct Looped {
  Pass& pass;
  const LoopedConfig& config;
  const Parameters& parameters;
  int deepest;  ///< that was trained; later iterations reuse its `iter_embed`
  int seq_len;
};

/// One iteration in two halves, since a token that has stopped goes through the first only. Iterations count from 0.
class Block {
 public:
  struct Mixed {
    Tensor stream;  ///< what `finish` adds to
    Tensor mixed;
  };

  explicit Block(const Looped& looped) : model(looped) {}
  virtual ~Block() = default;

  virtual Mixed mix(const Tensor& h, int n);
  virtual void finish(const Mixed& mixed, int n, const Tensor& into);
  /// For ops::Judge: the outputs of `states`, and their products with the folded head. Not for training.
  virtual void read_out(const Tensor& states, const Tensor& outputs, const Tensor& products);

  struct Trajectory {
    Tensor embedded;
    Tensor states;  ///< a slice per iteration, so that all readouts are one product
  };
  Trajectory iterate(const Tensor& tokens, int depth);

  Looped model;

 protected:
  struct MixerInputs {
    ops::KdaInputs kda;
    Tensor attention;
    Tensor mixed;  ///< a new tensor for both results
    Tensor kda_out, attention_out;
    HeadShape kda_shape, attention_shape;
  };
  /// Of the product with block.mix_in.
  [[nodiscard]] MixerInputs split(const Tensor& x) const;
  [[nodiscard]] Parameter iter_embed(int n) const {
    return model.parameters["iter_embed"].row(std::min(n, model.deepest - 1));
  }

 private:
  Tensor folded_head_;
};

}  // namespace rondo
