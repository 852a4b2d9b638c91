#include "runtime/profile.hpp"

#include <chrono>
#include <numeric>

#include "graphs/dependencies.hpp"
#include "kernels/embedding/embedding.hpp"
#include "kernels/gemm/gemm.hpp"
#include "runtime/bench.hpp"
#include "runtime/schedule.hpp"

namespace rondo {
namespace {

double microseconds(std::uint64_t from_ns, std::uint64_t to_ns) { return static_cast<double>(to_ns - from_ns) * 1e-3; }

/// A kernel that is launched early waits, resident, for the one before it. That wait is not its time.
void trim_waits(std::span<TraceSpan> replay, const Edges& edges) {
  std::ranges::sort(replay, {}, [](const TraceSpan& span) { return std::pair{span.op, span.ended_ns}; });
  std::vector<std::uint64_t> ended(edges.size());
  for (TraceSpan& span : replay) {
    std::uint64_t ready = ended[span.op];
    for (const std::size_t earlier : edges[span.op]) ready = std::max(ready, ended[earlier]);
    span.began_ns = std::min(std::max(span.began_ns, ready), span.ended_ns);
    ended[span.op] = span.ended_ns;
  }
  std::ranges::sort(replay, {}, &TraceSpan::began_ns);
}

std::vector<std::size_t> longest_chain(const std::vector<double>& op_us, const Edges& edges) {
  std::vector<double> finish = op_us;
  const auto latest = [&](const std::vector<std::size_t>& ops) {
    return std::ranges::max(ops, {}, [&](std::size_t op) { return finish[op]; });
  };
  for (std::size_t op = 0; op < edges.size(); ++op) finish[op] += edges[op].empty() ? 0 : finish[latest(edges[op])];
  std::vector<std::size_t> chain{static_cast<std::size_t>(std::ranges::max_element(finish) - finish.begin())};
  while (!edges[chain.back()].empty()) chain.push_back(latest(edges[chain.back()]));
  return chain;
}

/// Kernels that overlap go on different tracks.
Json timeline_of(const Program& program, std::span<const TraceSpan> replay) {
  Json events = Json::array();
  std::vector<std::uint64_t> tracks;
  for (const TraceSpan& span : replay) {
    const auto track = static_cast<std::size_t>(
        std::ranges::find_if(tracks, [&](auto end) { return end <= span.began_ns; }) - tracks.begin());
    tracks.resize(std::max(tracks.size(), track + 1));
    tracks[track] = span.ended_ns;
    events.push_back({{"name", program.ops()[span.op].name},
                      {"ph", "X"},
                      {"ts", microseconds(replay.front().began_ns, span.began_ns)},
                      {"dur", microseconds(span.began_ns, span.ended_ns)},
                      {"pid", 1},
                      {"tid", track + 1},
                      {"args", {{"kernel", span.kernel}, {"op", span.op}}}});
  }
  return {{"traceEvents", events}};
}

}  // namespace

Ceilings measure_ceilings(const Device& device) {
  const bool gpu = device.backend == Backend::cuda;
  const int side = gpu ? 4096 : 1024;
  const int rows = 1 << 15;
  Program product("product", device.backend), copy("copy", device.backend);
  const DType dtype = product.precision(DType::bf16);
  const Tensor factor = make_tensor("factor", dtype, side, side, Residence::persistent);
  const Tensor order = make_tensor("order", DType::i32, 1, rows, Residence::persistent);
  const ops::Embed gather{order, make_tensor("from", dtype, rows, side, Residence::persistent),
                          make_tensor("to", dtype, rows, side)};
  const ops::Gemm square{factor, ops::transpose(factor), make_tensor("square", dtype, side, side)};
  constexpr int kRepeats = 8;
  for (int i = 0; i < kRepeats; ++i) {
    product.add("product", square);
    copy.add("copy", gather);
  }
  const MemoryPlan plan = plan_memory(std::array<const Program*, 2>{&product, &copy});
  const auto executor = Executor::create(device, plan);
  const ParameterSpec noise{"noise", {side, side}, Role::undecayed, [](Index, float normal) { return normal; }};
  executor->write(factor, noise.initial_values(Random(1)));
  std::vector<float> counting(rows);
  std::iota(counting.begin(), counting.end(), 0.0F);
  executor->write(order, counting);

  const auto best_seconds = [&](const Program& program) {
    executor->load(program);
    double best = INFINITY;
    for (int attempt = 0; attempt < 3; ++attempt) {
      const auto began = std::chrono::steady_clock::now();
      executor->start(program);
      executor->wait();
      best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
    }
    return best;
  };
  return {1e-12 * product.flops() / best_seconds(product),
          1e-9 * kRepeats * static_cast<double>(copy.ops()[0].bytes) / best_seconds(copy)};
}

Profile analyze(const Program& program, std::vector<TraceSpan> spans, int replays, bool serial) {
  if (spans.empty() || spans.size() % replays != 0) throw std::runtime_error("the profiler lost kernel records");
  const Edges edges = dependencies(program, serial);
  Profile profile{.kernels = static_cast<int>(spans.size()) / replays};
  std::map<std::string, OpProfile> by_name;
  std::vector<double> op_us(edges.size());
  std::ranges::sort(spans, {}, &TraceSpan::ended_ns);
  for (std::size_t first = 0; first < spans.size(); first += profile.kernels) {
    const auto replay = std::span(spans).subspan(first, profile.kernels);
    trim_waits(replay, edges);
    std::uint64_t covered = replay.front().began_ns;
    for (const TraceSpan& span : replay) {
      const double us = microseconds(span.began_ns, span.ended_ns) / replays;
      op_us[span.op] += us;
      by_name[program.ops()[span.op].name].kernel_us[span.kernel] += us;
      profile.busy_us += microseconds(std::max(covered, span.began_ns), std::max(covered, span.ended_ns)) / replays;
      covered = std::max(covered, span.ended_ns);
    }
    profile.step_us += microseconds(replay.front().began_ns, covered) / replays;
  }
  profile.timeline = timeline_of(program, std::span(spans).last(profile.kernels));

  for (std::size_t index = 0; index < edges.size(); ++index) {
    const Op& op = program.ops()[index];
    OpProfile& sum = by_name[op.name];
    sum.name = op.name;
    ++sum.calls;
    sum.us += op_us[index];
    sum.flops += op.footprint.flops;
    sum.bytes += static_cast<double>(op.bytes);
  }
  for (const std::size_t op : longest_chain(op_us, edges)) by_name[program.ops()[op].name].critical_us += op_us[op];
  for (auto& [name, sum] : by_name) profile.ops.push_back(std::move(sum));
  std::ranges::sort(profile.ops, std::greater{}, &OpProfile::us);
  return profile;
}

Profile profile(const Settings& settings, const Device& device, bool serial) {
  const bool gpu = device.backend == Backend::cuda;
  const int replays = gpu ? 20 : 2;
  const RowOrder rows(corpus_for_timing(settings), settings);
  const Ceilings ceilings = measure_ceilings(device);
  WorkloadSpec spec = settings.workload();
  spec.depths = {settings.deepest()};
  ExecutorOptions options = settings.executor_options();
  options.serial = serial;
  options.trace = true;
  Engine engine(spec, device, options);
  engine.initialize(settings.seed);

  const Program& program = engine.workload().step(settings.deepest()).program;
  Stepper stepper(engine, rows, [](const Stepper::Step&, const StepResult&) {});
  Index step = 0;
  const auto trace = [&] {
    for (int i = 0; i < replays; ++i) {
      ++step;
      stepper.submit({step, settings.deepest(), rate_at(settings, step)});
    }
    stepper.drain();
    return engine.executor().take_trace(program);
  };
  trace();  // to warm up
  Profile result = analyze(program, trace(), replays, serial || !gpu);
  result.depth = settings.deepest();
  result.from_step = replays + 1;
  result.to_step = step;
  result.ceilings = ceilings;
  if (!gpu) result.kernels = 0;
  return result;
}

}  // namespace rondo
