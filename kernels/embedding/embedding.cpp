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

Footprint GroupTokens::footprint() const {
  require(starts.rows == ceil_div(tokens.cols, kStretch), "there is a row of starts per stretch");
  return {.reads = {tokens}, .writes = {positions, starts}};
}

void GroupTokens::run() const {
  const int* ids = View<const int>(tokens)[0];
  int* order = View<int>(positions)[0];
  const View<int> first = starts;
  std::iota(order, order + tokens.cols, 0);
  for (int stretch = 0; stretch < first.rows; ++stretch) {
    const std::span own(order + stretch * kStretch, std::min(kStretch, tokens.cols - stretch * kStretch));
    const auto id_at = [&](int position) { return ids[position]; };
    std::ranges::stable_sort(own, {}, id_at);
    for (int token = 0; token < first.cols; ++token) {
      first[stretch][token] =
          stretch * kStretch + static_cast<int>(std::ranges::lower_bound(own, token, {}, id_at) - own.begin());
    }
  }
}

Footprint EmbedBackward::footprint() const { return {.reads = {positions, starts, d_out}, .writes = {d_table}}; }

void EmbedBackward::run() const {
  const View<const int> order = positions, first = starts;
  const cpu::In gradient = d_out;
  const cpu::Out result = d_table;
  if (!accumulate) cpu::clear(result);
  for (int token = 0; token < result.rows; ++token) {
    for (int stretch = 0; stretch < first.rows; ++stretch) {
      for (int i = first[stretch][token]; i < first[stretch][token + 1]; ++i) {
        cpu::add_scaled(result[token], 1, gradient[order[0][i]], result.cols);
      }
    }
  }
}

}  // namespace rondo::ops
