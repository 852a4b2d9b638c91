// Finds the other processes that mpirun or srun has started with this one.
#pragma once

#include <memory>

#include "graphs/executor.hpp"

namespace rondo {

/// Null for a process on its own, which then needs no MPI. Ranks that end by an exception leave MPI unfinished, and the
/// launcher then ends the others.
std::unique_ptr<Ranks> join_ranks();

/// Where `chosen` is the first GPU of several: the one of this rank.
Device device_of_rank(const Device& chosen, const Ranks& ranks);

}  // namespace rondo
