#pragma once

#include <span>
#include <vector>

#include "kernels/tensor.hpp"

namespace rondo {

/// Cuts rows of these `lengths`, longest first, into groups that are each padded to their first, and returns the
/// groups' sizes. A cut must save a quarter of its group's items, and more than the `cost` of another group.
std::vector<std::size_t> length_groups(std::span<const Index> lengths, Index cost);

}  // namespace rondo
