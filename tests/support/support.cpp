#include "tests/support/support.hpp"

#include <bit>
#include <cstdlib>
#include <fstream>

namespace rondo::test {
namespace {

constexpr float kAllOnes = 0xFF;  // a NaN in every float type

/// `bytes` of a plan's device memory from `offset` on.
Tensor raw(const MemoryPlan& plan, Index offset, Index bytes) {
  Tensor tensor = make_tensor("raw", DType::byte, 1, static_cast<int>(bytes));
  const Buffer& known = **std::ranges::min_element(plan.buffers, {}, &Buffer::offset);
  tensor.buffer->address = known.address - known.offset + offset;
  return tensor;
}

/// Calls `visit` with the memory after each device buffer, up to the next.
template <class Visit>
void for_each_gap(const MemoryPlan& plan, Visit visit) {
  auto buffers = plan.buffers;
  std::ranges::sort(buffers, {}, &Buffer::offset);
  Index end = 0;
  std::string before = "the start";
  for (const auto& buffer : buffers) {
    if (buffer->residence == Residence::host) break;
    if (buffer->offset > end) visit(raw(plan, end, buffer->offset - end), before + " and " + buffer->name);
    end = std::max(end, buffer->offset + buffer->bytes);
    before = buffer->name;
  }
  if (plan.device_bytes() > end) visit(raw(plan, end, plan.device_bytes() - end), before + " and the end");
}

}  // namespace

Scratch::Scratch() {
  std::string pattern = std::filesystem::temp_directory_path() / "rondo-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make a scratch folder");
  path_ = pattern;
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string Scratch::write(const std::string& name, std::string_view content) const {
  std::ofstream(path_ / name, std::ios::binary) << content;
  return path_ / name;
}

std::string read_file(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

std::string sample_text(std::size_t bytes, std::uint64_t seed) {
  constexpr std::array kWords{"the ",    "loop ", "returns ", "to ",         "its ",
                              "theme, ", "and ",  "again.\n", "caf\xC3\xA9 "};
  const Random random(seed);
  std::string text;
  while (text.size() < bytes) text += kWords[random.below(text.size(), kWords.size())];
  return text.substr(0, bytes);
}

Json tiny_model() {
  return {{"preset", "nano"}, {"d_model", 40}, {"d_ffn", 72},     {"head_dim", 32},   {"kda_heads", 1},
          {"batch", 2},       {"seq_len", 19}, {"depths", "all"}, {"eval_bytes", 200}};
}

Json tiny_moe() {
  return {{"preset", "moe-base"}, {"layers", 4},   {"d_model", 40}, {"head_dim", 10},
          {"attn_heads", 2},      {"kv_heads", 1}, {"experts", 5},  {"active_experts", 2},
          {"d_expert", 13},       {"batch", 2},    {"seq_len", 19}, {"eval_bytes", 200}};
}

Engine::Fill random_rows(std::uint64_t seed) {
  return [random = Random(seed)](std::span<int> ids) {
    for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<int>(random.below(i, 256));
  };
}

std::vector<std::uint32_t> bits_of(std::span<const float> values) {
  std::vector<std::uint32_t> bits;
  for (const float value : values) bits.push_back(std::bit_cast<std::uint32_t>(value));
  return bits;
}

std::vector<std::uint32_t> bits_of(const Engine& engine, const std::vector<StateTensor>& state) {
  std::vector<std::uint32_t> bits;
  for (const StateTensor& s : state)
    std::ranges::copy(bits_of(engine.executor().read(s.tensor)), std::back_inserter(bits));
  return bits;
}

void poison(Executor& executor, const MemoryPlan& plan) {
  const auto fill = [&](const Tensor& memory, const std::string& /*where*/) {
    executor.write(memory, std::vector(memory.size(), kAllOnes));
  };
  constexpr Index kAtOnce = 1 << 24;
  for (Index at = plan.persistent_bytes; at < plan.device_bytes(); at += kAtOnce) {
    fill(raw(plan, at, std::min(kAtOnce, plan.device_bytes() - at)), "");
  }
  for_each_gap(plan, fill);
}

::testing::AssertionResult guards_intact(Executor& executor, const MemoryPlan& plan) {
  std::string broken;
  for_each_gap(plan, [&](const Tensor& gap, const std::string& where) {
    if (std::ranges::count(executor.read(gap), kAllOnes) != gap.size()) broken = where;
  });
  return broken.empty() ? ::testing::AssertionSuccess() : ::testing::AssertionFailure() << "a write between " << broken;
}

std::string unavailable(const Way& way) {
  const std::string why = std::string_view(way.device) == "cpu" ? "" : choose_device("auto").no_gpu;
  return why.empty() ? "" : "needs a GPU: " + why;
}

void EachWay::SetUp() {
  if (const std::string why = unavailable(GetParam()); !why.empty()) GTEST_SKIP() << why;
}

}  // namespace rondo::test
