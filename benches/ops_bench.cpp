// Every op of a step on its own, and a step with no work in it, on the GPU if there is one.
//
//     rondo_benches [Google Benchmark's flags] [key=value ...]
//
// An op is repeated on the same memory, so inputs that fit the L2 cache come from there. `rondo profile` times ops
// where they stand in a step.
#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <iostream>
#include <list>
#include <set>

#include "benches/assignments.hpp"
#include "benches/stepped.hpp"

namespace rondo {
namespace {

/// Runs `program`, which is `repeats` of the same work, and reports the time of one.
void measure(benchmark::State& state, Executor& executor, const Program& program, int repeats) {
  while (state.KeepRunningBatch(repeats)) {
    executor.start(program);
    executor.wait();
  }
}

void add(const std::string& name, const std::function<void(benchmark::State&)>& run) {
  benchmark::RegisterBenchmark(name.c_str(), run)
      ->UseRealTime()
      ->Unit(benchmark::kMicrosecond);  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)
}

void add_ops(Stepped& stepped, Backend backend, std::list<Program>& programs) {
  const int repeats = backend == Backend::cuda ? 50 : 1;
  std::set<std::string> seen{"send"};  // alone it would run the ring ahead; the empty step covers it
  for (const Op& op : stepped.ops()) {
    if (!seen.insert(op.name).second) continue;
    Program& program = programs.emplace_back(op.name, backend);
    for (int i = 0; i < repeats; ++i) program.add(op);
    stepped.executor().load(program);
    add("op/" + op.name, [&, repeats](benchmark::State& state) {
      stepped.refresh();
      measure(state, stepped.executor(), program, repeats);
      state.SetBytesProcessed(state.iterations() * op.bytes);
      if (op.footprint.flops > 0)
        state.counters["flops"] = {op.footprint.flops, benchmark::Counter::kIsIterationInvariantRate};
    });
  }
}

/// What a step costs before it does anything: its launch, and the two ends of the rings.
void empty_step(benchmark::State& state, const Settings& settings, const Device& device, Launch launch) {
  const Stepped stepped(settings, device, launch);
  Program program("empty", device.backend);
  program.add(stepped.ops().front());
  program.add(stepped.ops().back());
  stepped.executor().load(program);
  while (state.KeepRunningBatch(ops::Ring::kSlots)) {
    for (int i = 0; i < ops::Ring::kSlots; ++i) stepped.executor().start(program);
    stepped.executor().wait();
  }
}

void run(std::span<char*> assignments) {
  const Settings settings = make_settings({layer_of(fmt::format("{}", fmt::join(assignments, " ")))});
  const Device device = choose_device("auto");
  benchmark::AddCustomContext("device", device.name);
  std::list<Program> programs;
  Stepped stepped(settings, device);
  add_ops(stepped, device.backend, programs);
  add("empty_step/graph", [&](benchmark::State& state) { empty_step(state, settings, device, Launch::graph); });
  add("empty_step/stream", [&](benchmark::State& state) { empty_step(state, settings, device, Launch::stream); });
  benchmark::RunSpecifiedBenchmarks();
}

}  // namespace
}  // namespace rondo

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  try {
    rondo::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
