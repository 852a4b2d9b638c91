#include "graphs/engine.hpp"

#include <fmt/core.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "profiling/nvtx.hpp"

namespace rondo {

using ops::Ring;

std::string what_would_fit(WorkloadSpec spec, Backend backend, Index available) {
  if (spec.decoding) return "use fewer prompts or a shorter --length";
  const bool trains = !spec.depths.empty();
  const int batch = spec.batch, accumulate = spec.accumulate;
  const bool recomputed = spec.recompute;
  spec.accumulate = 1;  // which changes nothing but the size of the tokens
  for (int split = 1; split <= batch; ++split) {
    if (batch % split != 0) continue;
    for (const bool recompute : {recomputed, trains}) {
      spec.batch = batch / split;
      spec.recompute = recompute;
      const Index bytes = Workload(spec, backend).plan().device_bytes();
      if (bytes > available - available / 50) continue;
      std::string flags = split > 1 ? fmt::format("--batch {} ", spec.batch) : "";
      if (split > 1 && trains) flags += fmt::format("--accumulate {} ", accumulate * split);
      if (recompute && !recomputed) flags += "--set recompute=true ";
      return fmt::format("{}would fit, in {:.1f} GiB", flags, in_gib(bytes));
    }
  }
  return "not even one row fits, so lower --seq-len";
}

Engine::Engine(const WorkloadSpec& spec, const Device& device, ExecutorOptions options)
    : workload_(spec, device.backend) {
  {
    const profiling::Range range("allocate");
    options.ranks = spec.ranks;
    try {
      executor_ = Executor::create(device, workload_.plan(), options);
    } catch (const TooLarge& error) {
      const bool hopeless = workload_.plan().persistent_bytes >= error.available && !spec.decoding;
      throw std::invalid_argument(fmt::format("{}; {}", error.what(),
                                              hopeless ? "the weights and their state alone do not fit"
                                                       : what_would_fit(spec, device.backend, error.available)));
    }
    for (const auto& [name, constant] : workload_.constants()) executor_->write(constant.tensor, constant.values());
  }
  const profiling::Range range("capture");
  for (const Program* program : workload_.programs()) {
    const profiling::Range one("capture " + program->name());
    executor_->load(*program);
  }
  executor_->wait();
}

void Engine::initialize(std::uint64_t seed) {
  const profiling::Range range("initialize");
  std::vector<float> values;
  for (const Parameter& parameter : workload_.parameters().all()) {
    values = parameter.spec.initial_values(Random(seed).split(parameter.spec.name), std::move(values));
    write(parameter.state(), values);
  }
}

void Engine::write(const StateTensor& state, std::span<const float> values) {
  executor_->write(state.tensor, values);
  if (state.rounded) executor_->write(state.rounded, values);
}

void Engine::submit(const Job& job, float rate, const Fill& fill) {
  require(!full(), "a slot is free");
  const auto began = std::chrono::steady_clock::now();
  int* slot = View<int>(workload_.ring().inputs)[static_cast<Index>((collected_ + in_flight()) % Ring::kSlots)];
  reinterpret_cast<ops::InputHeader*>(slot)->rate = rate;
  fill(std::span(slot + Ring::kHeaderWords, job.input_ids));
  executor_->start(job.program);
  pending_.push_back(
      {&job, std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count()});
}

ops::ResultHeader& Engine::oldest_result() const {
  return *reinterpret_cast<ops::ResultHeader*>(View<float>(workload_.ring().results)[collected_ % Ring::kSlots]);
}

bool Engine::ready() const {
  return in_flight() > 0 && std::atomic_ref(oldest_result().finished).load(std::memory_order_acquire) == collected_ + 1;
}

Outcome Engine::collect() {
  require(in_flight() > 0, "something was submitted");
  while (!ready()) {
    // Asking the device is what turns a failed kernel into an error instead of an endless wait.
    if (executor_->idle()) require(ready(), "a finished Program has sent its results");
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  const ops::ResultHeader& header = oldest_result();
  const float* values = reinterpret_cast<const float*>(&header) + Ring::kHeaderWords;
  const Pending oldest = pending_.front();
  pending_.pop_front();
  ++collected_;
  return {{values, values + oldest.job->results}, header.began_ns, header.ended_ns, oldest.host_us};
}

Outcome Engine::run(const Job& job, float rate, const Fill& fill) {
  require(in_flight() == 0, "nothing else is running");
  submit(job, rate, fill);
  executor_->wait();
  return collect();
}

}  // namespace rondo
