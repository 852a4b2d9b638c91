// Named ranges for Nsight, in the NVTX domain "rondo". They cost next to nothing unless a profiler is attached.
#pragma once

#include <cstdint>
#include <string>

namespace rondo::profiling {

/// Covers its own lifetime, on the thread that made it.
class Range {
 public:
  explicit Range(const std::string& name);
  /// With a number that profilers show beside the name, such as the step.
  Range(const std::string& name, std::int64_t payload);
  ~Range();  // NOLINT(performance-trivially-destructible): only in a build without CUDA
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
};

}  // namespace rondo::profiling
