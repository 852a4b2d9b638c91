#include "kernels/sums/sums.hpp"

#include <numeric>

#include "kernels/cpu/math.hpp"

namespace rondo::ops {

Footprint SumRows::footprint() const {
  require(out.rows == 1 && out.cols == in.rows, "there is one sum per row");
  return {.reads = {in}, .writes = {out}};
}

void SumRows::run() const {
  const cpu::In values = in;
  const cpu::Out sums = out;
  for (int row = 0; row < values.rows; ++row) {
    sums[0][row] = static_cast<float>(scale * std::accumulate(values[row], values[row] + values.cols, 0.0));
  }
}

Footprint SumPartials::footprint() const {
  require(entries.size() <= kMaxEntries, "the table of partials fits a kernel's arguments");
  Footprint all;
  for (const Entry& entry : entries) {
    require(!entry.partials || entry.partials.cols == round_up(entry.gradient.cols, kColumns),
            "partials are as wide as their gradient");
    all.reads.push_back(entry.partials);
    all.writes.push_back(entry.gradient);
  }
  return all;
}

void SumPartials::run() const {
  for (const Entry& entry : entries) {
    const cpu::In partials = entry.partials;
    const cpu::Out gradient = entry.gradient;
    if (!entry.accumulate) cpu::clear(gradient);
    for (int row = 0; row < partials.rows; ++row) cpu::add_scaled(gradient[0], 1, partials[row], gradient.cols);
  }
}

}  // namespace rondo::ops
