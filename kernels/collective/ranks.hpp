// The processes that train one run together, each on its share of every step's rows.
#pragma once

#include <span>

namespace rondo {

/// On its own, one process. Every rank must make the same calls in the same order.
class Ranks {
 public:
  virtual ~Ranks() = default;

  /// Replaces each value by its sum over all ranks.
  virtual void sum(std::span<float> /*values*/) const {}
  /// Gives all ranks the bytes of the first.
  virtual void broadcast(std::span<std::byte> /*bytes*/) const {}

  [[nodiscard]] bool any(bool own) const {
    float votes = own ? 1 : 0;
    sum({&votes, 1});
    return votes > 0;
  }

  int count = 1;
  int index = 0;
  int index_on_machine = 0;
};

}  // namespace rondo
