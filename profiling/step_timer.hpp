// Step times from the device's own timestamps, with the first step of each depth kept apart from the rest.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace rondo::profiling {

/// Seconds since the process was started, before its libraries were loaded. Linux gives it to a hundredth.
double process_age_s();

/// Quantiles to 0.05 % of any number of positive values, in memory that does not grow with that number.
class Distribution {
 public:
  void add(double value);
  [[nodiscard]] double quantile(double share) const;
  [[nodiscard]] std::int64_t count() const { return count_; }

 private:
  std::map<int, std::int64_t> buckets_;
  std::int64_t count_ = 0;
};

struct TimedStep {
  std::int64_t step = 0;  ///< counted from 1
  int depth = 0;
  std::uint64_t began_ns = 0;
  std::uint64_t ended_ns = 0;
  double host_us = 0;
};

struct WarmTimes {
  std::int64_t from_step = 0;
  std::int64_t to_step = 0;
  std::int64_t steps = 0;
  double median_ms = 0;
  double p05_ms = 0;
  double p95_ms = 0;
  double host_us = 0;  ///< median
  double busy_pct = 0;
};

struct DepthTimes {
  int depth = 0;
  std::int64_t cold_step = 0;
  double cold_ms = 0;
  std::optional<WarmTimes> warm;
};

/// A step lasts from its start to the start of the next, so that a host that falls behind shows.
class StepTimer {
 public:
  void record(const TimedStep& step);
  /// Call before anything that is not a step, such as scoring: the last step then counts up to its own end.
  void pause();
  /// Of the steps whose length is known, by depth.
  [[nodiscard]] std::vector<DepthTimes> summary() const;

 private:
  struct Tally {
    DepthTimes times;
    WarmTimes warm;
    Distribution step_ms, host_us;
    double busy_ms = 0;
    double total_ms = 0;
  };

  void file(const TimedStep& step, std::uint64_t until_ns);

  std::optional<TimedStep> open_;
  std::map<int, Tally> tallies_;
};

}  // namespace rondo::profiling
