#include "runtime/length_groups.hpp"

#include <algorithm>
#include <ranges>

namespace rondo {

std::vector<std::size_t> length_groups(std::span<const Index> lengths, Index cost) {
  std::vector<std::size_t> sizes;
  for (std::vector left{lengths}; !left.empty();) {
    const std::span group = left.back();
    left.pop_back();
    if (group.empty()) continue;
    const Index count = std::ssize(group);
    const auto saving = [&](Index cut) { return (count - cut) * (group[0] - group[cut]); };
    const Index best = std::ranges::max(std::views::iota(Index{0}, count), {}, saving);
    if (saving(best) > cost && 4 * saving(best) >= count * group[0]) {
      left.insert(left.end(), {group.subspan(best), group.first(best)});
    } else {
      sizes.push_back(group.size());
    }
  }
  return sizes;
}

}  // namespace rondo
