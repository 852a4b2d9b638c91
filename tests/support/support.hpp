// What many tests need: scratch folders, a little text, small models, and each way to run a Program.
#pragma once

#include <gmock/gmock.h>

#include <filesystem>

#include "graphs/engine.hpp"
#include "runtime/settings.hpp"

namespace rondo::test {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// Matches a callable that refuses its input with a message that holds all of `words`.
template <class... Words>
auto Refuses(const Words&... words) {  // NOLINT(readability-identifier-naming): like GoogleMock's own matchers
  return ::testing::ThrowsMessage<std::invalid_argument>(AllOf(::testing::_, HasSubstr(words)...));
}

/// A new folder, removed with all in it.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] std::string operator/(const std::string& name) const { return path_ / name; }
  /// Returns its path.
  std::string write(const std::string& name, std::string_view content) const;  // NOLINT(modernize-use-nodiscard)

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::string& path);

/// Words from a small vocabulary: something that a model can learn.
std::string sample_text(std::size_t bytes, std::uint64_t seed = 0);

/// `ids` as llm.c stores them.
template <class Stored>
std::string shard(std::span<const int> ids) {
  constexpr bool kNarrow = sizeof(Stored) == 2;
  const std::array<int, 256> header{kNarrow ? 20240520 : 20240801, kNarrow ? 1 : 7, static_cast<int>(ids.size())};
  const std::vector<Stored> stored(ids.begin(), ids.end());
  return std::string(reinterpret_cast<const char*>(header.data()), sizeof(header))
      .append(reinterpret_cast<const char*>(stored.data()), ids.size() * sizeof(Stored));
}

/// Settings of a model that takes a step in milliseconds, with sizes that divide nothing.
Json tiny_model();
Json tiny_moe();

/// A fill with seeded random bytes.
Engine::Fill random_rows(std::uint64_t seed);

/// Every value of `state`, as bits, so that a NaN equals itself and 0 differs from -0.
std::vector<std::uint32_t> bits_of(const Engine& engine, const std::vector<StateTensor>& state);
std::vector<std::uint32_t> bits_of(std::span<const float> values);

/// Fills the transient memory of a plan with NaNs, and later tells whether the gaps between its buffers kept them.
void poison(Executor& executor, const MemoryPlan& plan);
::testing::AssertionResult guards_intact(Executor& executor, const MemoryPlan& plan);

struct Way {
  const char* name;
  const char* device;
  ExecutorOptions options;
};

inline constexpr Way kCpu{"cpu", "cpu"};
inline constexpr Way kGraph{"gpu_graph", "cuda"};
inline constexpr Way kStream{"gpu_stream", "cuda", {.launch = Launch::stream}};
inline constexpr Way kPortable{"gpu_portable", "cuda", {.portable = true}};

/// Why `way` cannot run here, or nothing.
std::string unavailable(const Way& way);

/// A test that runs once per Way, and is skipped for those that need a GPU where there is none.
class EachWay : public ::testing::TestWithParam<Way> {
 protected:
  void SetUp() override;
  [[nodiscard]] static Device device() { return choose_device(GetParam().device); }

 public:
  static std::string name(const ::testing::TestParamInfo<Way>& info) { return info.param.name; }
};

}  // namespace rondo::test
