

#include "kernels/cuda/slices.cuh"
#include "kernels/readout/readout.hpp"
#include "kernels/rms_norm/rows.cuh"

namespace rondo::ops {
namespace {

/// What one readout adds to the objective.
struct Terms {
  float weight = 0;
  float pull_weight = 0;
  std::int8_t toward = -1;  // no Pull
  std::int8_t pull_row = 0;
};

struct Views {
  Readouts readouts;
  View<Bf16> outputs, products, d_outputs;
  View<const int> targets;
  View<float> losses, logits;
  Terms terms[Readouts::kMost];
};

/// One readout of the block's token. Rows are read again from the cache for each pass, so that a width or a vocabulary
/// of any size needs no more registers.
struct Logits {
  __device__ Logits(const Views& views, int index)
      : v(views),
        slices(v.targets.cols, v.readouts.begin(index), v.readouts.end(index)),
        first_products(slices.mean(v.products, 0)),
        r(slices.inverse_rms_of(v.outputs)) {}

  __device__ Floats8 operator()(int first) const {
    return within_vocabulary((first == 0 ? first_products : slices.mean(v.products, first)) * r, first,
                             v.products.cols);
  }

  const Views& v;
  Slices slices;
  Floats8 first_products;  // all there are, for bytes
  float r;
};

/// Gives each iteration its share of the `gradient` of every warp's mean. The whole block must call it.
__device__ void spread(const Logits& own, View<Bf16> matrix, int first, Floats8 gradient) {
  const Readouts& readouts = own.v.readouts;
  const auto of_mean = [&](int index) {
    return shared_memory<float[]>() + ((index - readouts.depth) * kWarp + threadIdx.x) * 8;
  };
  const int index = threadIdx.y;
  if (index >= readouts.depth) store(of_mean(index), gradient * own.slices.share());
  __syncthreads();
  if (index < readouts.depth && column_of(first, 0) < matrix.cols) {
    for (int k = max(index + 1, readouts.first_mean); k <= readouts.depth; ++k)
      gradient += load(of_mean(readouts.index_of_mean(k)));
    store(matrix[index * own.v.targets.cols + blockIdx.x] + column_of(first, 0), gradient);
  }
  __syncthreads();
}

/// Returns the top logit and the target's, and writes the logits if they are wanted.
__device__ Floats<2> survey(const Logits& logits, int target) {
  const Views& v = logits.v;
  const bool keeps = v.logits && threadIdx.y == v.readouts.index_of_mean(v.readouts.depth);
  float top = kAbsent, wanted = 0;
  for (int first = 0; first < v.products.cols; first += kWarpColumns) {
    const Floats8 z = logits(first);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      top = fmaxf(top, z[i]);
      if (column_of(first, i) == target) wanted = z[i];
    }
    if (keeps) write_logits(v.logits, first, z);
  }
  return {max_lanes<kWarp>(top), sum_lanes<kWarp>(wanted)};
}

/// A block takes a token, and each of its warps a readout.
template <bool kPulls>
__global__ void __launch_bounds__(Readouts::kMost* kWarp) readout(const __grid_constant__ Views v) {
  const int token = blockIdx.x;
  const int vocab = v.products.cols;
  const Terms terms = v.terms[threadIdx.y];
  await_inputs();
  const int target = v.targets[0][token];
  const float counts = target < 0 ? 0 : 1;
  const Logits logits(v, threadIdx.y);
  const bool pulled = kPulls && terms.toward >= 0;
  const Logits goal = pulled ? Logits(v, terms.toward) : logits;
  const Floats<2> surveyed = survey(logits, target);
  const float top = surveyed[0], wanted = surveyed[1];
  Floats<2> sums{};  // of the odds, and of the logits weighted by them
  Floats<2> pull{};  // of the squared distance from the goal, and of the distance times the logits
  for (int first = 0; first < vocab; first += kWarpColumns) {
    const Floats8 z = logits(first), odds = power_of_two((z - top) * kLog2E);
    sums += Floats<2>{dot(odds, Floats8{} + 1.0F), dot(odds, z)};
    if (pulled) pull += Floats<2>{dot(z - goal(first), z - goal(first)), dot(z - goal(first), z)};
  }
  sums = SumLanes<kWarp>{}(sums);
  if (pulled) pull = SumLanes<kWarp>{}(pull);
  if (threadIdx.x == 0) v.losses[threadIdx.y][token] = counts * (top - wanted + logf(sums[0]));
  if (threadIdx.x == 0 && pulled) v.losses[terms.pull_row][token] = counts * pull[0] / static_cast<float>(vocab);
  if (!v.d_outputs) return;

  const float weight = counts * terms.weight * logits.r;
  const float pull_weight = counts * terms.pull_weight * logits.r;
  for (int first = 0; first < vocab; first += kWarpColumns) {
    const Floats8 z = logits(first);
    Floats8 dz = power_of_two((z - top) * kLog2E) * (weight * reciprocal(sums[0]));
    dz -= generate<8>([&](int i) { return column_of(first, i) == target ? weight : 0; });
    if (pulled) dz += (z - goal(first)) * pull_weight;
    spread(logits, v.products, first, dz);
  }
  const float along = (weight * (wanted - sums[1] * reciprocal(sums[0])) - pull_weight * pull[1]) * logits.r *
                      reciprocal(static_cast<float>(v.outputs.cols));
  for (int first = 0; first < v.outputs.cols; first += kWarpColumns) {
    spread(logits, v.d_outputs, first, logits.slices.mean(v.outputs, first) * along);
  }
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
  const auto weight_of = [&](int row) { return d_outputs ? weights[row] : 0; };
  int row = 0;
  for (; row < readouts.count(); ++row) views.terms[row].weight = weight_of(row);
  for (const Pull& pull : pulls) {
    Terms& terms = views.terms[pull.from];
    terms.pull_weight = weight_of(row) * 2 / static_cast<float>(products.cols);
    terms.toward = static_cast<std::int8_t>(pull.toward);
    terms.pull_row = static_cast<std::int8_t>(row++);
  }
  const int shared_bytes = (readouts.count() - readouts.depth) * kWarpColumns * static_cast<int>(sizeof(float));
  launch_kernel(context, pulls.empty() ? readout<false> : readout<true>,
                {targets.cols, {kWarp, readouts.count()}, shared_bytes}, views);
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
