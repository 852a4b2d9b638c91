// The products of a block of attention (see blocks.cuh), for each kind of GPU.
#pragma once

#include <functional>

#include "kernels/attention/attention.hpp"
#include "kernels/cuda/hopper.cuh"

namespace rondo::ops::attention {

inline constexpr int kBlock = Attention::kBlock;
inline constexpr int kBlockTiles = kBlock / kTile;
inline constexpr int kThreads = kBlockTiles * kWarp;

__device__ inline int warp_index() { return threadIdx.x / kWarp; }

template <int D>
using Block = SharedRows<kBlock, D, Banks::swizzled>;

/// The two products of a block, on any GPU. They take kSpan of the streamed side's four rows of tiles at a time.
template <int D>
struct WarpProducts {
  static constexpr int kDim = D;
  static constexpr int kSpan = D > 128 ? 1 : 2;
  static constexpr int kResidentBlocks = D >= 128 ? 2 : 3;  ///< that registers allow in the backward pass
  static constexpr int kStages = D > 128 ? 1 : 2;           ///< that fit in shared memory
  static constexpr bool kCompiled = true, kCopyEngine = false;

  /// The warp's rows of a block.
  struct Held {
    __device__ explicit Held(Block<D>& block) {
#pragma unroll
      for (int j = 0; j < D / kTile; ++j) tiles[j] = left(block.tile(warp_index(), j));
    }
    Tile tiles[D / kTile];
  };

  /// sums = held * streamed^T
  template <int N>
  __device__ static void against(Sums (&sums)[N], const Held& held, Block<D>& streamed, int first) {
#pragma unroll
    for (int n = 0; n < N; ++n) {
      sums[n] = {};
#pragma unroll
      for (int j = 0; j < D / kTile; ++j) multiply_add(sums[n], held.tiles[j], right_t(streamed.tile(first + n, j)));
    }
  }

  /// sums += weights * streamed
  template <int N>
  __device__ static void add_weighted(Sums (&sums)[D / kTile], const Tile (&weights)[N], Block<D>& streamed,
                                      int first) {
#pragma unroll
    for (int n = 0; n < N; ++n) {
#pragma unroll
      for (int j = 0; j < D / kTile; ++j) multiply_add(sums[j], weights[n], right(streamed.tile(first + n, j)));
    }
  }

  /// Before `sums` is read, while the kPending products that were started after its own may go on.
  template <int kPending, int N>
  __device__ static void await(Sums (& /*sums*/)[N]) {}
};

/// The same with wgmma, which reads a block once for all four warps and runs beside their other work.
template <int D>
struct WarpgroupProducts {
  static constexpr int kDim = D;
  static constexpr int kSpan = kBlockTiles;
  static constexpr int kResidentBlocks = 256 / D;
  static constexpr int kStages = 2;
  static constexpr bool kCompiled = hopper::kCompiled, kCopyEngine = true;

  /// Left in shared memory. Held in registers across the loop, it is overwritten by the code that CUDA 13.0 generates.
  using Held = std::reference_wrapper<Block<D>>;

  __device__ static void against(Sums (&sums)[4], Block<D>& held, Block<D>& streamed, int /*first*/) {
    start(sums, [&](int box) {
      hopper::start_product(sums, factor<false>(held, box), factor<false>(streamed, box), box > 0);
    });
  }

  __device__ static void add_weighted(Sums (&sums)[D / kTile], const Tile (&weights)[4], Block<D>& streamed,
                                      int /*first*/) {
    start(sums, [&](int box) {
      hopper::start_product(reinterpret_cast<Sums(&)[4]>(sums[4 * box]), weights, factor<true>(streamed, box), true);
    });
  }

  template <int kPending, int N>
  __device__ static void await(Sums (&sums)[N]) {
    hopper::await_products<kPending>();
    hopper::pin(sums);
  }

 private:
  template <bool kInnerDown>
  __device__ static auto factor(Block<D>& block, int box) {
    return hopper::BoxFactor<kInnerDown>(reinterpret_cast<hopper::Box*>(&block)[box]);
  }

  template <int N, class OfBox>
  __device__ static void start(Sums (&sums)[N], OfBox of_box) {
    hopper::pin(sums);
    hopper::open_products();
#pragma unroll
    for (int box = 0; box < D / hopper::kBox; ++box) of_box(box);
    hopper::commit_products();
  }
};

/// Calls `launch.template operator()<Products>()` with the fastest that serve.
template <class Launch>
void for_products(const CudaContext& context, int head_dim, Launch launch) {
  for_head_dim<Attention::kWidestHead>(head_dim, [&]<int D> {
    if constexpr (D >= hopper::kBox) {
      if (context.hopper()) return launch.template operator()<WarpgroupProducts<D>>();
    }
    launch.template operator()<WarpProducts<D>>();
  });
}

}  // namespace rondo::ops::attention
