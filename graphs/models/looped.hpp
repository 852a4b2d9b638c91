// The looped byte model of docs/model.md.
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
};

std::vector<ParameterSpec> looped_parameters(const LoopedConfig& config);

struct LoopedInput {
  Tensor tokens;
  int seq_len = 0;
  int last_embedding = 0;  ///< iterations past this one reuse its `iter_embed`
  layers::Objective objective;
};

/// Returns the nats of each readout (down) and token (across).
Tensor looped_losses(Pass& pass, const LoopedConfig& config, const Parameters& parameters, const LoopedInput& input);

/// The readouts that a training step scores: each iteration alone, and the mean of all.
inline ops::Readouts training_readouts(int depth) { return {depth, std::max(depth, 2)}; }

/// What the mean cross-entropy of each of them counts in the objective.
std::vector<double> objective_weights(const LoopedConfig& config, int depth);

}  // namespace rondo
