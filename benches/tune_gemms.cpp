// Times cuBLASLt's suggestions for every product of the named presets, or else the usual ones, on this GPU, and prints
// lines for kernels/gemm/tuned.inc where another beats the first. Lines of other GPUs and library versions can stay in
// that file.
#include <fmt/core.h>

#include <iostream>
#include <numeric>
#include <set>

#include "benches/stepped.hpp"
#include "kernels/gemm/blas.hpp"
#include "kernels/gemm_chain/gemm_chain.hpp"
#include "kernels/swiglu/swiglu.hpp"

namespace rondo {
namespace {

constexpr int kSuggestions = 8;
constexpr double kWorthALine = 0.98;
constexpr double kLargeUs = 250;
constexpr double kSustainedUs = 60'000;

/// Those that go to cuBLASLt on some GPU.
std::vector<ops::Gemm> products_of(const Op& op) {
  if (const auto* gemm = std::any_cast<ops::Gemm>(&op.arguments)) {
    if (gemm->chip_share < 1) return {};  // the fastest alone would take more than its share
    return {*gemm};
  }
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

  /// After `lead_us` of the same work, which also keeps the GPU busy while the timed part is queued.
  void time(double lead_us) {
    const int launches = 1 + static_cast<int>(lead_us > 0 ? lead_us / 2 / (kRepeats * us()) : 0);
    const auto launch = [&] {
      for (int i = 0; i < launches; ++i) check(cudaGraphLaunch(executable_.get(), stream_));
    };
    launch();
    launch();
    check(cudaEventRecord(events_[0].get(), stream_));
    launch();
    check(cudaEventRecord(events_[1].get(), stream_));
    check(cudaStreamSynchronize(stream_));
    float ms = 0;
    check(cudaEventElapsedTime(&ms, events_[0].get(), events_[1].get()));
    times_us.push_back(1e3 * ms / kRepeats / launches);
  }

  [[nodiscard]] double us() const {
    return std::reduce(times_us.begin(), times_us.end()) / static_cast<double>(times_us.size());
  }

  std::vector<double> times_us;

 private:
  cudaStream_t stream_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
  std::array<Owned<cudaEvent_t, cudaEventDestroy>, 2> events_;
};

void tune(CudaContext& context, const ops::Gemm& gemm, const std::string& name) {
  std::vector<Trial> trials;
  for (const auto& algorithm : context.blas().suggestions(gemm, kSuggestions))
    trials.emplace_back(context, gemm, algorithm);
  for (int round = 0; round < 3; ++round) {  // in turns, so that all meet the same clock speed
    for (Trial& trial : trials) trial.time(0);
  }
  // Large products run into the card's power limit, where the one that takes the least energy wins.
  if (const double fastest = std::ranges::min_element(trials, {}, &Trial::us)->us(); fastest > kLargeUs) {
    for (Trial& trial : trials) {
      const bool in_the_running = trial.us() < 1.15 * fastest || &trial == trials.data();
      if (in_the_running) trial.time(kSustainedUs);
      trial.times_us = {in_the_running ? trial.times_us.back() : INFINITY};
    }
  }
  const auto best = std::ranges::min_element(trials, {}, &Trial::us);
  if (best->us() > kWorthALine * trials[0].us()) return;
  fmt::print("{{\"{}\", {}}},  // {}: {:.1f} us, not {:.1f}\n", context.blas().key(gemm), best - trials.begin(), name,
             best->us(), trials[0].us());
}

void run(const std::vector<std::string>& presets) {
  const Device device = choose_device("cuda");
  CudaContext context(device.index, false);
  std::set<std::string> seen;
  for (const std::string& preset : presets) {
    for (int depth = 1; depth <= (make_settings({Json{{"preset", preset}}}).model.looped() ? 4 : 1); ++depth) {
      const Stepped stepped(make_settings({Json{{"preset", preset}, {"depths", depth}, {"accumulate", 1}}}), device);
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

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> named(argv + 1, argv + argc);
    rondo::run(named.empty() ? std::vector<std::string>{"nano", "small", "base", "moe-base", "moe-loop", "latent-loop"}
                             : named);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
