#include <set>

#include "tests/support/support.hpp"

namespace rondo::test {
namespace {

std::set<Index> cells_of(const Tensor& t) {
  std::set<Index> cells;
  for (int row = 0; row < t.padded_rows; ++row) {
    for (int col = 0; col < t.padded_cols; ++col) cells.insert(t.offset + row * t.stride + col);
  }
  return cells;
}

TEST(Tensor, OverlapIsExactForPartsOfOneMatrix) {
  const Tensor whole = make_padded("whole", DType::bf16, 9, 21);
  const Random random(1);
  int draw = 0;
  const auto below = [&](int limit) { return static_cast<int>(random.below(draw++, limit)); };
  const auto part = [&] {
    const int row = below(whole.rows), col = below(whole.cols);
    return whole.row_range(row, 1 + below(whole.rows - row)).col_range(col, 1 + below(whole.cols - col));
  };
  for (int trial = 0; trial < 2000; ++trial) {
    const Tensor a = part(), b = part();
    const std::set<Index> others = cells_of(b);
    ASSERT_EQ(overlap(a, b), std::ranges::any_of(cells_of(a), [&](Index cell) { return others.contains(cell); }))
        << trial;
  }
}

TEST(Tensor, OnlyTheLastColumnsOwnThePadding) {
  const Tensor whole = make_padded("whole", DType::f32, 2, 18);
  EXPECT_EQ(whole.col_range(0, 16).padded_cols, 16);
  EXPECT_EQ(whole.col_range(16, 2).padded_cols, 8);
}

TEST(Tensor, StackingMakesNeighbours) {
  const Tensor a = make_tensor("a", DType::f32, 2, 4), b = make_tensor("b", DType::f32, 3, 4),
               c = make_tensor("c", DType::f32, 1, 4);
  const Tensor all = stack(a, stack(b, c));
  EXPECT_EQ(all.rows, 6);
  EXPECT_EQ(&all.buffer->root(), &c.buffer->root());
  EXPECT_EQ(c.offset_in_root(), all.row_range(5, 1).offset_in_root());
  EXPECT_THROW(stack(c, a), std::logic_error);
}

TEST(Tensor, TooManyElementsAreRefusedByName) {
  EXPECT_THAT([] { make_tensor("huge", DType::bf16, 1 << 16, 1 << 15); }, Refuses("huge", "2^31"));
}

}  // namespace
}  // namespace rondo::test
