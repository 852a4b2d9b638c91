// Corpora as users have them: in folders, compressed, as JSON Lines, and very large.
#include "runtime/corpus.hpp"
#include "tests/tools/cli.hpp"

namespace rondo::test {
namespace {

class Input : public Cli {
 protected:
  Input() { setenv("RONDO_CACHE", (scratch / "cache").c_str(), 1); }
  ~Input() override { unsetenv("RONDO_CACHE"); }

  [[nodiscard]] std::string content(const std::string& path, const char* field = "") const {
    const Corpus corpus(std::array{scratch / path}, make_settings({Json{{"text_field", field}}}));
    return corpus.text(0, corpus.size());
  }

  [[nodiscard]] auto reading(const std::string& path, const char* field = "") const {
    return [=, this] { return content(path, field); };
  }
};

TEST_F(Input, AFolderIsItsFilesInAStableOrder) {
  ASSERT_EQ(shell("mkdir -p d/b d/.git d/none; cd d; printf 4 >c; printf 3 | gzip >b/x.gz; printf 2 >a; printf 1 >Z; "
                  "printf no >.git/HEAD; printf no >.DS_Store; touch empty; ln -s .. b/up")
                .status,
            0);
  EXPECT_EQ(content("d"), "1234");
  EXPECT_THAT(reading("d/none"), Refuses("none", "no file"));
}

TEST_F(Input, AFolderIsNotTakenForARunByItsFileNames) {
  ASSERT_EQ(shell("mkdir -p d/a d/b d/c; cd d; printf 1 >a/experiment.json; printf 2 >b/config.toml; "
                  "printf 3 >b/metrics.jsonl; touch c/metrics.jsonl; printf 4 >c/text")
                .status,
            0);
  EXPECT_EQ(content("d"), "1234");
}

TEST_F(Input, MoreFilesThanCanBeMappedAreOneCorpus) {
  std::filesystem::create_directory(scratch / "d");
  std::string all;
  for (int i = 0; i < 100'000; ++i) {
    const std::string name = fmt::format("d/{:06}", i);
    all += fmt::format("{},", i % 10);
    i < 10 ? void(scratch.write(name, all.substr(all.size() - 2)))
           : std::filesystem::create_hard_link(scratch / fmt::format("d/{:06}", i % 10), scratch / name);
  }
  EXPECT_TRUE(content("d") == all);
}

TEST_F(Input, CompressedFilesAreUnpackedOnceWhateverTheirNames) {
  const std::string text = sample_text(2'500'000);
  scratch.write("big", text);
  for (const std::string tool : {"gzip", "xz", "zstd"}) {
    ASSERT_EQ(shell(fmt::format("rm -rf cache; {0} -1 <big >a.txt; (head -c 999 big | {0}; tail -c +1000 big | {0} -1) "
                                ">two; gzip -1 <a.txt >twice",
                                tool))
                  .status,
              0);
    for (const char* name : {"a.txt", "two", "twice"}) EXPECT_TRUE(content(name) == text) << tool << " " << name;
    const std::string cached = shell("ls -liR --full-time cache").out;
    EXPECT_TRUE(content("a.txt") == text);
    EXPECT_EQ(shell("ls -liR --full-time cache").out, cached);

    std::string packed = read_file(scratch / "a.txt");
    scratch.write("a.txt", packed.substr(0, packed.size() - 3));
    EXPECT_THAT(reading("a.txt"), Refuses("a.txt", "damaged " + tool));
    packed[packed.size() / 2] ^= 4;
    scratch.write("a.txt", packed);
    EXPECT_THAT(reading("a.txt"), Refuses("damaged " + tool));
  }
  shell("tar czf t.tgz text; gzip </dev/null >nothing.gz; printf 'PAR1\\x15..PAR1' >t.parquet");
  EXPECT_THAT(reading("t.tgz"), Refuses("t.tgz", "tar -xf"));
  EXPECT_THAT(reading("nothing.gz"), Refuses("nothing.gz is empty"));
  EXPECT_THAT(reading("t.parquet"), Refuses("tools/prepare.py"));
}

TEST_F(Input, JsonLinesGiveTheirTextHoweverTheyWereSaved) {
  scratch.write("clean", "{\"text\": \"a\\nb\", \"n\": 1}\n{\"text\": \"\\u00e9\"}\n");
  scratch.write("edited", "\xEF\xBB\xBF{\"text\": \"a\\nb\"}\r\n\r\n {\"text\": \"\xC3\xA9\"}");
  scratch.write("lacking", "{\"text\": \"a\"}\n{\"body\": \"b\"}\n");
  shell("zstd -q clean; gzip lacking");
  for (const char* name : {"clean", "edited", "clean.zst"}) EXPECT_EQ(content(name, "text"), "a\nb\n\xC3\xA9\n");
  EXPECT_THAT(reading("lacking.gz", "text"), Refuses("lacking.gz, line 2", "\"text\""));
  EXPECT_THAT(reading("text", "text"), Refuses("line 1", "JSON"));
  const Ran ran = shell(
      "for i in $(seq 9); do cat clean; done >many; rondo train --config tiny.toml --steps 1 --data many --text-field "
      "text --out run");
  EXPECT_THAT(ran.err, HasSubstr("data: 63 bytes"));
}

TEST_F(Input, ACorpusPastFourGibIsReadToItsEnd) {
  const Ran ran = shell(
      "truncate -s 200G huge; printf end >>huge; rondo train --config tiny.toml --steps 20 --data huge --out run");
  EXPECT_EQ(ran.status, 0) << ran.err;
  const Corpus corpus(std::array{scratch / "huge"}, Settings());
  EXPECT_EQ(corpus.text(Index{200} << 30, 9), "end");
}

}  // namespace
}  // namespace rondo::test
