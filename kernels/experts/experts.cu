// Grouped products as problems of gemm/tiles.cuh. Their kernels read the groups' sizes on the device.
#include "kernels/experts/experts.hpp"
#include "kernels/gemm/fused_gemm.cuh"
#include "kernels/gemm/portable_gemm.cuh"
#include "kernels/swiglu/epilogues.cuh"

namespace rondo::ops {
namespace experts {

using tiles::kBox;
using tiles::kSide;
using tiles::Work;

static_assert(Routes::kBand == 2 * kSide && Routes::kStep == kBox);

/// Each slot times its expert's matrix. A pair of tiles is a band of slots.
template <bool kDownB, bool kGather>
struct BySlot : tiles::Form<false, kDownB, kGather> {
  BySlot(const CudaContext& context, const Routes& routes, const Tensor& x, const Tensor& weight, int width,
         int column_step = kSide, int second_half = kBox)
      : a(context, x),
        b(context, weight, routes.experts()),
        gathered(View<const int>(routes.token_of).data),
        bands(View<const int>(routes.bands).data),
        ends(View<const int>(routes.groups)[Routes::kEnd]),
        across(ceil_div(width, column_step)),
        step(column_step),
        gap(second_half),
        most_pairs(routes.slots() / Routes::kBand * across) {}

  [[nodiscard]] __device__ int pairs() const { return bands[0] * across; }

  [[nodiscard]] __device__ Work work(int pair, int rank) const {
    const int band = pair / across;
    const int expert = bands[1 + band];
    return {(2 * band + rank) * kSide, pair % across * step, ceil_div(a.first.cols, kBox), ends[expert], expert};
  }

  tiles::Operand a, b;
  const int *gathered, *bands, *ends;
  int across, step, gap, most_pairs;
};

/// Each expert's sum over its slots, longest first.
struct ByExpert : tiles::Form<true, true, true> {
  ByExpert(const CudaContext& context, const ExpertGradient& op)
      : a(context, op.by_token),
        b(context, op.by_slot),
        gathered(View<const int>(op.routes.token_of).data),
        groups(op.routes.groups),
        down(ceil_div(op.by_token.cols, 2 * kSide)),
        across(ceil_div(op.by_slot.cols, kSide)),
        most_pairs(groups.cols * down * across) {}

  [[nodiscard]] __device__ int pairs() const { return most_pairs; }

  [[nodiscard]] __device__ Work work(int pair, int rank) const {
    const int expert = groups[Routes::kByLoad][pair / (down * across)];
    const int first = groups[Routes::kFirst][expert], end = groups[Routes::kEnd][expert];
    // An expert with no slots takes one step past the last, where both factors read as zeros.
    return {(pair % down * 2 + rank) * kSide,  pair / down % across * kSide, max((end - first) / kBox, 1), end, expert,
            first < end ? first : b.first.rows};
  }

  tiles::Operand a, b;
  const int* gathered;
  View<const int> groups;
  int down, across, most_pairs;
  int gap = kBox;
};

struct StoreRows {
  static constexpr int kWarpgroups = 3;

  View<Bf16> out;

  __device__ void finish(const Work& work, const tiles::WarpSums& sums, tiles::WarpResult& result) const {
    tiles::round_into(result, sums);
    const int piece = lane_index() % 16 * 8;
#pragma unroll
    for (int i = 0; i < tiles::WarpResult::kRows; i += 2) {
      const int own = i + lane_index() / 16;
      const int row = tiles::row_of(work, own);
      if (row < work.end && work.col + piece < out.cols)
        store(out[row] + work.col + piece, load_packed(result.piece(own, piece)));
    }
  }
};

/// Straight from the registers, which fills whole sectors either way round.
struct StoreGradient {
  static constexpr int kWarpgroups = 2;

  float* gradient;
  int rows, cols;  ///< of one expert's product
  int row_stride, col_stride;
  bool accumulate;

  __device__ void finish(const Work& work, const tiles::WarpSums& sums, tiles::WarpResult& /*unused*/) const {
    float* own = gradient + Index{work.matrix} * rows * cols;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int box = 0; box < 2; ++box) {
        if (work.col + box * kBox >= cols) break;
        const auto row = [&](int i) { return tiles::row_of(work, half * kTile + tile_row(i % 8)); };
        const auto at = [&](int i) {
          return own + row(i) * row_stride + (work.col + box * kBox + i / 8 * kTile + tile_col(i % 8)) * col_stride;
        };
        const auto earlier = generate<32>([&](int i) { return accumulate && row(i) < rows ? *at(i) : 0; });
#pragma unroll
        for (int i = 0; i < 32; ++i) {
          if (row(i) < rows) *at(i) = earlier[i] + sums[half][4 * box + i / 8][i % 8];
        }
      }
    }
  }
};

template <class Problem, class Epilogue>
void launch(CudaContext& context, const Problem& problem, const Epilogue& epilogue) {
  if (context.hopper()) {
    tiles::launch_fused(context, problem, problem.most_pairs, epilogue);
  } else {
    tiles::launch_portable(context, problem, problem.most_pairs, epilogue);
  }
}

}  // namespace experts

using experts::BySlot;

void ExpertSwiglu::launch(CudaContext& context) const {
  experts::launch(context, BySlot<false, true>(context, routes, x, weight, out.cols, tiles::kBox, out.cols),
                  swiglu::Forward<true>{hidden, out, routes.weight_of});
}

void ExpertSwigluBackward::launch(CudaContext& context) const {
  experts::launch(context, BySlot<true, true>(context, routes, dy, weight, out.cols),
                  swiglu::Backward<true>{hidden, out, routes.weight_of, d_log_weights});
}

void ExpertProduct::launch(CudaContext& context) const {
  if (transposed) {
    experts::launch(context, BySlot<false, false>(context, routes, x, weight, out.cols), experts::StoreRows{out});
  } else {
    experts::launch(context, BySlot<true, false>(context, routes, x, weight, out.cols), experts::StoreRows{out});
  }
}

void ExpertGradient::launch(CudaContext& context) const {
  const int rows = by_token.cols, cols = by_slot.cols;
  require(gradient.stride == (transposed ? rows : cols) && cols % tiles::kBox == 0,
          "the experts' gradients have no gaps");
  experts::launch(context, experts::ByExpert(context, *this),
                  experts::StoreGradient{View<float>(gradient).data, rows, cols, transposed ? 1 : cols,
                                         transposed ? rows : 1, accumulate});
}

}  // namespace rondo::ops
