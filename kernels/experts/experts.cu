// Grouped products as problems of gemm/tiles.cuh. Their kernels read the groups' sizes on the device.
#include "kernels/experts/experts.hpp"
#include "kernels/gemm/fused_gemm.cuh"
#include "kernels/gemm/portable_gemm.cuh"
#include "kernels/swiglu/epilogues.cuh"

#pragma nv_diag_suppress declared_but_not_referenced  // only Hopper calls some of what follows

namespace rondo::ops {
namespace {

using tiles::kBox;
using tiles::kSide;
using tiles::Work;

static_assert(Routes::kBand == 2 * kSide && Routes::kStep == kBox && Experts::kTileSide == kSide);

/// Each slot times its expert's matrix. A pair of tiles is a band of slots.
template <bool kDownB, bool kGather, int kAbreast = 1>
struct BySlot : tiles::Form<false, kDownB, kGather, kAbreast> {
  BySlot(const CudaContext& context, const Routes& routes, const Tensor& x, const Tensor& weight, int columns,
         int column_step = kSide, int second_half = kBox)
      : a(context, x),
        b(context, weight, routes.experts()),
        gathered(View<const int>(routes.token_of).data),
        bands(routes.bands),
        width(columns),
        across(ceil_div(width, kAbreast * column_step)),
        step(column_step),
        gap(second_half),
        most_pairs(routes.slots() / Routes::kBand * across) {}

  [[nodiscard]] __device__ int pairs() const { return bands[Routes::kFirst][0] * across; }

  [[nodiscard]] __device__ Work work(int pair, int rank) const {
    const int band = pair / across;

    return {(2 * band + rank) * kSide, pair % across * kAbreast * step, ceil_div(a.first.cols, kBox),
            bands[Routes::kEnd][band], bands[Routes::kExpert][band]};
  }

  tiles::Operand a, b;
  const int* gathered;
  View<const int> bands;
  int width, across, step, gap, most_pairs;
};

/// Each expert's sum over its slots, longest first.
template <int kAbreast>
struct ByExpert : tiles::Form<true, true, true, kAbreast> {
  ByExpert(const CudaContext& context, const ExpertGradient& op)
      : a(context, op.by_token),
        b(context, op.by_slot),
        gathered(View<const int>(op.routes.token_of).data),
        groups(op.routes.groups),
        down(ceil_div(op.by_token.cols, 2 * kSide)),
        width(op.by_slot.cols),
        across(ceil_div(width, kAbreast * kSide)),
        most_pairs(groups.cols * down * across),
        transposed(op.transposed) {}

  [[nodiscard]] __device__ int pairs() const { return most_pairs; }

  [[nodiscard]] __device__ Work work(int pair, int rank) const {
    const int group = pair / (down * across);
    const int first = groups[Routes::kFirst][group], end = groups[Routes::kEnd][group];
    // An expert with no slots takes one step over another's, and its `end` of 0 has the result dropped.
    return {(pair % down * 2 + rank) * kSide, pair / down % across * kAbreast * kSide,
            max((end - first) / kBox, 1),     first < end ? end : 0,
            groups[Routes::kExpert][group],   first < end ? first : 0};
  }

  tiles::Operand a, b;
  const int* gathered;
  View<const int> groups;
  int down, width, across, most_pairs;
  bool transposed;
  int step = kSide, gap = kBox;
};

struct StoreRows {
  static constexpr int kWarpgroups = 3;

  View<Bf16> out;

  __device__ void finish(const Work& work, const tiles::WarpSums& sums, tiles::WarpResult& result) const {
    const int piece = lane_index() % 16 * 8;
    tiles::for_rounded_halves(sums, result, [&](int half) {
#pragma unroll
      for (int i = 0; i < kTile; i += 2) {
        const int own = i + lane_index() / 16;
        const int row = tiles::row_of(work, half * kTile + own);
        if (row < work.end && work.col + piece < out.cols)
          store(out[row] + work.col + piece, load_packed(result.piece(own, piece)));
      }
    });
  }
};

/// Goes through the warp's shared memory, 16 x 64 at a time, to write whole cache lines.
struct StoreGradient {
  static constexpr int kWarpgroups = 2;

  View<float> first;  ///< expert's gradient
  bool transposed, accumulate;
  View<float> squares;

  __device__ void finish(Work work, const tiles::WarpSums& sums, tiles::WarpResult& spare) const {
    if (transposed) work = {work.col, work.row, work.steps, work.end, work.matrix};
    const auto cell = [&](int row, int col) {
      return reinterpret_cast<float*>(&spare) + row * kBox + (col ^ row % 4 * 8);
    };
    const int piece = lane_index() % 16 * 4, own = lane_index() / 16;
    float sum = 0;
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      const int row = tiles::row_of(work, part / 2 * kTile + own), col = work.col + part % 2 * kBox + piece;
      float* to = first[Index{work.matrix} * first.rows + row] + col;
      const auto inside = [&](int i) { return row + 2 * i < first.rows && col < first.cols; };
      Floats<4> earlier[kTile / 2] = {};
#pragma unroll
      for (int i = 0; i < kTile / 2; ++i) {
        if (accumulate && inside(i)) earlier[i] = load<4>(to + 2 * i * first.stride);
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 32; i += 2) {
        const Sums& tile = sums[part / 2][part % 2 * 4 + i / 8];
        *reinterpret_cast<float2*>(cell(tile_row(i % 8), i / 8 * kTile + tile_col(i % 8))) = {tile[i % 8],
                                                                                              tile[i % 8 + 1]};
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kTile / 2; ++i) {
        if (!inside(i)) continue;
        const Floats<4> values = earlier[i] + (work.end > 0 ? load<4>(cell(own + 2 * i, piece)) : Floats<4>{});
        store(to + 2 * i * first.stride, values);
        sum += dot(values, values);
      }
    }
    if (squares) record(work, sum_lanes<kWarp>(sum));
  }

  __device__ void record(const Work& work, float sum) const {
    if (lane_index() > 0 || work.row >= first.rows || work.col >= first.cols) return;
    const int tile =
        (work.matrix * ceil_div(first.rows, kSide) + work.row / kSide) * ceil_div(first.cols, kSide) + work.col / kSide;
    squares[0][4 * tile + threadIdx.x % tiles::kWarpgroup / kWarp] = sum;
  }
};

template <class Problem, class Epilogue>
void launch_grouped(CudaContext& context, const Problem& problem, const Epilogue& epilogue) {
  if (context.hopper()) {
    tiles::launch_fused(context, problem, problem.most_pairs, epilogue);
  } else {
    tiles::launch_portable(context, problem, problem.most_pairs, epilogue);
  }
}

/// Calls `launch.template operator()<tiles abreast>()`. Two pay where that leaves none over and `a` is gathered.
template <class Launch>
void for_tiles_across(int tiles, Launch launch) {
  tiles % 2 == 0 ? launch.template operator()<2>() : launch.template operator()<1>();
}

}  // namespace

void Experts::launch(CudaContext& context) const {
  for_tiles_across(gated.cols / tiles::kBox, [&]<int kAbreast> {
    launch_grouped(context,
                   BySlot<false, true, kAbreast>(context, routes, x, weight_in, gated.cols, tiles::kBox, gated.cols),
                   swiglu::Forward<true>{hidden, gated, routes.weight_of});
  });
  launch_grouped(context, BySlot<false, false>(context, routes, gated, weight_out, parts.cols), StoreRows{parts});
}

void ExpertsBackward::launch(CudaContext& context) const {
  const Experts& f = forward;
  // Never abreast: its epilogue is too long to leave the tensor cores idle for.
  launch_grouped(context, BySlot<true, true>(context, f.routes, dy, f.weight_out, f.gated.cols),
                 swiglu::Backward<true>{f.hidden, f.gated, f.routes.weight_of, d_log_weights});
  launch_grouped(context, BySlot<true, false>(context, f.routes, f.hidden, f.weight_in, d_parts.cols),
                 StoreRows{d_parts});
}

void ExpertGradient::launch(CudaContext& context) const {
  for_tiles_across(ceil_div(by_slot.cols, tiles::kSide), [&]<int kAbreast> {
    launch_grouped(context, ByExpert<kAbreast>(context, *this),
                   StoreGradient{gradient.slice(0, routes.experts()), transposed, accumulate, squares});
  });
}

}  // namespace rondo::ops
