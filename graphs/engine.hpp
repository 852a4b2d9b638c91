// A workload made ready on a device, and the host's end of the rings through which its Programs are fed.
#pragma once

#include <deque>

#include "graphs/executor.hpp"
#include "graphs/models/workload.hpp"

namespace rondo {

/// What one run of a Program sent back.
struct Outcome {
  std::vector<float> values;
  std::uint64_t began_ns = 0;
  std::uint64_t ended_ns = 0;
  double host_us = 0;  ///< that it took to submit
};

/// Advice for a workload that needs more than `available` bytes: the smallest change of settings that fits.
std::string what_would_fit(WorkloadSpec spec, Backend backend, Index available);

class Engine {
 public:
  /// Writes a Program's rows of seq_len + 1 token ids.
  using Fill = std::function<void(std::span<int>)>;

  /// Allocates and captures everything. The weights are still zero.
  Engine(const WorkloadSpec& spec, const Device& device, ExecutorOptions options = {});

  [[nodiscard]] const Workload& workload() const { return workload_; }
  [[nodiscard]] Executor& executor() const { return *executor_; }

  void initialize(std::uint64_t seed);
  void write(const StateTensor& state, std::span<const float> values);

  /// Starts a job without waiting for it. Not while `full`.
  void submit(const Job& job, float rate, const Fill& fill);
  /// The oldest outcome not yet collected, waiting for it if need be.
  Outcome collect();
  Outcome run(const Job& job, float rate, const Fill& fill);

  [[nodiscard]] std::size_t in_flight() const { return pending_.size(); }
  [[nodiscard]] bool full() const { return in_flight() == ops::Ring::kSlots; }
  /// Whether `collect` would return at once.
  [[nodiscard]] bool ready() const;

 private:
  struct Pending {
    const Job* job;
    double host_us;
  };

  [[nodiscard]] ops::ResultHeader& oldest_result() const;

  Workload workload_;
  std::unique_ptr<Executor> executor_;
  std::deque<Pending> pending_;
  std::uint32_t collected_ = 0;
};

}  // namespace rondo
