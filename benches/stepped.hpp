// A real step whose buffers all still hold its values afterwards, so that any of its ops can be run again alone.
#pragma once

#include "runtime/bench.hpp"

namespace rondo {

class Stepped {
 public:
  Stepped(const Settings& settings, const Device& device, Launch launch = Launch::graph)
      : rows_(corpus_for_timing(settings), settings),
        depth_(settings.deepest()),
        engine_(without_reuse(settings.workload()), device, settings.executor_options(launch)) {
    engine_.initialize(settings.seed);
    refresh();
  }

  /// Ops that work in place drift when repeated. This gives them real inputs again.
  void refresh() {
    engine_.run(engine_.workload().step(depth_), 0, [&](std::span<int> ids) { rows_.fill(1, ids); });
  }

  [[nodiscard]] const std::vector<Op>& ops() const { return engine_.workload().step(depth_).program.ops(); }
  [[nodiscard]] Executor& executor() const { return engine_.executor(); }

 private:
  static WorkloadSpec without_reuse(WorkloadSpec spec) {
    spec.plan.guard_bytes = 1;
    return spec;
  }

  RowOrder rows_;
  int depth_;
  Engine engine_;
};

}  // namespace rondo
