#include "runtime/selftest.hpp"

#include <fmt/core.h>

#include "runtime/bench.hpp"

namespace rondo {
namespace {

double squared_norm(std::span<const float> values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return sum;
}

std::vector<float> difference(std::span<const float> a, std::span<const float> b) {
  require(a.size() == b.size(), "compared tensors have the same size");
  std::vector<float> result(a.size());
  std::ranges::transform(a, b, result.begin(), std::minus{});
  return result;
}

/// A whole section of a dump as one vector.
std::vector<float> joined(const StepDump& dump, std::string_view section) {
  std::vector<float> all;
  for (const auto& [name, tensor] : dump.tensors) {
    if (name.starts_with(section)) all.insert(all.end(), tensor.values.begin(), tensor.values.end());
  }
  return all;
}

}  // namespace

double relative_error(std::span<const float> ours, std::span<const float> reference, double floor) {
  const double error =
      std::sqrt(squared_norm(difference(ours, reference))) / std::max(std::sqrt(squared_norm(reference)), floor);
  return std::isnan(error) ? INFINITY : error;
}

// The limits are those of benches/twin/check.py. That takes each update from the dump's own gradient; here each side
// has its own, and a first Adam step is the gradient's sign, so the update is compared over all tensors together.
std::vector<Agreement> compare_steps(const StepDump& ours, const StepDump& reference) {
  const auto error_of = [&](const std::string& name, double floor = 1e-30) {
    return relative_error(ours.tensors.at(name).values, reference.tensors.at(name).values, floor);
  };
  Agreement gradients{.quantity = "grads", .limit = 3e-2};
  const double floor = 3e-4 * std::sqrt(squared_norm(joined(reference, "grads.")));
  for (const auto& [name, tensor] : reference.tensors) {
    if (!name.starts_with("grads.")) continue;
    if (const double error = error_of(name, floor); error > gradients.error)
      gradients = {"grads", name, error, gradients.limit};
  }
  const auto update = [](const StepDump& dump) {
    return difference(joined(dump, "updated."), joined(dump, "weights."));
  };
  return {{"logits", "logits", error_of("logits"), 2e-2},
          {"loss", "loss", error_of("loss"), 1e-3},
          gradients,
          {"update", "all", relative_error(update(ours), update(reference)), 2e-1}};
}

std::vector<SelftestCase> selftest(const Device& gpu) {
  require(gpu.backend == Backend::cuda, "the CPU is the reference, and is not tested against itself");
  const Json ragged{{"d_model", 136}, {"vocab", 259}, {"batch", 5}, {"seq_len", 203}};
  const Json looped{{"preset", "nano"}, {"d_ffn", 328}, {"depths", 3}};
  // bf16 flips near-ties in a router, so every expert is active.
  const auto moe = [](const char* arch) {
    return Json{{"preset", arch}, {"layers", 2},         {"attn_heads", 4},
                {"experts", 5},   {"active_experts", 5}, {"d_expert", 76}};
  };
  std::vector<SelftestCase> cases;
  for (const auto& [model, head_dim, optimizer] : {std::tuple{looped, 32, "adamw"},
                                                   {looped, 64, "muon"},
                                                   {looped, 128, "muon"},
                                                   {moe("moe-base"), 176, "adamw"},
                                                   {moe("moe-loop"), 86, "muon"},
                                                   {moe("latent-loop"), 64, "adamw"}}) {
    Start start({model, ragged, Json{{"head_dim", head_dim}, {"optimizer", optimizer}}}, {});
    const Corpus corpus = corpus_for_timing(start.settings);
    const StepDump reference = dump_step(start, corpus, choose_device("cpu"));
    for (const char* kernels : {"auto", "portable"}) {
      start.settings.kernels = kernels;
      cases.push_back(
          {fmt::format("{}, head_dim {}, {}, {} kernels", start.settings.model.arch, head_dim, optimizer, kernels),
           compare_steps(dump_step(start, corpus, gpu), reference)});
    }
  }
  return cases;
}

}  // namespace rondo
