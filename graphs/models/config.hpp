// What describes a model, of either family: docs/model.md has the looped model, and docs/latent-loop.md the MoEs.
#pragma once

#include <string>
#include <vector>

namespace rondo {

struct ModelConfig {
  static constexpr int kDepthLimit = 16;

  std::string arch = "looped";
  int vocab = 256;
  int d_model = 512;
  int head_dim = 64;
  int attn_heads = 8;
  int kv_heads = 2;

  // The looped model.
  int d_ffn = 3072;
  int kda_heads = 8;
  int max_depth = 4;
  double iteration_loss_weight = 0.5;
  bool dual_trajectory = false;
  double anchor_weight = 0;
  bool decider = false;

  // The MoEs.
  int layers = 8;
  int experts = 64;
  int active_experts = 8;
  int d_expert = 128;
  double balance_weight = 0.001;
  int visits = 2;
  std::vector<double> visit_scales;  ///< empty for all 1
  bool learn_visit_scales = false;
  bool share_attention = true;
  bool share_experts = true;
  int latent_group = 2;
  int latent_delay = 0;
  std::vector<int> latent_visits{1};
  std::string latent_encoder = "mean";

  [[nodiscard]] bool looped() const { return arch == "looped"; }
};

}  // namespace rondo
