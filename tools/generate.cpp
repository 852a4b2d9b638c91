#include <fmt/core.h>

#include <numeric>

#include "runtime/generation.hpp"
#include "tools/options.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

/// A prompt per line that is not empty.
std::vector<std::string> read_prompts(const std::string& file) {
  const MappedFile mapped(file);
  std::string_view text = mapped.text();
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    throw std::invalid_argument(file + " is UTF-16; save it as UTF-8");
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::vector<std::string> prompts;
  while (!text.empty() && prompts.size() <= GenerateRequest::kMostPrompts) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    if (end > 0) prompts.emplace_back(text.substr(0, std::min<std::size_t>(end, GenerateRequest::kMostBytes)));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  if (prompts.empty()) throw std::invalid_argument(file + " has no prompt");
  return prompts;
}

class Generate final : public Command {
 public:
  explicit Generate(CLI::App& parent)
      : Command(parent, "generate", "Sample text after a prompt, or after each of a file of them",
                "rondo generate runs/first --prompt 'It was' --length 300 --temperature 0.8") {
    option("MODEL", model_, "PATH", "a checkpoint, or a run folder for its latest", true);
    option("--prompt", prompt_, "TEXT", "the bytes to go on from");
    option("--prompts", prompts_, "FILE", "a prompt a line, all sampled together");
    option("--length", length_, "N", "bytes to sample; 256 by default");
    option("--depth", depth_, "T", "the deepest trained by default");
    option("--temperature", temperature_, "T", "1 by default; 0 takes the likeliest byte");
    option("--top-k", top_k_, "K", "sample among the K likeliest bytes");
    option("--top-p", top_p_, "P", "sample among the fewest likeliest bytes that reach this probability");
    takes_exit();
    takes_settings({"seed"});
    takes_device();
    takes_launch();
  }

  int run() override {
    if (prompt_.empty() == prompts_.empty()) throw std::invalid_argument("give either --prompt or --prompts");
    GenerateRequest request{.model = model_,
                            .layers = layers(),
                            .prompts = prompts_.empty() ? std::vector{prompt_} : read_prompts(prompts_),
                            .length = static_cast<int>(length_.value_or(256)),
                            .depth = depth_,
                            .exit = exit_policy(),
                            .device = device(),
                            .launch = launch()};
    request.sampling = {static_cast<float>(temperature_.value_or(1)),
                        static_cast<int>(top_k_.value_or(ops::Sample::kBytes)), static_cast<float>(top_p_.value_or(1)),
                        static_cast<std::uint64_t>(make_settings(request.layers).seed)};
    const bool streams = !json && prompts_.empty();
    const Generation result = generate(request, say, [&](std::size_t /*row*/, char byte) {
      if (streams) print_raw({&byte, 1});
    });
    for (std::size_t i = 0; i < result.texts.size() && !streams; ++i) {
      if (json) {
        print_raw(fmt::format(R"({{"prompt":{},"text":{},"mean_depth":{}}})"
                              "\n",
                              json_string(request.prompts[i]), json_string(result.texts[i]), result.mean_depths[i]));
      } else {
        print_raw(fmt::format("{}{}{}\n", i > 0 ? "\n" : "", request.prompts[i], result.texts[i]));
      }
    }
    const auto rows = static_cast<double>(result.texts.size());
    say(fmt::format("{} x {} bytes at mean depth {:.2f}; {:.0f} bytes/s, prompts included", rows, request.length,
                    std::reduce(result.mean_depths.begin(), result.mean_depths.end()) / rows,
                    rows * static_cast<double>(result.positions) / result.seconds));
    return 0;
  }

 private:
  std::string model_, prompt_, prompts_;
  std::optional<Index> length_, depth_, top_k_;
  std::optional<double> temperature_, top_p_;
};

}  // namespace

std::unique_ptr<Command> make_generate(CLI::App& parent) { return std::make_unique<Generate>(parent); }

}  // namespace rondo::cli
