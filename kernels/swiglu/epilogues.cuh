// SwiGLU and its derivative, as epilogues (see gemm/tiles.cuh) or piece by piece. With kWeighted, each row's result
// is multiplied by that row's weight.
//
// The backward pass gets `up` back from out = gate * sigmoid(gate) * up, so the fused forward pass never stores it,
// which saves a third of its writes. bf16 rounds relatively, so the quotient is as exact as a stored `up` would be.
#pragma once

#include "kernels/cuda/reduce.cuh"
#include "kernels/gemm/tiles.cuh"

namespace rondo::ops::swiglu {

using tiles::WarpResult;

/// Half the gate, nudged by a number that is no bf16, so that it is never zero and can be divided by.
__device__ inline Floats8 half_gate(const Packed8& gate) { return unpack(gate) * 0.5F + 0x1.01p-40F; }

/// Each lane holds the weight of one of the warp's rows.
template <bool kWeighted>
class RowWeights {
 public:
  __device__ RowWeights(View<const float> weights, const tiles::Work& work) {
    if (const int row = tiles::row_of(work, lane_index()); kWeighted && row < work.end) own_ = weights[0][row];
  }

  __device__ float operator[](int row) const { return kWeighted ? __shfl_sync(kAllLanes, own_, row) : 1; }

 private:
  float own_ = 0;
};

template <bool kWeighted>
struct Forward {
  static constexpr int kWarpgroups = 2;

  View<Bf16> hidden, out;
  View<const float> weights;

  __device__ void apply(int row, int col, const Packed8& gate, const Packed8& up, float weight) const {
    const Floats8 h = half_gate(gate);
    store(out[row] + col, pack((h + h * rough_tanh(h)) * (unpack(up) * weight)));
  }

  __device__ void operator()(int row, int col) const {
    apply(row, col, load_packed(hidden[row] + col), load_packed(hidden[row] + out.cols + col), 1);
  }

  /// A tile is 64 columns of `gate`, and the same 64 of `up`.
  __device__ void finish(const tiles::Work& work, const tiles::WarpSums& sums, WarpResult& result) const {
    const RowWeights<kWeighted> weight_of(weights, work);
    const int piece = lane_index() % 8;
    const int col = work.col + piece * 8;
    tiles::for_rounded_halves(sums, result, [&](int half) {
#pragma unroll
      for (int i = 0; i < kTile; i += 4) {
        const int own = i + lane_index() / 8;
        const int row = tiles::row_of(work, half * kTile + own);
        const Packed8 gate = load_packed(result.piece(own, piece * 8));
        const Packed8 up = load_packed(result.piece(own, piece * 8 + tiles::kBox));
        const float weight = weight_of[half * kTile + own];
        if (row >= work.end || col >= out.cols) continue;
        store(hidden[row] + col, gate);
        apply(row, col, gate, up, weight);
      }
    });
  }
};

template <bool kWeighted>
struct Backward {
  static constexpr int kWarpgroups = 3;

  View<Bf16> hidden;
  View<const Bf16> out;
  View<const float> weights;
  View<float> d_log_weights;  ///< a row of partial sums for each column of tiles

  /// Sums the parts of the 16 lanes that share a row.
  __device__ void record(const tiles::Work& work, int row, float part, bool writes) const {
    const float sum = sum_lanes<16>(part);
    if (writes) d_log_weights[work.col / tiles::kSide][row] = sum;
  }

  /// Returns this piece's part of the gradient of the weight's logarithm.
  __device__ float apply(int row, int col, const Packed8& gate, const Packed8& product, const Packed8& d_out,
                         float weight) const {
    const Floats8 h = half_gate(gate);
    const Floats8 t = rough_tanh(h);
    const Floats8 log_slope = reciprocal(h) * 0.5F + (0.5F - 0.5F * t);  // silu' / silu = 1 / gate + 1 - sigmoid
    store(hidden[row] + col, pack(unpack(d_out) * (unpack(product) * log_slope)));
    store(hidden[row] + out.cols + col, pack(unpack(d_out) * weight * (h + h * t)));
    return dot(unpack(d_out), unpack(product));
  }

  __device__ void operator()(int row, int col) const {
    apply(row, col, load_packed(hidden[row] + col), load_packed(out[row] + col),
          load_packed(hidden[row] + out.cols + col), 1);
  }

  __device__ void finish(const tiles::Work& work, const tiles::WarpSums& sums, WarpResult& result) const {
    const RowWeights<kWeighted> weight_of(weights, work);
    const int piece = lane_index() % 16;
    const int col = work.col + piece * 8;
    tiles::for_rounded_halves(sums, result, [&](auto half) {
      constexpr int kAtOnce = half == 0 ? 4 : 8;  // rows: as many as there are registers for
#pragma unroll 1
      for (int own = lane_index() / 16; own < kTile; own += 2 * kAtOnce) {
        const int row = tiles::row_of(work, half * kTile + own);
        const auto inside = [&](int i) { return row + 2 * i < work.end && col < out.cols; };
        Packed8 gate[kAtOnce], product[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          gate[i] = inside(i) ? load_once(hidden[row + 2 * i] + col) : Packed8{};
          product[i] = inside(i) ? load_once(out[row + 2 * i] + col) : Packed8{};
        }
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          const float weight = weight_of[half * kTile + own + 2 * i];
          float part = 0;
          if (inside(i))
            part =
                apply(row + 2 * i, col, gate[i], product[i], load_packed(result.piece(own + 2 * i, piece * 8)), weight);
          if constexpr (kWeighted) record(work, row + 2 * i, part, piece == 0 && inside(i));
        }
      }
    });
  }
};

}  // namespace rondo::ops::swiglu
