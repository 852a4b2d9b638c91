#include "graphs/memory_plan.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>

namespace rondo {
namespace {

constexpr Index kAlignment = 1024;

/// An op that reuses memory must wait for all who used it before. Memory therefore rests for this many ops, or
/// branches that could run side by side, like KDA and attention, would be chained by their addresses alone.
constexpr std::size_t kRestingOps = 4;

std::shared_ptr<Buffer> root_of(const Tensor& tensor) {
  std::shared_ptr<Buffer> buffer = tensor.buffer;
  while (buffer->parent) buffer = buffer->parent;
  return buffer;
}

struct Lifetime {
  std::shared_ptr<Buffer> buffer;
  std::size_t first_op, last_op;
};

/// In order of first use.
std::vector<Lifetime> lifetimes_of(const Program& program) {
  std::vector<Lifetime> lifetimes;
  std::unordered_map<const Buffer*, std::size_t> found;
  for (std::size_t index = 0; index < program.ops().size(); ++index) {
    const Footprint& footprint = program.ops()[index].footprint;
    for (const bool written : {true, false}) {
      for (const Tensor& tensor : written ? footprint.writes : footprint.reads) {
        const auto buffer = root_of(tensor);
        const auto [entry, is_new] = found.try_emplace(buffer.get(), lifetimes.size());
        if (is_new && !written && buffer->residence == Residence::transient) {
          throw std::logic_error(program.ops()[index].name + " reads " + buffer->name + " before anything writes it");
        }
        if (is_new) lifetimes.push_back({buffer, index, index});
        lifetimes[entry->second].last_op = index;
      }
    }
  }
  return lifetimes;
}

/// Puts each buffer in the smallest gap that is free by its first use. Returns the bytes needed.
Index place_transients(const std::vector<Lifetime>& lifetimes, Index guard_bytes) {
  struct Tenant {
    Index end;
    std::size_t last_op;
  };
  std::map<Index, Tenant> live;
  Index peak = 0;
  for (const Lifetime& life : lifetimes) {
    if (life.buffer->residence != Residence::transient) continue;
    if (guard_bytes == 0)
      std::erase_if(live, [&](const auto& t) { return t.second.last_op + kRestingOps < life.first_op; });
    const Index size = round_up(life.buffer->bytes + guard_bytes, kAlignment);
    Index cursor = round_up(guard_bytes, kAlignment);
    std::optional<std::pair<Index, Index>> best;  // a gap's size and start
    for (const auto& [start, tenant] : live) {
      const std::pair gap{start - cursor, cursor};
      if (gap.first >= size && (!best || gap < *best)) best = gap;
      cursor = tenant.end;
    }
    const Index offset = life.buffer->offset = best ? best->second : cursor;
    live.emplace(offset, Tenant{offset + size, life.last_op});
    peak = std::max(peak, offset + size);
  }
  return peak;
}

}  // namespace

void MemoryPlan::bind(std::byte* device, std::byte* host) const {
  for (const auto& buffer : buffers) {
    buffer->address =
        buffer->residence == Residence::host ? host + (buffer->offset - device_bytes()) : device + buffer->offset;
  }
}

MemoryPlan plan_memory(std::span<const Program* const> programs, std::span<const Tensor> also, PlanOptions options) {
  MemoryPlan plan;
  std::unordered_set<const Buffer*> known;
  const auto enlist = [&](const std::shared_ptr<Buffer>& buffer) {
    if (!known.insert(buffer.get()).second) {
      require(buffer->residence != Residence::transient, "a transient buffer belongs to one Program");
      return;
    }
    plan.buffers.push_back(buffer);
    if (buffer->residence == Residence::transient) return;
    Index& zone = buffer->residence == Residence::host ? plan.host_bytes : plan.persistent_bytes;
    buffer->offset = zone;
    zone += round_up(buffer->bytes + options.guard_bytes, kAlignment);
  };
  for (const Tensor& tensor : also) enlist(root_of(tensor));
  for (const Program* program : programs) {
    const std::vector<Lifetime> lifetimes = lifetimes_of(*program);
    for (const Lifetime& life : lifetimes) enlist(life.buffer);
    plan.transient_bytes = std::max(plan.transient_bytes, place_transients(lifetimes, options.guard_bytes));
  }
  for (const auto& buffer : plan.buffers) {
    if (buffer->residence == Residence::transient) buffer->offset += plan.persistent_bytes;
    if (buffer->residence == Residence::host) buffer->offset += plan.device_bytes();
  }
  return plan;
}

}  // namespace rondo
