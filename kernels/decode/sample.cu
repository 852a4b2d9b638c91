#include <cub/block/block_reduce.cuh>

#include "kernels/cuda/launch.cuh"
#include "kernels/decode/sampling.hpp"

namespace rondo::ops {
namespace {

/// Over the choices, of which there are at least as many as threads. All threads get the result.
template <int kThreads>
struct ReduceChoices {
  template <class Term, class Join>
  __device__ auto operator()(Term term, Join join) const {
    using Value = decltype(term(0));
    using Reduce = cub::BlockReduce<Value, kThreads>;
    __shared__ typename Reduce::TempStorage storage;
    __shared__ Value all;
    Value own = term(threadIdx.x);
    for (int id = threadIdx.x + kThreads; id < choices; id += kThreads) own = join(own, term(id));
    own = Reduce(storage).Reduce(own, join);
    if (threadIdx.x == 0) all = own;
    __syncthreads();
    return all;
  }

  int choices;
};

/// A block per row.
template <int kThreads>
__global__ void __launch_bounds__(kThreads) sample(Sampling sampling, View<const float> logits, View<const int> given,
                                                   View<int> position, View<int> tokens, View<float> picked) {
  const int row = blockIdx.x;
  await_inputs();
  const int now = position[0][row];
  const int next = given[0][row];
  const int drawn = draw(sampling, logits[row], row, now, ReduceChoices<kThreads>{sampling.choices});
  if (threadIdx.x != 0) return;
  tokens[0][row] = next >= 0 ? next : drawn;
  picked[0][row] = static_cast<float>(tokens[0][row]);
  position[0][row] = now + 1;
}

}  // namespace

void Sample::launch(CudaContext& context) const {
  const bool many = sampling.choices >= 1024;
  launch_kernel(context, many ? sample<1024> : sample<256>, {logits.rows, many ? 1024 : 256}, sampling, logits, given,
                position, tokens, picked);
}

}  // namespace rondo::ops
