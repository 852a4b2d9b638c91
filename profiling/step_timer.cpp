#include "profiling/step_timer.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>

namespace rondo::profiling {
namespace {

constexpr double kBucketsPerFold = 1000;  // of e

}  // namespace

double process_age_s() {
  std::string stat;
  std::getline(std::ifstream("/proc/self/stat"), stat, '\0');
  // Field 2 is the program's name, which may hold spaces, and field 22 is its start in ticks since boot.
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string field;
  for (int number = 3; number < 22; ++number) fields >> field;
  double ticks = 0;
  if (!(fields >> ticks)) throw std::runtime_error("cannot read the process's start time from /proc/self/stat");
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9 -
         ticks / static_cast<double>(sysconf(_SC_CLK_TCK));
}

void Distribution::add(double value) {
  ++buckets_[static_cast<int>(std::lround(std::log(std::max(value, 1e-9)) * kBucketsPerFold))];
  ++count_;
}

double Distribution::quantile(double share) const {
  auto rank = std::llround(share * static_cast<double>(count_ - 1));
  for (const auto& [bucket, size] : buckets_) {
    rank -= size;
    if (rank < 0) return std::exp(bucket / kBucketsPerFold);
  }
  return NAN;
}

void StepTimer::record(const TimedStep& step) {
  if (open_) file(*open_, step.began_ns);
  open_ = step;
}

void StepTimer::pause() {
  if (open_) file(*open_, open_->ended_ns);
  open_.reset();
}

void StepTimer::file(const TimedStep& step, std::uint64_t until_ns) {
  const double ms = static_cast<double>(until_ns - step.began_ns) * 1e-6;
  const auto [entry, cold] = tallies_.try_emplace(step.depth);
  Tally& tally = entry->second;
  if (cold) {
    tally.times = {.depth = step.depth, .cold_step = step.step, .cold_ms = ms};
    return;
  }
  if (tally.warm.steps++ == 0) tally.warm.from_step = step.step;
  tally.warm.to_step = step.step;
  tally.step_ms.add(ms);
  tally.host_us.add(step.host_us);
  tally.busy_ms += static_cast<double>(step.ended_ns - step.began_ns) * 1e-6;
  tally.total_ms += ms;
}

std::vector<DepthTimes> StepTimer::summary() const {
  std::vector<DepthTimes> all;
  for (const auto& [depth, tally] : tallies_) {
    all.push_back(tally.times);
    if (tally.warm.steps == 0) continue;
    WarmTimes& warm = all.back().warm.emplace(tally.warm);
    warm.median_ms = tally.step_ms.quantile(0.5);
    warm.p05_ms = tally.step_ms.quantile(0.05);
    warm.p95_ms = tally.step_ms.quantile(0.95);
    warm.host_us = tally.host_us.quantile(0.5);
    warm.busy_pct = 100 * tally.busy_ms / tally.total_ms;
  }
  return all;
}

}  // namespace rondo::profiling
