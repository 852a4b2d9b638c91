// A looped MoE at the budget of a moe-base, by the rule of docs/latent-loop.md.
#pragma once

#include "runtime/run_folder.hpp"

namespace rondo {

struct Match {
  /// `variant` has the sizes and steps of the moe-base, and the architecture to match to it. `notify` hears of a
  /// deviation of over 1 %.
  Match(const Settings& variant, const Notify& notify);

  Json layer;          ///< d_model, head_dim, experts, d_expert and steps
  Json deviation_pct;  ///< backbone, kv and flops of a token, and the training_flops of all steps
};

}  // namespace rondo
