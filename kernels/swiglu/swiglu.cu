// On Hopper the elementwise part is the epilogue of the product. Elsewhere it is a pass after cuBLASLt's.
//
// The backward pass gets `up` back from out = gate * sigmoid(gate) * up, so the fused forward pass never stores it,
// which saves a third of its writes. bf16 rounds relatively, so the quotient is as exact as a stored `up` would be.
#include "kernels/gemm/fused_gemm.cuh"
#include "kernels/swiglu/swiglu.hpp"

namespace rondo::ops {
namespace {

using hopper::WarpResult;

constexpr int kThreads = 256;

/// Half the gate, nudged by a number that is no bf16, so that it is never zero and can be divided by.
__device__ Floats8 half_gate(const Packed8& gate) { return unpack(gate) * 0.5F + 0x1.01p-40F; }

#pragma nv_diag_suppress declared_but_not_referenced  // only Hopper calls `finish`

struct Forward {
  static constexpr int kWarpgroups = 2;

  View<Bf16> hidden, out;

  __device__ void apply(int row, int col, const Packed8& gate, const Packed8& up) const {
    const Floats8 h = half_gate(gate);
    store(out[row] + col, (h + h * rough_tanh(h)) * unpack(up));
  }

  __device__ void elementwise(int row, int col) const {
    apply(row, col, load_packed(hidden[row] + col), load_packed(hidden[row] + out.cols + col));
  }

  /// A tile is 64 columns of `gate`, and the same 64 of `up`.
  __device__ void finish(int first_row, int first_col, WarpResult& result) const {
    const int piece = lane_index() % 8;
    const int col = first_col + piece * 8;
#pragma unroll
    for (int i = 0; i < WarpResult::kRows; i += 4) {
      const int own = i + lane_index() / 8;
      const int row = hopper::row_of(first_row, own);
      const Packed8 gate = load_packed(result.piece(own, piece * 8));
      const Packed8 up = load_packed(result.piece(own, piece * 8 + hopper::kBox));
      if (row >= out.rows || col >= out.cols) continue;
      store(hidden[row] + col, gate);
      apply(row, col, gate, up);
    }
  }
};

struct Backward {
  static constexpr int kWarpgroups = 3;

  View<Bf16> hidden;
  View<const Bf16> out;

  __device__ void apply(int row, int col, const Packed8& gate, const Packed8& product, const Packed8& d_out) const {
    const Floats8 h = half_gate(gate);
    const Floats8 t = rough_tanh(h);
    const Floats8 log_slope = reciprocal(h) * 0.5F + (0.5F - 0.5F * t);  // silu' / silu = 1 / gate + 1 - sigmoid
    store(hidden[row] + col, unpack(d_out) * (unpack(product) * log_slope));
    store(hidden[row] + out.cols + col, unpack(d_out) * (h + h * t));
  }

  __device__ void elementwise(int row, int col) const {
    apply(row, col, load_packed(hidden[row] + col), load_packed(out[row] + col),
          load_packed(hidden[row] + out.cols + col));
  }

  __device__ void finish(int first_row, int first_col, WarpResult& result) const {
    constexpr int kAtOnce = 8;
    const int piece = lane_index() % 16;
    const int col = first_col + piece * 8;
    for (int half = 0; half < 2; ++half) {
      const int own = half * kTile + lane_index() / 16;
      const int row = hopper::row_of(first_row, own);
      const auto inside = [&](int i) { return row + 2 * i < out.rows && col < out.cols; };
      Packed8 gate[kAtOnce], product[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        gate[i] = load_packed_if(inside(i), hidden[row + 2 * i] + col);
        product[i] = load_packed_if(inside(i), out[row + 2 * i] + col);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (inside(i)) apply(row + 2 * i, col, gate[i], product[i], load_packed(result.piece(own + 2 * i, piece * 8)));
      }
    }
  }
};

template <class Pass>
__global__ void swiglu_elementwise(Pass pass) {
  await_inputs();
  const int piece = blockIdx.x * kThreads + threadIdx.x;
  const int row = piece / (pass.out.cols / 8);
  if (row < pass.out.rows) pass.elementwise(row, piece % (pass.out.cols / 8) * 8);
}

template <class Pass>
void launch_unfused(CudaContext& context, const Gemm& product, const Pass& pass) {
  product.launch(context);
  const int blocks = ceil_div(pass.out.rows * (pass.out.cols / 8), kThreads);
  launch_kernel(context, swiglu_elementwise<Pass>, {blocks, kThreads}, pass);
}

}  // namespace

void Swiglu::launch(CudaContext& context) const {
  const Forward pass{hidden, out};
  if (context.hopper()) {
    hopper::launch_fused<false>(context, product(), {ceil_div(out.cols, hopper::kBox), hopper::kBox, out.cols}, pass);
  } else {
    launch_unfused(context, product(), pass);
  }
}

void SwigluBackward::launch(CudaContext& context) const {
  const Backward pass{hidden, out};
  if (context.hopper()) {
    const hopper::TileColumns columns{ceil_div(out.cols, hopper::kTileSide), hopper::kTileSide, hopper::kBox};
    hopper::launch_fused<true>(context, product(), columns, pass);
  } else {
    launch_unfused(context, product(), pass);
  }
}

}  // namespace rondo::ops
