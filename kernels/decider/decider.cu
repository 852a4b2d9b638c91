#include "kernels/decider/decider.hpp"
#include "kernels/rms_norm/rows.cuh"

namespace rondo::ops {
namespace {

struct Views {
  int depth, seq_len;
  float weight;
  View<const Bf16> states;
  View<const float> nats, w, b;
  View<float> losses, d_w, d_b;
};

/// Whether the rest of the block's row gains from more than k iterations. Every warp works it out for itself.
__device__ bool gains_from_depth(const Views& v, int k) {
  const int prompt = prompt_length(v.seq_len);
  bool gains = false;
  for (int j = k + 1; j <= v.depth; ++j) {
    float gain = 0;
    for (int t = blockIdx.x * v.seq_len + prompt + threadIdx.x % kWarp; t < (blockIdx.x + 1) * v.seq_len; t += kWarp) {
      gain += v.nats[k - 2][t] - v.nats[j - 2][t];
    }
    gains = sum_lanes<kWarp>(gain) > kRowGain * static_cast<float>(v.seq_len - prompt) || gains;
  }
  return gains;
}

/// A block per row, and per element of a row of `d_b`.
__global__ void __launch_bounds__(kMaxRowThreads) decider(Views v) {
  __shared__ __align__(16) float cells[kMaxRowThreads * 8], mean[kMaxNormWidth];
  const int index = blockIdx.y;
  const int k = index + 2;
  const int width = v.states.cols;
  await_inputs();
  Floats8 u{};
  float slope = 0;
  if (k < v.depth) {
    const int prompt = prompt_length(v.seq_len);
    const int origin = (k - 1) * v.nats.cols + blockIdx.x * v.seq_len;
    for (int first = 0; first < prompt; first += blockDim.y) {
      const Floats8 h = unpack(RowPiece(origin + first + threadIdx.y, origin + prompt, width).read(v.states));
      u += h * inverse_rms(SumRow{}(Floats<1>{dot(h, h)})[0], width);
    }
    sum_columns(cells, u, blockDim.x, [&](int column, float sum) { mean[column] = sum / static_cast<float>(prompt); });
    u = load(mean + RowPiece::column());
    const Floats8 w = RowPiece::column() < width ? load(v.w[index] + RowPiece::column()) : Floats8{};
    const float logit = SumRow{}(Floats<1>{dot(w, u)})[0] + v.b[0][index];
    const bool gains = gains_from_depth(v, k);
    slope = v.weight * (sigmoid(logit) - (gains ? 1.0F : 0.0F));
    if (threadIdx.x == 0 && threadIdx.y == 0)
      v.losses[0][index * gridDim.x + blockIdx.x] = binary_cross_entropy(logit, gains);
  }
  if (threadIdx.y != 0) return;
  if (threadIdx.x == 0) v.d_b[blockIdx.x][index] = slope;
  if (index < v.w.rows && RowPiece::column() < width)
    store(v.d_w[blockIdx.x] + index * width + RowPiece::column(), u * slope);
}

}  // namespace

void Decider::launch(CudaContext& context) const {
  launch_kernel(context, decider, {{d_w.rows, d_b.cols}, row_block(states.cols)},
                {depth, seq_len, weight, states, nats, w, b, losses, d_w, d_b});
}

}  // namespace rondo::ops
