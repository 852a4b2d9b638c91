#include "kernels/footprint.hpp"

#include <algorithm>
#include <functional>

namespace rondo {
namespace {

bool touch(const std::vector<Tensor>& some, const std::vector<Tensor>& others) {
  return std::ranges::any_of(some, [&](const Tensor& a) {
    return std::ranges::any_of(others, [&](const Tensor& b) { return overlap(a, b); });
  });
}

bool must_follow(const Footprint& later, const Footprint& earlier) {
  return later.last || touch(later.reads, earlier.writes) || touch(later.writes, earlier.writes) ||
         touch(later.writes, earlier.reads);
}

}  // namespace

void Footprint::absorb(const Footprint& part) {
  reads.insert(reads.end(), part.reads.begin(), part.reads.end());
  writes.insert(writes.end(), part.writes.begin(), part.writes.end());
  flops += part.flops;
}

Edges dependencies(std::span<const Footprint> ops) {
  constexpr std::size_t kBits = 64;
  Edges direct(ops.size());
  std::vector<std::vector<std::uint64_t>> ancestors(ops.size());  // a bit per earlier op
  for (std::size_t op = 0; op < ops.size(); ++op) {
    std::vector<std::uint64_t>& own = ancestors[op];
    own.resize(op / kBits + 1);
    for (std::size_t earlier = op; earlier-- > 0;) {
      const std::uint64_t bit = 1ULL << (earlier % kBits);
      if ((own[earlier / kBits] & bit) != 0 || !must_follow(ops[op], ops[earlier])) continue;
      direct[op].push_back(earlier);
      own[earlier / kBits] |= bit;
      std::transform(ancestors[earlier].begin(), ancestors[earlier].end(), own.begin(), own.begin(), std::bit_or{});
    }
  }
  return direct;
}

}  // namespace rondo
