// When each kernel ran, from CUPTI. Only in a build with CUDA.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rondo::profiling {

struct KernelRecord {
  std::string name;
  std::uint32_t node = 0;  ///< within its graph
  std::uint64_t began_ns = 0;
  std::uint64_t ended_ns = 0;
};

/// Records the kernels of graph replays while it lives. Make it before the graphs, and only one at a time.
class KernelRecorder {
 public:
  KernelRecorder();
  ~KernelRecorder();
  KernelRecorder(const KernelRecorder&) = delete;
  KernelRecorder& operator=(const KernelRecorder&) = delete;

  /// What has finished since the last call.
  static std::vector<KernelRecord> take();
  /// The `node` in the records of a cudaGraphNode_t.
  static std::uint32_t number_of(void* graph_node);
};

}  // namespace rondo::profiling
