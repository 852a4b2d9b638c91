#include <fmt/core.h>

#include <numeric>

#include "runtime/generation.hpp"
#include "runtime/lines.hpp"
#include "tools/options.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

/// A prompt per line that is not empty.
std::vector<std::string> read_prompts(const std::string& file) {
  std::vector<std::string> prompts;
  for_each_line(file, [&](std::string_view line) {
    if (prompts.size() == GenerateRequest::kMostPrompts) refuse("at most {} prompts run together", prompts.size());
    prompts.emplace_back(line.substr(0, 8 * GenerateRequest::kMostBytes));  // enough to be refused as ids too
  });
  if (prompts.empty()) throw std::invalid_argument(file + " has no prompt");
  return prompts;
}

class Generate final : public Command {
 public:
  explicit Generate(CLI::App& parent)
      : Command(parent, "generate", "Sample text after a prompt, or after each of a file of them",
                "rondo generate runs/first --prompt 'It was' --length 300 --temperature 0.8") {
    takes_model();
    option("--prompt", prompt_, "TEXT", "the bytes to go on from; for a model of tokens, ids like 17,4,250");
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
    GenerateRequest request{.model = model,
                            .layers = layers(),
                            .prompts = prompts_.empty() ? std::vector{prompt_} : read_prompts(prompts_),
                            .length = static_cast<int>(length_.value_or(256)),
                            .depth = depth_,
                            .exit = exit_policy(),
                            .device = device(),
                            .launch = launch()};
    Settings given;  // not the model's, whose seed is that of its training
    for (const Json& layer : request.layers) given.apply({{"seed", layer.value("seed", Json(given.seed))}});
    request.sampling = {static_cast<float>(temperature_.value_or(1)),
                        static_cast<int>(top_k_.value_or(request.sampling.top_k)),
                        static_cast<float>(top_p_.value_or(1)), static_cast<std::uint64_t>(given.seed)};
    const bool streams = !json && prompts_.empty();
    const Generation result = generate(request, say, [&](std::size_t /*row*/, std::string_view piece) {
      if (streams) print_raw(piece);
    });
    for (std::size_t i = 0; i < result.texts.size() && !streams; ++i) {
      if (json && result.unit.tokens) {
        print_json({{"prompt", result.prompts[i]}, {"ids", result.ids[i]}, {"mean_depth", result.mean_depths[i]}});
      } else if (json) {
        print_raw(fmt::format(R"({{"prompt":{},"text":{},"mean_depth":{}}})"
                              "\n",
                              json_string(request.prompts[i]), json_string(result.texts[i]), result.mean_depths[i]));
      } else {
        print_raw(fmt::format("{}{}{}\n", i > 0 ? "\n" : "", request.prompts[i], result.texts[i]));
      }
    }
    const auto rows = static_cast<double>(result.texts.size());
    say(fmt::format("{0} x {1} {2}s at mean depth {3:.2f}; {4:.0f} {2}s/s, prompts included", rows, request.length,
                    result.unit.item(), std::reduce(result.mean_depths.begin(), result.mean_depths.end()) / rows,
                    rows * static_cast<double>(result.positions) / result.seconds));
    return 0;
  }

 private:
  std::string prompt_, prompts_;
  std::optional<Index> length_, depth_, top_k_;
  std::optional<double> temperature_, top_p_;
};

}  // namespace

std::unique_ptr<Command> make_generate(CLI::App& parent) { return std::make_unique<Generate>(parent); }

}  // namespace rondo::cli
