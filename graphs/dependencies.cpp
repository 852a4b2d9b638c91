#include "graphs/dependencies.hpp"

#include <fmt/core.h>

#include <algorithm>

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

std::vector<std::vector<std::size_t>> dependencies(const Program& program, bool serial) {
  constexpr std::size_t kBits = 64;
  const std::vector<Op>& ops = program.ops();
  std::vector<std::vector<std::size_t>> direct(ops.size());
  std::vector<std::vector<std::uint64_t>> ancestors(ops.size());  // a bit per earlier op
  for (std::size_t op = 0; op < ops.size(); ++op) {
    std::vector<std::uint64_t>& own = ancestors[op];
    own.resize(op / kBits + 1);
    for (std::size_t earlier = op; earlier-- > 0;) {
      const std::uint64_t bit = 1ULL << (earlier % kBits);
      if ((own[earlier / kBits] & bit) != 0) continue;
      if (!serial && !must_follow(ops[op].footprint, ops[earlier].footprint)) continue;
      direct[op].push_back(earlier);
      own[earlier / kBits] |= bit;
      std::transform(ancestors[earlier].begin(), ancestors[earlier].end(), own.begin(), own.begin(), std::bit_or{});
    }
  }
  return direct;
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
