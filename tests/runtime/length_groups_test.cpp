#include "runtime/length_groups.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "kernels/random.hpp"

namespace rondo {
namespace {

using ::testing::ElementsAre;

TEST(LengthGroups, OneLongRowPadsNoOthersUnlessTheyAreFew) {
  std::vector<Index> lengths(101, 10);
  lengths[0] = 1000;
  EXPECT_THAT(length_groups(lengths, 1000), ElementsAre(1, 100));
  EXPECT_THAT(length_groups(lengths, 100'000), ElementsAre(101));
  EXPECT_THAT(length_groups({}, 0), ElementsAre());
}

TEST(LengthGroups, AreFewCoverEveryRowAndWasteLittle) {
  for (int seed = 0; seed < 50; ++seed) {
    const Random random(seed);
    std::vector<Index> lengths(1 + 100 * seed);
    for (std::size_t i = 0; i < lengths.size(); ++i)
      lengths[i] = 1 + random.below(2 * i, 2 << random.below(2 * i + 1, 12));
    std::ranges::sort(lengths, std::greater{});
    const std::vector<std::size_t> sizes = length_groups(lengths, 0);
    std::size_t first = 0, padded = 0;
    for (const std::size_t size : sizes) {
      padded += size * lengths.at(first);
      first += size;
    }
    EXPECT_EQ(first, lengths.size());
    EXPECT_LE(sizes.size(), 16);
    EXPECT_LE(padded, 2 * std::reduce(lengths.begin(), lengths.end()));
  }
}

}  // namespace
}  // namespace rondo
