// Which ops must wait for which, from the memory that they touch. The Program must have been planned.
#pragma once

#include "graphs/program.hpp"

namespace rondo {

/// With `serial`, each op waits for the one before.
Edges dependencies(const Program& program, bool serial = false);

/// The same as a drawing for Graphviz.
std::string to_dot(const Program& program);

}  // namespace rondo
