// Gives every buffer of some Programs its place, once. The Programs never run at the same time, so they share one
// arena.
#pragma once

#include <span>

#include "graphs/program.hpp"

namespace rondo {

inline double in_mib(Index bytes) { return static_cast<double>(bytes) / (1 << 20); }
inline double in_gib(Index bytes) { return in_mib(bytes) / 1024; }

struct PlanOptions {
  /// Leaves this gap before and after every buffer, and reuses nothing, so that a test can see a stray write.
  Index guard_bytes = 0;
};

/// Offsets count through three zones: persistent and transient memory on the device, then host memory.
struct MemoryPlan {
  std::vector<std::shared_ptr<Buffer>> buffers;  ///< those with no parent
  Index persistent_bytes = 0;
  Index transient_bytes = 0;
  Index host_bytes = 0;

  [[nodiscard]] Index device_bytes() const { return persistent_bytes + transient_bytes; }
  /// Gives the buffers their addresses.
  void bind(std::byte* device, std::byte* host) const;
};

/// `also` are persistent tensors that need memory even if no op touches them.
MemoryPlan plan_memory(std::span<const Program* const> programs, std::span<const Tensor> also = {},
                       PlanOptions options = {});

}  // namespace rondo
