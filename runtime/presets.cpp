#include "runtime/presets.hpp"

namespace rondo {
namespace {

Json looped(int d_model, int d_ffn, int heads, int kv_heads, int batch, int seq_len, double lr) {
  return {{"arch", "looped"},   {"d_model", d_model},  {"d_ffn", d_ffn},
          {"kda_heads", heads}, {"attn_heads", heads}, {"kv_heads", kv_heads},
          {"batch", batch},     {"seq_len", seq_len},  {"lr", lr}};
}

Json moe(const char* arch, int layers, int d_model) {
  return {{"arch", arch},    {"vocab", 256},    {"layers", layers}, {"d_model", d_model},   {"head_dim", d_model / 8},
          {"attn_heads", 8}, {"kv_heads", 2},   {"experts", 64},    {"active_experts", 8},  {"d_expert", d_model / 4},
          {"batch", 16},     {"accumulate", 1}, {"seq_len", 1024},  {"optimizer", "adamw"}, {"lr", 1e-3}};
}

/// The baselines of the LatentLoop paper.
Json large_moe(int layers, int d_model, int batch) {
  Json preset = moe("moe-base", layers, d_model);
  preset.update(
      {{"vocab", 32000}, {"d_expert", d_model / 2}, {"batch", batch}, {"accumulate", 256 / batch}, {"seq_len", 4096}});
  return preset;
}

}  // namespace

const Json& presets() {
  static const Json table{{"nano", looped(128, 512, 2, 1, 8, 256, 6e-3)},
                          {"small", looped(512, 3072, 8, 2, 10, 512, 3e-3)},
                          {"base", looped(1024, 6144, 16, 4, 16, 1024, 2e-3)},
                          {"moe-base", moe("moe-base", 8, 512)},
                          {"moe-loop", moe("moe-loop", 8, 512)},
                          {"latent-loop", moe("latent-loop", 8, 512)},
                          {"moe-base-nano", moe("moe-base", 4, 256)},
                          {"moe-base-mini", moe("moe-base", 8, 384)},
                          {"moe-base-1.3b", large_moe(12, 1024, 4)},
                          {"moe-base-3b", large_moe(16, 1408, 2)},
                          {"moe-base-7b", large_moe(20, 1856, 2)}};
  return table;
}

}  // namespace rondo
