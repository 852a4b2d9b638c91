#include "kernels/gemm_chain/gemm_chain.hpp"

#include <algorithm>

namespace rondo::ops {

ChainTiling::ChainTiling(const Gemm& product)
    : down(ceil_div(product.out.padded_rows / product.batch, kSide)),
      across(ceil_div(product.out.padded_cols, kSide)),

      inner(product.a.transposed ? product.a.tensor.padded_rows / product.batch : product.a.tensor.padded_cols),
      slices(std::min(ceil_div(inner, 3 * kSide * std::max(down, across)), 8)) {
  // Writing a tile twice takes longer than it saves on a short product whose tiles all run at once.
  symmetric = product.symmetric && (slices > 1 || product.batch * down * across > 128);
}

std::vector<Gemm> GemmChain::with_scratch() const {
  std::vector<Gemm> ready = products;
  for (Gemm& product : ready) product.scratch = scratch;
  return ready;
}

Index GemmChain::scratch_bytes() const {
  Index for_cublas = 0;
  Index for_partials = 0;
  for (const Gemm& product : products) {
    for_cublas = std::max(for_cublas, product.scratch_bytes());
    for_partials += Index{product.batch} * ChainTiling(product).partials() * ChainTiling::kPartialBytes;
  }
  return std::max(for_cublas, for_partials);
}

Footprint GemmChain::footprint() const {
  Footprint all{.writes = {counters}};
  for (const Gemm& product : products) all.absorb(product.footprint());
  return all;
}

void GemmChain::run() const {
  for (const Gemm& product : products) product.run();
}

}  // namespace rondo::ops
