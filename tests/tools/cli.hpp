// The program itself, as a shell runs it.
#pragma once

#include <fmt/core.h>
#include <sys/wait.h>

#include <cstdlib>

#include "tests/support/support.hpp"

namespace rondo::test {

class Cli : public ::testing::Test {
 protected:
  struct Ran {
    int status;
    std::string out, err;

    [[nodiscard]] std::vector<Json> records() const {
      std::vector<Json> all;
      std::istringstream lines(out);
      for (std::string line; std::getline(lines, line);) all.push_back(Json::parse(line));
      return all;
    }
  };

  Cli() {
    scratch.write("text", sample_text(90'000));
    scratch.write(
        "tiny.toml",
        "preset = 'nano'\nd_model = 32\nd_ffn = 32\nhead_dim = 32\nbatch = 2\nseq_len = 16\neval_bytes = 99\n");
    scratch.write("moe.toml",
                  "preset = 'moe-base'\nlayers = 4\nd_model = 48\nhead_dim = 12\nattn_heads = 2\nexperts = 4\n"
                  "active_experts = 2\nd_expert = 12\nbatch = 2\nseq_len = 16\neval_bytes = 200\n");
  }

  /// Runs `script` in the scratch folder, with rondo on the path.
  Ran shell(const std::string& script) const {  // NOLINT(modernize-use-nodiscard)
    const std::string bin = std::filesystem::canonical("/proc/self/exe").parent_path();
    scratch.write("script", script);
    const std::string command = fmt::format("cd '{}' && PATH='{}':\"$PATH\" bash script >out 2>err", scratch / "", bin);
    const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor): a shell is the point
    return {WEXITSTATUS(status), read_file(scratch / "out"), read_file(scratch / "err")};
  }

  Scratch scratch;
};

}  // namespace rondo::test
