// Times cuBLASLt's suggestions for every product of the presets on this GPU, and prints lines for
// kernels/gemm/tuned.inc where another beats the first. Lines of other GPUs and library versions can stay in that file.
#include <fmt/core.h>

#include <iostream>
#include <set>

#include "benches/stepped.hpp"
#include "kernels/gemm/blas.hpp"
#include "kernels/gemm_chain/gemm_chain.hpp"
#include "kernels/swiglu/swiglu.hpp"

namespace rondo {
namespace {

constexpr int kSuggestions = 8;
constexpr double kWorthALine = 0.97;

/// Those that go to cuBLASLt on some GPU.
std::vector<ops::Gemm> products_of(const Op& op) {
  if (const auto* gemm = std::any_cast<ops::Gemm>(&op.arguments)) return {*gemm};
  if (const auto* forward = std::any_cast<ops::Swiglu>(&op.arguments)) return {forward->product()};
  if (const auto* backward = std::any_cast<ops::SwigluBackward>(&op.arguments)) return {backward->product()};
  const auto* chain = std::any_cast<ops::GemmChain>(&op.arguments);
  return chain == nullptr ? std::vector<ops::Gemm>{} : chain->with_scratch();
}

/// A graph of a few products with one algorithm, since a small one takes less time than its launch.
class Trial {
 public:
  static constexpr int kRepeats = 4;

  Trial(CudaContext& context, const ops::Gemm& gemm, const cublasLtMatmulAlgo_t& algorithm)
      : stream_(context.stream()) {
    context.blas().choose(gemm, algorithm);
    cudaGraph_t graph = nullptr;
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal));
    for (int i = 0; i < kRepeats; ++i) gemm.launch(context);
    check(cudaStreamEndCapture(stream_, &graph));
    const Owned<cudaGraph_t, cudaGraphDestroy> owned(graph);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph));
    executable_.reset(executable);
    for (auto& event : events_) {
      cudaEvent_t made = nullptr;
      check(cudaEventCreate(&made));
      event.reset(made);
    }
  }

  void time() {
    check(cudaGraphLaunch(executable_.get(), stream_));  // keeps the GPU busy while the timed one is queued
    check(cudaEventRecord(events_[0].get(), stream_));
    check(cudaGraphLaunch(executable_.get(), stream_));
    check(cudaEventRecord(events_[1].get(), stream_));
    check(cudaStreamSynchronize(stream_));
    float ms = 0;
    check(cudaEventElapsedTime(&ms, events_[0].get(), events_[1].get()));
    us_.add(1e3 * ms / kRepeats);
  }

  [[nodiscard]] double us() const { return us_.quantile(0.5); }

 private:
  cudaStream_t stream_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
  std::array<Owned<cudaEvent_t, cudaEventDestroy>, 2> events_;
  profiling::Distribution us_;
};

void tune(CudaContext& context, const ops::Gemm& gemm, const std::string& name) {
  std::vector<Trial> trials;
  for (const auto& algorithm : context.blas().suggestions(gemm, kSuggestions))
    trials.emplace_back(context, gemm, algorithm);
  for (int round = 0; round < 3; ++round) {  // in turns, so that all meet the same clock speed
    for (Trial& trial : trials) trial.time();
  }
  const auto best = std::ranges::min_element(trials, {}, &Trial::us);
  if (best->us() > kWorthALine * trials[0].us()) return;
  fmt::print("{{\"{}\", {}}},  // {}: {:.1f} us, not {:.1f}\n", context.blas().key(gemm), best - trials.begin(), name,
             best->us(), trials[0].us());
}

void run() {
  const Device device = choose_device("cuda");
  CudaContext context(device.index, false);
  std::set<std::string> seen;
  for (const char* preset : {"nano", "small", "base"}) {
    for (int depth = 1; depth <= 4; ++depth) {
      const Stepped stepped(make_settings({Json{{"preset", preset}, {"depths", depth}}}), device);
      for (const Op& op : stepped.ops()) {
        for (const ops::Gemm& gemm : products_of(op)) {
          if (seen.insert(context.blas().key(gemm)).second) tune(context, gemm, fmt::format("{} {}", preset, op.name));
        }
      }
    }
  }
}

}  // namespace
}  // namespace rondo

int main() {
  try {
    rondo::run();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
