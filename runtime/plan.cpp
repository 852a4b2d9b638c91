#include "runtime/plan.hpp"

#include "graphs/dependencies.hpp"
#include "runtime/files.hpp"

namespace rondo {

Json plan(const Settings& settings, Backend backend, const std::filesystem::path& dot) {
  WorkloadSpec spec = settings.workload();
  spec.score_depth = settings.deepest();
  const Workload workload(spec, backend);
  if (!dot.empty()) write_file(dot, to_dot(workload.step(settings.deepest()).program));
  Json depths = Json::array();
  for (const int depth : settings.depths) {
    const Job& step = workload.step(depth);
    depths.push_back({{"depth", depth}, {"ops", step.program.ops().size()}, {"flops", step.flops}});
  }
  const MemoryPlan& memory = workload.plan();
  return {{"parameters", workload.parameters().count()},
          {"device", backend == Backend::cpu ? "cpu" : "cuda"},
          {"peak_mib", in_mib(memory.device_bytes())},
          {"state_mib", in_mib(memory.persistent_bytes)},
          {"activations_mib", in_mib(memory.transient_bytes)},
          {"tokens_per_step", settings.rows_per_step() * settings.seq_len},
          {"depths", depths}};
}

}  // namespace rondo
