#include <algorithm>

#include "kernels/readout/readout.hpp"
#include "kernels/rms_norm/rows.cuh"

namespace rondo::ops {
namespace {

constexpr int kStride = kWarp * 8;  // columns that a warp takes at a time

struct Views {
  Readouts readouts;
  View<Bf16> outputs, products, d_outputs;
  View<const int> targets;
  View<float> losses, logits;
  float weights[Readouts::kMost];
};

/// A block takes a token, and each of its warps a readout. Rows are read again from the cache for each pass, so that
/// a width or a vocabulary of any size needs no more registers.
class Warp {
 public:
  __device__ explicit Warp(const Views& v)
      : readouts_(v.readouts),
        tokens_(v.targets.cols),
        begin_(readouts_.begin(threadIdx.y)),
        end_(readouts_.end(threadIdx.y)),
        share_(reciprocal(static_cast<float>(end_ - begin_))) {}

  /// The lane's columns, from `first` on, of this readout's mean.
  [[nodiscard]] __device__ Floats8 mean(View<Bf16> matrix, int first) const {
    const int column = first + threadIdx.x * 8;
    if (column >= matrix.cols) return {};
    const Bf16* from = matrix[begin_ * tokens_ + blockIdx.x] + column;
    Floats8 sum = load(from);
    if (end_ - begin_ == 1) return sum;
#pragma unroll 3
    for (int n = begin_ + 1; n < end_; ++n) sum += load(from += tokens_ * matrix.stride);
    return sum * share_;
  }

  /// The reverse: gives each iteration its share of every warp's `gradient`. The whole block must call it.
  __device__ void spread(View<Bf16> matrix, int first, Floats8 gradient) const {
    const auto of_mean = [&](int index) {
      return shared_memory<float[]>() + ((index - readouts_.depth) * kWarp + threadIdx.x) * 8;
    };
    const int index = threadIdx.y;
    if (index >= readouts_.depth) store(of_mean(index), gradient * share_);
    __syncthreads();
    const int column = first + threadIdx.x * 8;
    if (index < readouts_.depth && column < matrix.cols) {
      for (int k = max(index + 1, readouts_.first_mean); k <= readouts_.depth; ++k)
        gradient += load(of_mean(readouts_.index_of_mean(k)));
      store(matrix[index * tokens_ + blockIdx.x] + column, gradient);
    }
    __syncthreads();
  }

 private:
  Readouts readouts_;
  int tokens_, begin_, end_;
  float share_;
};

__device__ void write_logits(View<float> logits, int first, const Floats8& z) {
  const int column = first + threadIdx.x * 8;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (column + i < logits.cols) logits[blockIdx.x][column + i] = z[i];
  }
}

__global__ void __launch_bounds__(Readouts::kMost* kWarp) readout(const __grid_constant__ Views v) {
  const Warp warp(v);
  const int token = blockIdx.x;
  const int vocab = v.products.cols;
  await_inputs();
  const int target = v.targets[0][token];
  const Floats8 first_products = warp.mean(v.products, 0);  // all there are, for bytes
  float squares = 0;
#pragma unroll 2
  for (int first = 0; first < v.outputs.cols; first += kStride) {
    const Floats8 x = warp.mean(v.outputs, first);
    squares += dot(x, x);
  }
  const float r = inverse_rms(sum_lanes<kWarp>(squares), v.outputs.cols);
  constexpr float kAbsent = -1e30F;  // finite, so that it can be multiplied by its probability of zero
  const auto id = [](int first, int i) { return first + static_cast<int>(threadIdx.x) * 8 + i; };
  const auto logits = [&](int first) {
    const Floats8 z = (first == 0 ? first_products : warp.mean(v.products, first)) * r;
    return first + kStride <= vocab ? z : generate<8>([&](int i) { return id(first, i) < vocab ? z[i] : kAbsent; });
  };

  float top = kAbsent;
  float wanted = 0;
  const bool keeps = v.logits && threadIdx.y == v.readouts.index_of_mean(v.readouts.depth);
  for (int first = 0; first < vocab; first += kStride) {
    const Floats8 z = logits(first);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      top = fmaxf(top, z[i]);
      if (id(first, i) == target) wanted = z[i];
    }
    if (keeps) write_logits(v.logits, first, z);
  }
  top = max_lanes<kWarp>(top);
  Floats<3> sums{0, 0, wanted};  // of the odds, of the logits weighted by them, and of the target's logit
  for (int first = 0; first < vocab; first += kStride) {
    const Floats8 z = logits(first), odds = power_of_two((z - top) * kLog2E);
    sums += Floats<3>{dot(odds, Floats8{} + 1.0F), dot(odds, z), 0};
  }
  sums = SumLanes<kWarp>{}(sums);
  if (threadIdx.x == 0) v.losses[threadIdx.y][token] = target < 0 ? 0 : top - sums[2] + logf(sums[0]);
  if (!v.d_outputs) return;

  const float weight = target < 0 ? 0 : v.weights[threadIdx.y] * r;
  for (int first = 0; first < vocab; first += kStride) {
    const Floats8 hit = generate<8>([&](int i) { return id(first, i) == target ? weight : 0; });
    warp.spread(v.products, first, power_of_two((logits(first) - top) * kLog2E) * (weight * reciprocal(sums[0])) - hit);
  }
  const float along =
      weight * r * (sums[2] - sums[1] * reciprocal(sums[0])) * reciprocal(static_cast<float>(v.outputs.cols));
  for (int first = 0; first < v.outputs.cols; first += kStride)
    warp.spread(v.d_outputs, first, warp.mean(v.outputs, first) * along);
}

__global__ void __launch_bounds__(kMaxRowThreads)
    fold_gain(View<const float> head, View<const float> gain, View<Bf16> folded) {
  await_inputs();
  const int row = blockIdx.x * blockDim.y + threadIdx.y;
  const int column = RowPiece::column();
  if (row < head.rows && column < head.cols) store(folded[row] + column, load(head[row] + column) * RowPiece::of(gain));
}

__global__ void __launch_bounds__(kMaxRowThreads)
    fold_gain_backward(View<const float> head, View<const float> gain, View<const float> d_folded, View<float> d_head,
                       bool accumulate, View<float> partials) {
  await_inputs();
  const int column = RowPiece::column();
  Floats8 d_gain{};
  for (int row = blockIdx.x * blockDim.y + threadIdx.y; row < head.rows && column < head.cols;
       row += gridDim.x * blockDim.y) {
    const Floats8 gradient = load(d_folded[row] + column);
    d_gain += gradient * load(head[row] + column);
    store(d_head[row] + column, gradient * RowPiece::of(gain) + (accumulate ? load(d_head[row] + column) : Floats8{}));
  }
  write_partial(partials, d_gain);
}

}  // namespace

void Readout::launch(CudaContext& context) const {
  Views views{readouts, outputs, products, d_outputs, targets, losses, logits};
  std::ranges::copy(weights, views.weights);
  const int shared_bytes = (readouts.count() - readouts.depth) * kStride * static_cast<int>(sizeof(float));
  launch_kernel(context, readout, {targets.cols, {kWarp, readouts.count()}, shared_bytes}, views);
}

void FoldGain::launch(CudaContext& context) const {
  const Extent threads = row_block(head.cols);
  launch_kernel(context, fold_gain, {ceil_div<int>(head.padded_rows, threads.y), threads}, head.padded(), gain, folded);
}

void FoldGainBackward::launch(CudaContext& context) const {
  launch_kernel(context, fold_gain_backward, {d_gain.rows, row_block(head.cols)}, head.padded(), gain, d_folded, d_head,
                accumulate, d_gain);
}

}  // namespace rondo::ops
