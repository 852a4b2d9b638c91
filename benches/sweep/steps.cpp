// A warm training step, by shape.
#include "benches/sweep/sweep.hpp"
#include "runtime/bench.hpp"

namespace rondo::sweep {
namespace {

const std::vector<std::string> kOnGpu{
    "preset=nano",
    "preset=small",
    "preset=base",
    "preset=moe-base-nano",
    "preset=moe-base",
    "preset=moe-loop",
    "preset=latent-loop",
    // The arms, and the other ways to run a step.
    "depths=1",
    "max_depth=8",
    "dual_trajectory=true",
    "anchor_weight=0.03",
    "decider=true",
    "optimizer=adamw",
    "accumulate=10",
    "recompute=true",
    "kernels=portable",
    // Batches and lengths.
    "batch=1",
    "batch=3",
    "batch=17",
    "batch=100",
    "batch=101 seq_len=51",
    "batch=15 seq_len=333",
    "batch=5 seq_len=1025",
    "batch=1 seq_len=5120",
    // Widths.
    "d_model=392 d_ffn=2120 kda_heads=6 attn_heads=6",
    "d_model=776 d_ffn=4104 kda_heads=11 attn_heads=12 kv_heads=3",
    "d_model=1600 d_ffn=9608 kda_heads=25 attn_heads=25 kv_heads=5",
    "head_dim=32 kda_heads=16 attn_heads=16 kv_heads=4",
    "head_dim=128 kda_heads=4 attn_heads=4 kv_heads=1",
    "vocab=50257",
    // The same for the MoEs.
    "preset=moe-base batch=1",
    "preset=moe-base batch=3 seq_len=777",
    "preset=moe-base batch=160",
    "preset=moe-base batch=1 seq_len=10240",
    "preset=moe-base head_dim=32",
    "preset=moe-base head_dim=86",
    "preset=moe-base head_dim=128",
    "preset=moe-base head_dim=176",
    "preset=moe-base head_dim=256",
    "preset=moe-base head_dim=256 kernels=portable",
    "preset=moe-base experts=8 active_experts=2 d_expert=1000",
    "preset=moe-base experts=250 layers=4",
    "preset=moe-base d_model=584 experts=75 active_experts=7 d_expert=150",
    "preset=moe-base optimizer=muon",
    "preset=moe-base kernels=portable",
    "preset=moe-loop visits=4 learn_visit_scales=true",
    "preset=latent-loop latent_group=3 latent_encoder=conv seq_len=1001",
};

const std::vector<std::string> kOnCpu{
    "preset=nano batch=1",
    "preset=nano",
    "preset=nano batch=80",
    "preset=nano batch=1 seq_len=2560",
    "preset=nano head_dim=128 max_depth=8 batch=3 seq_len=333",
    "preset=small batch=2",
    "preset=moe-base-nano batch=2",
    "preset=moe-base-nano arch=latent-loop batch=3 seq_len=777",
};

}  // namespace

void add_steps(Sweep& sweep) {
  for (const std::string& shape : sweep.gpu() ? kOnGpu : kOnCpu) {
    sweep.add("step/" + shape, [&] {
      Settings settings = make_settings({layer_of(shape), Json{{"data", "train.txt"}}});
      const double floor = sweep.floors().step(settings);
      settings.steps = static_cast<Index>(std::clamp(0.1 / floor, 3.0, 30.0));
      const auto rows = bench(settings, {.device = sweep.device, .note = "sweep: " + shape});
      if (!sweep.history.empty()) profiling::append_history(sweep.history, rows);
      return Timed{1e-3 * rows[0]["warm_ms"].get<double>(), floor};
    });
  }
}

}  // namespace rondo::sweep
