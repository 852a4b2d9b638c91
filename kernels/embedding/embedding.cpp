#include "kernels/embedding/embedding.hpp"

#include <numeric>

#include "kernels/cpu/math.hpp"

namespace rondo::ops {

Footprint Embed::footprint() const { return {.reads = {tokens, table}, .writes = {out}}; }

void Embed::run() const {
  const View<const int> ids = tokens;
  const cpu::In rows = table;
  const cpu::Out result = out;
  for (int i = 0; i < result.rows; ++i) std::copy_n(rows[ids[0][i]], result.cols, result[i]);
}

// The sorted keys, and a bound on what a radix sort asks for: it can only be asked on a GPU, and a plan needs none.
Index GroupTokens::scratch_bytes() const { return 4 * tokens.bytes() + (1 << 20); }

Footprint GroupTokens::footprint() const { return {.reads = {tokens, counting}, .writes = {positions, starts}}; }

void GroupTokens::run() const {
  const View<const int> ids = tokens, identity = counting;
  const View<int> order = positions, first = starts;
  std::copy_n(identity[0], ids.cols, order[0]);
  std::stable_sort(order[0], order[0] + ids.cols, [&](int a, int b) { return ids[0][a] < ids[0][b]; });
  std::fill_n(first[0], first.cols, 0);
  for (int i = 0; i < ids.cols; ++i) ++first[0][ids[0][i] + 1];
  std::partial_sum(first[0], first[0] + first.cols, first[0]);
}

Footprint EmbedBackward::footprint() const { return {.reads = {positions, starts, d_out}, .writes = {d_table}}; }

void EmbedBackward::run() const {
  const View<const int> order = positions, first = starts;
  const cpu::In gradient = d_out;
  const cpu::Out result = d_table;
  if (!accumulate) cpu::clear(result);
  for (int token = 0; token < result.rows; ++token) {
    for (int i = first[0][token]; i < first[0][token + 1]; ++i) {
      cpu::add_scaled(result[token], 1, gradient[order[0][i]], result.cols);
    }
  }
}

}  // namespace rondo::ops
