// Which ops must wait for which, from the memory that they touch. The Program must have been planned.
#pragma once

#include "graphs/program.hpp"

namespace rondo {

/// For each op, the earlier ops that it waits for, leaving out those that it waits for through another.
/// With `serial`, each waits for the one before.
std::vector<std::vector<std::size_t>> dependencies(const Program& program, bool serial = false);

/// The same as a drawing for Graphviz.
std::string to_dot(const Program& program);

}  // namespace rondo
