// The ops of groups.hpp for one piece of one row, on both backends. `Access` says what a piece is: a float on the CPU,
// and eight values on a GPU.
#pragma once

#include "kernels/groups/groups.hpp"

namespace rondo::ops::groups {

template <class Access>
struct GainViews {
  explicit GainViews(const Gains& gains) : offset(gains.offset), values(gains.values) {}

  RONDO_HOST_DEVICE Access::Piece operator()(int place, int col) const {
    if (values.cols > 1) return Access::read(values[place] + col) + offset;
    return typename Access::Piece{} + (values ? values[0][0] + offset : offset);
  }

  float offset;
  View<const float> values;
};

template <class Access>
struct PoolPiece {
  explicit PoolPiece(const Pool& op)
      : g(op.grouping), gains(op.gains), fine(op.fine), out(op.coarse), accumulate(op.accumulate) {}

  RONDO_HOST_DEVICE void operator()(int group, int col) const {
    auto sum = accumulate ? Access::read(out[group] + col) : typename Access::Piece{};
    for (int place = 0; place < g.size && g.token_at(group, place) >= 0; ++place)
      sum += gains(place, col) * Access::read(fine[g.token_at(group, place)] + col);
    Access::write(out[group] + col, sum);
  }

  Grouping g;
  GainViews<Access> gains;
  View<typename Access::Element> fine, out;
  bool accumulate;
};

template <class Access>
struct SpreadPiece {
  explicit SpreadPiece(const Spread& op)
      : g(op.grouping), gains(op.gains), coarse(op.coarse), base(op.base), out(op.fine) {}

  RONDO_HOST_DEVICE void operator()(int token, int col) const {
    auto sum = base ? Access::read(base[token] + col) : typename Access::Piece{};
    if (const int group = g.group_of(token); group >= 0)
      sum += gains(g.place_of(token), col) * Access::read(coarse[group] + col);
    Access::write(out[token] + col, sum);
  }

  Grouping g;
  GainViews<Access> gains;
  View<typename Access::Element> coarse, base, out;
};

/// A row of `out` is one place of one part.
template <class Access>
struct GainGradientPiece {
  explicit GainGradientPiece(const GainGradient& op)
      : g(op.grouping),
        fine(op.fine),
        coarse(op.coarse),
        out(op.partials.reshaped(GainGradient::kParts * g.size, fine.cols)),
        single(op.single) {}

  RONDO_HOST_DEVICE void operator()(int row, int col) const {
    typename Access::Piece sum{};
    for (int group = row / g.size; group < g.groups(); group += GainGradient::kParts) {
      if (const int token = g.token_at(group, row % g.size); token >= 0)
        sum += Access::read(fine[token] + col) * Access::read(coarse[group] + col);
    }
    single ? Access::write_total(out[row], col, sum) : Access::write(out[row] + col, sum);
  }

  Grouping g;
  View<typename Access::Element> fine, coarse;
  View<float> out;
  bool single;
};

template <class Access>
struct PoolStepPiece {
  explicit PoolStepPiece(const PoolStep& op)
      : size(op.size),
        gains(op.gains),
        position(op.position),
        group(op.group),
        complete(op.complete),
        fine(op.fine),
        out(op.coarse),
        sums(op.sum) {}

  RONDO_HOST_DEVICE void operator()(int row, int col) const {
    const int place = position[0][row] % size;
    auto sum = gains(place, col) * Access::read(fine[row] + col);
    if (place > 0) sum += Access::read(sums[row] + col);
    Access::write(sums[row] + col, sum);
    Access::write(out[row] + col, sum);
    if (col == 0) group[0][row] = position[0][row] / size;
    if (col == 0 && row == 0) complete[0][0] = place == size - 1 ? 1 : 0;
  }

  int size;
  GainViews<Access> gains;
  View<int> position, group, complete;
  View<typename Access::Element> fine, out;
  View<float> sums;
};

template <class Access>
struct SpreadStepPiece {
  explicit SpreadStepPiece(const SpreadStep& op)
      : size(op.size),
        shift(op.shift),
        gains(op.gains),
        position(op.position),
        coarse(op.coarse),
        base(op.base),
        out(op.fine),
        waiting(op.waiting) {}

  RONDO_HOST_DEVICE void operator()(int row, int col) const {
    const int now = position[0][row];
    const auto kept = [&](int group) { return waiting[row] + group % (waiting.cols / out.cols) * out.cols + col; };
    if (now % size == size - 1) Access::write(kept(now / size), Access::read(coarse[row] + col));
    auto sum = Access::read(base[row] + col);
    if (now >= shift) sum += gains((now - shift) % size, col) * Access::read(kept((now - shift) / size));
    Access::write(out[row] + col, sum);
  }

  int size, shift;
  GainViews<Access> gains;
  View<const int> position;
  View<typename Access::Element> coarse, base, out;
  View<float> waiting;
};

}  // namespace rondo::ops::groups
