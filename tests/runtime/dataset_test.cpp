#include "runtime/dataset.hpp"

#include <numeric>

#include "tests/support/support.hpp"

namespace rondo::test {
namespace {

using namespace std::string_literals;

std::string text_of(const Corpus& corpus) {
  std::vector<int> ids(corpus.size());
  corpus.read(0, ids);
  return {ids.begin(), ids.end()};
}

Corpus zeros(Index bytes) { return Corpus(std::vector<std::byte>(bytes)); }

TEST(Corpus, IsItsFilesByteForByte) {
  const Scratch scratch;
  const std::string first = "\xEF\xBB\xBFone\r\n", second = "\0\xFF\xFE two"s;
  const Corpus corpus(std::array{scratch.write("a", first), scratch.write("b", second)}, Settings());
  EXPECT_EQ(text_of(corpus), first + second);
  std::array<int, 3> end{};
  corpus.read(corpus.size() - 1, end);
  EXPECT_THAT(end, ElementsAre('o', -1, -1));
  EXPECT_EQ(corpus.digest(), Corpus(std::array{scratch.write("whole", first + second)}, Settings()).digest());
  EXPECT_NE(corpus.digest(), Corpus(std::array{scratch.write("swapped", second + first)}, Settings()).digest());
}

TEST(Corpus, RefusesWhatIsNotPlainData) {
  const Scratch scratch;
  const auto opening = [](const std::string& file) { return [=] { Corpus(std::array{file}, Settings()); }; };
  EXPECT_THAT(opening(scratch / "absent"), Refuses("absent", "No such file"));
  EXPECT_THAT(opening(scratch.write("blank", "")), Refuses("blank is empty"));
  EXPECT_THAT(opening(scratch.write("c.txt", "BZh91AY&SY....")), Refuses("bzip2"));
  EXPECT_NO_THROW(opening(scratch.write("d.gz", "BZh is how this text begins"))());
}

TEST(Corpus, NamesTheFileAndOffsetOfAWrongId) {
  const Scratch scratch;
  const auto opening = [&](const std::string& content, const char* format = "auto") {
    return [&, content, format] {
      Corpus(std::array{scratch.write("ids.bin", content)},
             make_settings({Json{{"token_format", format}, {"vocab", 300}}}));
    };
  };
  EXPECT_NO_THROW(opening(shard<int>(std::array{1, 299}))());
  EXPECT_THAT(opening(shard<std::uint16_t>(std::array{1, 2, 300})),
              Refuses("ids.bin", "id 300", "offset 1028", "token 2"));
  EXPECT_THAT(opening(shard<int>(std::array{1, -1}).substr(1024), "int32"), Refuses("id -1", "offset 4"));
  EXPECT_THAT(opening(shard<int>(std::array{1, 2}).substr(0, 1030)), Refuses("damaged", "1032"));
  EXPECT_THAT(opening("abc", "uint16"), Refuses("3 bytes", "uint16"));
  EXPECT_THAT(
      [&] {
        Corpus(std::array{scratch.write("a", "text"), scratch.write("b", shard<int>(std::array{1}))}, Settings());
      },
      Refuses("bytes", "tokens"));
}

TEST(Dataset, HoldsOutSpreadBlocksThatTrainingNeverSees) {
  const Scratch scratch;
  for (const std::size_t size : {81'919, 81'920, 500'001}) {
    std::string text(size, ' ');
    for (std::size_t i = 0; i < size; ++i) text[i] = static_cast<char>('a' + Random(size).below(i, 26));
    const Dataset dataset = open_dataset(make_settings({Json{{"data", scratch.write("text", text)}}}));
    const std::string held_out = text_of(dataset.held_out);
    ASSERT_EQ(held_out.size(), size / 20 / 4096 * 4096);
    for (std::size_t block = 0; block < held_out.size() / 4096; ++block) {
      const std::size_t at = text.find(held_out.substr(block * 4096, 4096));
      EXPECT_EQ((at + block * 4096) * (held_out.size() / 4096) / size, block);
      text.erase(at, 4096);
    }
    EXPECT_EQ(text_of(dataset.training), text);
  }
}

TEST(RowOrder, VisitsEveryRowOnceAnEpochInANewOrder) {
  for (const Index rows : {1, 2, 3, 64, 65, 1000, 4097}) {
    const RowOrder order(zeros(rows * 7 + 1 + rows % 7), make_settings({Json{{"seq_len", 7}, {"seed", rows}}}));
    ASSERT_EQ(order.rows_per_epoch(), rows);
    std::vector<Index> all(rows), first, second;
    std::iota(all.begin(), all.end(), 0);
    for (const Index i : all) {
      first.push_back(order.row_at(i));
      second.push_back(order.row_at(rows + i));
    }
    EXPECT_TRUE(rows < 64 || (first != second && first != all));
    std::ranges::sort(first);
    std::ranges::sort(second);
    EXPECT_TRUE(first == all && second == all);
  }
}

TEST(RowOrder, NeedsOneWholeRow) {
  const Settings settings = make_settings({Json{{"seq_len", 16}}});
  EXPECT_THAT([&] { RowOrder(zeros(16), settings); }, Refuses("shorter than one row", "16 bytes", "17"));
  EXPECT_EQ(RowOrder(zeros(17), settings).rows_per_epoch(), 1);
}

}  // namespace
}  // namespace rondo::test
