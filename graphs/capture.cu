#include <unordered_set>

#include "graphs/capture.hpp"
#include "graphs/dependencies.hpp"
#include "kernels/cuda/launch.cuh"
#include "profiling/nvtx.hpp"

namespace rondo {
namespace {

using Nodes = std::vector<cudaGraphNode_t>;

__global__ void set_condition(cudaGraphConditionalHandle condition, View<const int> flag) {
  await_inputs();
  cudaGraphSetConditional(condition, flag[0][0] != 0 ? 1 : 0);
}

/// Captures the context's stream into a graph, op by op, each after the nodes that it is told to follow.
class Recorder {
 public:
  Recorder(CudaContext& context, cudaGraph_t graph) : context_(context), graph_(graph) { begin(); }
  /// A stream left capturing is unusable, so the capture ends after an error too.
  ~Recorder() {
    if (capturing_) cudaStreamEndCapture(context_.stream(), &graph_);
  }
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  /// Returns the op's last nodes.
  Nodes add(const Op& op, Nodes after) {
    const profiling::Range range(op.name);
    check(cudaStreamUpdateCaptureDependencies(context_.stream(), after.data(), nullptr, after.size(),
                                              cudaStreamSetCaptureDependencies));
    if (op.guard) return add_guarded(op);
    op.launch(op.arguments, context_);
    return last_nodes();
  }

  void end() {
    capturing_ = false;
    check(cudaStreamEndCapture(context_.stream(), &graph_));
  }

 private:
  void begin() {
    check(cudaStreamBeginCaptureToGraph(context_.stream(), graph_, nullptr, nullptr, 0,
                                        cudaStreamCaptureModeThreadLocal));
    capturing_ = true;
  }

  [[nodiscard]] Nodes last_nodes() const {
    cudaStreamCaptureStatus status{};
    const cudaGraphNode_t* nodes = nullptr;
    const cudaGraphEdgeData* edges = nullptr;
    std::size_t count = 0;
    check(cudaStreamGetCaptureInfo(context_.stream(), &status, nullptr, nullptr, &nodes, &edges, &count));
    return {nodes, nodes + count};
  }

  Nodes add_guarded(const Op& op) {
    cudaGraphNodeParams params{cudaGraphNodeTypeConditional};
    params.conditional.type = cudaGraphCondTypeIf;
    params.conditional.size = 1;
    check(cudaGraphConditionalHandleCreate(&params.conditional.handle, graph_));
    launch_kernel(context_, set_condition, {1, 1}, params.conditional.handle, op.guard);
    const Nodes after = last_nodes();
    end();
    cudaGraphNode_t node = nullptr;
    check(cudaGraphAddNode(&node, graph_, after.data(), nullptr, after.size(), &params));
    Recorder body(context_, params.conditional.phGraph_out[0]);
    Nodes previous;
    for (const Op& inner : op.body) previous = body.add(inner, previous);
    body.end();
    begin();
    return {node};
  }

  CudaContext& context_;
  cudaGraph_t graph_;
  bool capturing_ = false;
};

Nodes predecessors(cudaGraphNode_t node) {
  std::size_t count = 0;
  check(cudaGraphNodeGetDependencies(node, nullptr, nullptr, &count));
  Nodes nodes(count);
  std::vector<cudaGraphEdgeData> edges(count);
  if (count > 0) check(cudaGraphNodeGetDependencies(node, nodes.data(), edges.data(), &count));
  return nodes;
}

/// An op owns all nodes before its last ones that no earlier op owns.
std::unordered_map<cudaGraphNode_t, std::size_t> owners_of_kernels(const std::vector<Nodes>& last_nodes) {
  std::unordered_map<cudaGraphNode_t, std::size_t> owners;
  std::unordered_set<cudaGraphNode_t> seen;
  for (std::size_t op = 0; op < last_nodes.size(); ++op) {
    for (Nodes open = last_nodes[op]; !open.empty();) {
      auto* const node = open.back();
      open.pop_back();
      if (!seen.insert(node).second) continue;
      cudaGraphNodeType type{};
      check(cudaGraphNodeGetType(node, &type));
      if (type == cudaGraphNodeTypeKernel) owners[node] = op;
      std::ranges::copy(predecessors(node), std::back_inserter(open));
    }
  }
  return owners;
}

}  // namespace

CapturedGraph capture(const Program& program, CudaContext& context, bool serial) {
  cudaGraph_t graph = nullptr;
  check(cudaGraphCreate(&graph, 0));
  CapturedGraph captured;
  captured.graph.reset(graph);
  Recorder recorder(context, graph);
  std::vector<Nodes> last_nodes;
  for (const auto& earlier_ops : dependencies(program, serial)) {
    Nodes after;
    for (const std::size_t op : earlier_ops) std::ranges::copy(last_nodes[op], std::back_inserter(after));
    last_nodes.push_back(recorder.add(program.ops()[last_nodes.size()], after));
  }
  recorder.end();
  captured.op_of_kernel = owners_of_kernels(last_nodes);
  return captured;
}

}  // namespace rondo
