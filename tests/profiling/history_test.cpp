#include "profiling/history.hpp"

#include <regex>
#include <thread>

#include "tests/support/support.hpp"

namespace rondo::test {
namespace {

using profiling::HistoryRow;

HistoryRow row(const std::string& run, double warm_ms, const Json& changes = Json::object()) {
  HistoryRow made{{"date", "2027-01-0" + run}, {"run_id", run}, {"source", "bench"}, {"depth", 4},
                  {"warm_ms", warm_ms},        {"loss", 2.5}};
  made.update(changes);
  return profiling::as_stored(made);
}

class History : public ::testing::Test {
 protected:
  Scratch scratch;
  std::string file = scratch / "history.tsv";
};

TEST_F(History, ReadsTheSameHoweverAnEditorSavedIt) {
  const std::vector rows{row("1", 2.5, {{"note", "caf\xC3\xA9, \"tuned\""}}), row("2", 1.25)};
  profiling::append_history(file, rows);
  const std::string clean = read_file(file);
  const auto replaced = [&](const char* pattern, const char* with) {
    return std::regex_replace(clean, std::regex(pattern), with);
  };
  for (const std::string& saved :
       {clean, replaced("(date|run_id)", R"("$1")"), "\xEF\xBB\xBF" + clean, replaced("\n", "\r\n"),
        replaced("\n", "\n\n"), replaced("\t*\n", "\n"), clean.substr(0, clean.size() - 1),
        replaced("(caf.*)\"tuned\"", R"("$1""tuned""")")}) {
    scratch.write("history.tsv", saved);
    EXPECT_EQ(profiling::read_history(file), rows) << saved;
    profiling::append_history(file, std::array{row("3", 1)});
    EXPECT_EQ(profiling::read_history(file).size(), 3);
  }
}

TEST_F(History, ANoteStaysOneInertCell) {
  for (const auto& [note, stored] :
       {std::pair{"a\tb\nc\r\x1B[0m", "a b c  [0m"}, {"=1+1", "'=1+1"}, {"\"open", "'\"open"}}) {
    profiling::append_history(file, std::array{row("1", 1, {{"note", note}})});
    EXPECT_EQ(profiling::read_history(file).back()["note"], stored);
  }
  profiling::append_history(file, std::array{row("1", 1, {{"note", std::string(profiling::kLongestNote, '=')}})});
  EXPECT_THAT([] { row("1", 1, {{"note", std::string(100'000, 'x')}}); }, Refuses("bytes long"));
  EXPECT_EQ(profiling::read_history(file).size(), 4);
}

TEST_F(History, AnotherFileIsNeverAppendedTo) {
  scratch.write("history.tsv", "name\tvalue\n");
  EXPECT_THAT([&] { profiling::append_history(file, std::array{row("1", 1)}); }, Refuses("not a history file"));
  EXPECT_EQ(read_file(file), "name\tvalue\n");
}

TEST_F(History, ADamagedRowIsNamed) {
  profiling::append_history(file, std::array{row("1", 2.5)});
  scratch.write("history.tsv", std::regex_replace(read_file(file), std::regex("2\\.5000"), "2,5000"));
  EXPECT_THAT([&] { profiling::read_history(file); }, Refuses("line 2", "warm_ms", "2,5000"));
}

TEST_F(History, WritersAtTheSameTimeLoseNothing) {
  {
    std::vector<std::jthread> writers;
    for (int i = 0; i < 8; ++i) {
      writers.emplace_back([&] {
        for (int n = 0; n < 25; ++n) profiling::append_history(file, std::array{row("1", 1), row("1", 2)});
      });
    }
  }
  EXPECT_EQ(profiling::read_history(file).size(), 400);
  EXPECT_EQ(std::ranges::count(read_file(file), '\n'), 401);
}

TEST(HistoryCheck, ComparesTheNewestRunWithTheMedianOfComparableRows) {
  const auto newest = [](double ms) {
    return profiling::compare_newest(std::vector{row("1", 1), row("5", ms), row("5", 9, {{"depth", 1}}), row("2", 2),
                                                 row("3", 30), row("4", 0.1, {{"launch", "stream"}})});
  };
  ASSERT_EQ(newest(2.09).size(), 2);
  EXPECT_FALSE(newest(2.09)[0].slower());
  EXPECT_TRUE(newest(2.11)[0].slower());
  EXPECT_EQ(newest(2.11)[1].earlier_rows, 0);
  EXPECT_FALSE(newest(2.11)[1].slower());
}

}  // namespace
}  // namespace rondo::test
