// A persistent kernel. Blocks draw tasks, each a tile of one product, in order from a shared counter, and a task waits
// on counters for the products that it reads. Whatever it waits for was drawn earlier, by a block that is running, so
// nothing can deadlock. Who computes a tile changes from run to run, but how it is computed does not.
#include <cuda/atomic>

#include "kernels/cuda/hopper.cuh"
#include "kernels/gemm_chain/gemm_chain.hpp"

namespace rondo::ops {
namespace {

using namespace hopper;

constexpr int kSide = ChainTiling::kSide;
constexpr int kWarps = 2 * kWarpgroup / kWarp;  // that multiply, 16 rows each
constexpr int kStages = 4;
// As many as fit a kernel's arguments.
constexpr int kMaxProducts = 40;
constexpr int kMaxItems = 200;
constexpr int kMaxWaits = 4;

struct Product {
  CUtensorMap a, b;
  View<Half> out;  // its first matrix
  View<const Half> addend;
  ChainTiling tiling;
  float alpha, beta;
  bool down_a, down_b;
};

/// One matrix of a product. Its tasks are its tiles, slice by slice.
struct Item {
  int end_task;
  int first_partial;
  std::uint8_t product, matrix, wait_count;
  std::uint8_t waits[kMaxWaits];  // earlier items
};

struct Counters {
  /// A cache line to itself, or those who wait for one item would hold up those who finish another.
  struct alignas(128) OfItem {
    int tiles, partials;  // that are finished
  };
  int drawn, left;
  OfItem items[kMaxItems];
};
static_assert(sizeof(Counters) <= GemmChain::kCounters * sizeof(int));

struct Chain {
  Item items[kMaxItems];
  int item_count;
  Counters* counters;
  float* partials;
  Product products[kMaxProducts];
};

/// One slice of one tile, worked out by the loading warp while it waits anyway.
struct Task {
  Corner corner{};
  int first_box = 0;
  int boxes = 0;  // of the inner dimension; none means that no task is left
  bool down_a = false, down_b = false;
  bool last_slice = false;
  int slice = 0;
  int partials_due = 0;
  float alpha = 0, beta = 0;
  View<Half> out;     // from the tile's corner on
  View<Half> mirror;  // optional: gets the tile's transpose
  View<const Half> addend;
  View<float> partials;  // a row per slice
  Counters::OfItem* finished = nullptr;
};

struct Shared {
  Pipeline<kStages> pipeline;
  alignas(16) float results[kSide][kSide + 4];
  Task tasks[2];  // this one and the next
};

/// A barrier among the warps that multiply, or with kLoaderToo the whole block.
template <bool kLoaderToo>
__device__ void meet() {
  asm volatile("barrier.sync %0, %1;" ::"n"(kLoaderToo ? 2 : 1), "n"((kLoaderToo ? kWarps + 1 : kWarps) * kWarp)
               : "memory");
}

using Counter = cuda::atomic_ref<int, cuda::thread_scope_device>;

__device__ void await_count(int& counter, int count) {
  while (Counter(counter).load(cuda::memory_order_acquire) < count) __nanosleep(32);
}

/// Task number `number`, which is one of item `index`.
__device__ Task describe(const Chain& chain, int index, int number) {
  const Item& item = chain.items[index];
  const Product& p = chain.products[item.product];
  const ChainTiling& tiling = p.tiling;
  const int within = number - (item.end_task - tiling.tiles() * tiling.slices);
  const int tile = within % tiling.tiles();
  const int slice = within / tiling.tiles();
  const int all_boxes = ceil_div(tiling.inner, kBox);
  const int first_box = all_boxes * slice / tiling.slices;
  int down = 0;
  int across = tile;
  while (across >= tiling.tiles_in_row(down)) across -= tiling.tiles_in_row(down++);
  const Corner corner{down * kSide, across * kSide, item.matrix};
  const auto from = [&]<class T>(View<T> first, int row, int col) {
    if (!first) return first;
    return View<T>{first[item.matrix * p.out.rows + row] + col, p.out.rows - row, p.out.cols - col, 0, first.stride};
  };
  return {.corner = corner,
          .first_box = first_box,
          .boxes = all_boxes * (slice + 1) / tiling.slices - first_box,
          .down_a = p.down_a,
          .down_b = p.down_b,
          .last_slice = slice == tiling.slices - 1,
          .slice = slice,
          .partials_due = tiling.partials(),
          .alpha = p.alpha,
          .beta = p.beta,
          .out = from(p.out, corner.row, corner.col),
          .mirror = tiling.symmetric && down != across ? from(p.out, corner.col, corner.row) : View<Half>{},
          .addend = from(p.addend, corner.row, corner.col),
          .partials = {.data = chain.partials + Index{item.first_partial + tile} * kSide * kSide,
                       .stride = Index{tiling.tiles()} * kSide * kSide},
          .finished = &chain.counters->items[index]};
}

__device__ void await_factors(const Chain& chain, const Item& item) {
  prefetch_map(chain.products[item.product].a);
  prefetch_map(chain.products[item.product].b);
  for (int i = 0; i < item.wait_count; ++i) {
    const int earlier = item.waits[i];
    await_count(chain.counters->items[earlier].tiles, chain.products[chain.items[earlier].product].tiling.tiles());
  }
  publish_global();
}

__device__ void load_box(const Product& p, const Task& task, int box, Pipeline<kStages>& pipeline, int count) {
  auto& stage = pipeline.await_empty(count);
  Barrier& full = pipeline.full(count);
  full.expect(sizeof(stage));
  const auto corner = [&, inner = (task.first_box + box) * kBox](bool down, int outer) {
    return down ? Corner{inner, outer, task.corner.matrix} : Corner{outer, inner, task.corner.matrix};
  };
  for (int half = 0; half < 2; ++half) {
    copy_box(stage.a[half], p.a, corner(task.down_a, task.corner.row + half * kBox), full);
    copy_box(stage.b[half], p.b, corner(task.down_b, task.corner.col + half * kBox), full);
  }
}

/// One lane does the work, and the whole warp keeps it company for the barrier.
__device__ void feed(const Chain& chain, Shared& shared) {
  const bool leader = lane_index() == 0;
  for (int index = 0, count = 0, turn = 0;; ++turn) {
    const int number = __shfl_sync(kAllLanes, leader ? atomicAdd(&chain.counters->drawn, 1) : 0, 0);
    while (index < chain.item_count && chain.items[index].end_task <= number) ++index;
    const Task task = index < chain.item_count ? describe(chain, index, number) : Task{};
    const auto load_boxes = [&](int begin, int end) {
      for (int box = begin; leader && box < end; ++box)
        load_box(chain.products[chain.items[index].product], task, box, shared.pipeline, count + box);
    };
    if (leader) shared.tasks[turn % 2] = task;
    if (leader && task.boxes > 0) await_factors(chain, chain.items[index]);
    load_boxes(0, min(task.boxes, kStages));  // while the others finish the task before
    __syncwarp();
    meet<true>();
    if (task.boxes == 0) return;
    load_boxes(kStages, task.boxes);
    count += task.boxes;
  }
}

/// Leaves the warp's 16 rows in shared memory.
template <bool kDownA, bool kDownB>
__device__ void multiply(Shared& shared, int first, int boxes) {
  const auto release = [&](int count) {
    if (lane_index() == 0) shared.pipeline.empty(count).arrive();
  };
  Sums sums[kSide / kTile] = {};
  const int half = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroup, 0);
  for (int count = first; count < first + boxes; ++count) {
    const auto& stage = shared.pipeline.await_full(count);
    open_products();
    start_product<Half>(sums, BoxFactor<kDownA>(stage.a[half]), BoxFactor<kDownB>(stage.b[0]), count > first);
    commit_products();
    await_products<1>();
    if (count > first) release(count - 1);
  }
  await_products<0>();
  pin(sums);
  release(first + boxes - 1);
#pragma unroll
  for (int i = 0; i < kSide / 2; i += 2) {
    float* to = &shared.results[threadIdx.x / kWarp * kTile + tile_row(i % 8)][i / 8 * kTile + tile_col(i % 8)];
    *reinterpret_cast<float2*>(to) = {sums[i / 8][i % 8], sums[i / 8][i % 8 + 1]};
  }
  __syncwarp();
}

__device__ void multiply(Shared& shared, const Task& task, int first) {
  if (task.down_a) {
    task.down_b ? multiply<true, true>(shared, first, task.boxes) : multiply<true, false>(shared, first, task.boxes);
  } else {
    task.down_b ? multiply<false, true>(shared, first, task.boxes) : multiply<false, false>(shared, first, task.boxes);
  }
}

/// Each warp writes its own 16 rows, which are 32 bytes of each row of the transpose.
__device__ void write_mirror(Shared& shared, View<Half> mirror) {
  __syncwarp();
  const int col = threadIdx.x / kWarp * kTile + lane_index() % 2 * 8;
#pragma unroll 2
  for (int row = lane_index() / 2; row < kSide; row += kWarp / 2) {
    if (col < mirror.cols) store(mirror[row] + col, generate<8>([&](int i) { return shared.results[col + i][row]; }));
  }
}

__device__ void perform(Shared& shared, const Task& task, int count) {
  constexpr int kPieces = kTile / 2;  // a lane has eight columns of every other row
  const int warp = threadIdx.x / kWarp;
  const int row = warp * kTile + lane_index() / 16;
  const int col = lane_index() % 16 * 8;
  const auto inside = [&](int i) { return row + 2 * i < task.out.rows && col < task.out.cols; };
  const auto partial = [&](int slice, int i) { return task.partials[slice] + (row + 2 * i) * kSide + col; };

  uint4 addend[kPieces] = {};
#pragma unroll
  for (int i = 0; i < kPieces; ++i) {
    if (task.addend && inside(i)) addend[i] = __ldcg(reinterpret_cast<const uint4*>(task.addend[row + 2 * i] + col));
  }
  multiply(shared, task, count);
  Floats8 sums[kPieces];
#pragma unroll
  for (int i = 0; i < kPieces; ++i) sums[i] = load(&shared.results[row + 2 * i][col]);

  if (task.last_slice) {
    if (task.slice > 0) await_count(task.finished->partials, task.partials_due);
#pragma unroll 1
    for (int slice = 0; slice < task.slice; ++slice) {
#pragma unroll
      for (int i = 0; i < kPieces; ++i) sums[i] += load(partial(slice, i));
    }
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      sums[i] = sums[i] * task.alpha + unpack_halves<8>(addend[i]) * task.beta;
      if (inside(i)) store(task.out[row + 2 * i] + col, sums[i]);
      if (task.mirror) store(&shared.results[row + 2 * i][col], sums[i]);
    }
    if (task.mirror) write_mirror(shared, task.mirror);
  } else {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) store(partial(task.slice, i), sums[i]);
  }
  meet<false>();
  if (threadIdx.x != 0) return;
  Counter(task.last_slice ? task.finished->tiles : task.finished->partials).fetch_add(1, cuda::memory_order_release);
}

__global__ void __launch_bounds__((kWarps + 1) * kWarp, 1) gemm_chain(const __grid_constant__ Chain chain) {
  if constexpr (kCompiled) {
    auto& shared = shared_memory<Shared>();
    shared.pipeline.init(kWarps);
    __syncthreads();
    await_inputs();
    if (__shfl_sync(kAllLanes, threadIdx.x / kWarp, 0) < kWarps) {
      for (int count = 0, turn = 0;; ++turn) {
        meet<true>();
        const Task task = shared.tasks[turn % 2];
        if (task.boxes == 0) break;
        perform(shared, task, count);
        count += task.boxes;
      }
    } else {
      feed(chain, shared);
    }
    __syncthreads();
    const bool last =
        threadIdx.x == 0 && Counter(chain.counters->left).fetch_add(1, cuda::memory_order_acq_rel) == gridDim.x - 1;
    if (__syncthreads_or(static_cast<int>(last)) == 0) return;
    for (int i = threadIdx.x; i < chain.item_count; i += blockDim.x)
      chain.counters->items[i].tiles = chain.counters->items[i].partials = 0;
    chain.counters->drawn = chain.counters->left = 0;
  } else {
    __trap();
  }
}

/// One matrix of a product, on its own.
Footprint footprint_of(const Gemm& product, int matrix) {
  const auto of = [&](const Tensor& tensor) { return tensor.padded().slice(matrix, product.batch); };
  Footprint touched{.reads = {of(product.a.tensor), of(product.b.tensor)}, .writes = {of(product.out)}};
  if (product.addend) touched.reads.push_back(of(product.addend));
  return touched;
}

/// Launches as many of `products` as fit, and returns how many that was.
std::size_t launch_some(CudaContext& context, const GemmChain& op, std::span<const Gemm> products) {
  const auto chain = std::make_unique<Chain>();
  chain->counters = reinterpret_cast<Counters*>(op.counters.address());
  chain->partials = reinterpret_cast<float*>(op.scratch.address());
  std::vector<Footprint> touched;
  int tasks = 0;
  int partials = 0;
  std::uint8_t taken = 0;
  for (const Gemm& g : products) {
    if (taken == kMaxProducts || chain->item_count + g.batch > kMaxItems) break;
    const ChainTiling tiling(g);
    chain->products[taken] = {box_map(g.a.tensor, g.batch),
                              box_map(g.b.tensor, g.batch),
                              g.out.padded().slice(0, g.batch),
                              g.addend,
                              tiling,
                              g.alpha,
                              g.beta,
                              g.a.transposed,
                              !g.b.transposed};
    for (int matrix = 0; matrix < g.batch; ++matrix) {
      tasks += tiling.tiles() * tiling.slices;
      chain->items[chain->item_count++] = {tasks, partials, taken, static_cast<std::uint8_t>(matrix)};
      partials += tiling.partials();
      touched.push_back(footprint_of(g, matrix));
    }
    ++taken;
  }
  require(taken > 0, "a product's batch fits a chain");
  const auto waits = dependencies(touched);
  for (std::size_t i = 0; i < waits.size(); ++i) {
    require(waits[i].size() <= kMaxWaits, "a product of a chain waits for few others");
    chain->items[i].wait_count = waits[i].size();
    std::ranges::copy(waits[i], chain->items[i].waits);
  }
  launch_kernel(context, gemm_chain, {std::min(tasks, context.multiprocessors()), (kWarps + 1) * kWarp, sizeof(Shared)},
                *chain);
  return taken;
}

}  // namespace

void GemmChain::launch(CudaContext& context) const {
  if (context.hopper()) {
    for (std::span rest(products); !rest.empty();) rest = rest.subspan(launch_some(context, *this, rest));
    return;
  }
  for (const Gemm& product : with_scratch()) product.launch(context);
}

}  // namespace rondo::ops
