// Turns a planned Program into a CUDA graph whose edges are the Program's dependencies.
#pragma once

#include <unordered_map>

#include "graphs/program.hpp"
#include "kernels/cuda/context.hpp"

namespace rondo {

struct CapturedGraph {
  Owned<cudaGraph_t, cudaGraphDestroy> graph;
  std::unordered_map<cudaGraphNode_t, std::size_t> op_of_kernel;
};

CapturedGraph capture(const Program& program, CudaContext& context, bool serial);

}  // namespace rondo
