#include "graphs/dependencies.hpp"

#include <fmt/core.h>

namespace rondo {

Edges dependencies(const Program& program, bool serial) {
  std::vector<Footprint> footprints;
  for (const Op& op : program.ops()) footprints.push_back(serial ? Footprint{.last = true} : op.footprint);
  return dependencies(footprints);
}

std::string to_dot(const Program& program) {
  std::string dot = fmt::format("digraph \"{}\" {{\n  node [shape=box];\n", program.name());
  const auto edges = dependencies(program);
  for (std::size_t index = 0; index < edges.size(); ++index) {
    const Op& op = program.ops()[index];
    dot += fmt::format("  {} [label=\"{}\\n{:.3g} GFLOP, {:.3g} MB\"];\n", index, op.name, op.footprint.flops * 1e-9,
                       static_cast<double>(op.bytes) * 1e-6);
    for (const std::size_t earlier : edges[index]) dot += fmt::format("  {} -> {};\n", earlier, index);
  }
  return dot + "}\n";
}

}  // namespace rondo
