#include "runtime/likelihood.hpp"
#include "tools/options.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

class Score final : public Command {
 public:
  explicit Score(CLI::App& parent)
      : Command(parent, "score", "Give the log-likelihood of each line's continuation after its context",
                "rondo score runs/first questions.jsonl --json") {
    takes_model();
    option("FILE", file_, "FILE.jsonl", "a context and a continuation on each line, as text or lists of ids", true);
    takes_settings({"batch", "seq_len"});
    takes_device();
    takes_launch();
  }

  int run() override {
    const SavedModel saved(model, layers(), say);
    const std::vector<Example> examples = read_examples(file_, saved);
    Table table{">>>>", {{"log-likelihood", "greedy", "tokens", "truncated"}}};
    for (const Likelihood& l : score_examples(saved, examples, device(), launch())) {
      if (json)
        print_json({{"log_likelihood", l.log_likelihood},
                    {"greedy", l.greedy},
                    {"tokens", l.tokens},
                    {"truncated", l.truncated}});
      table.rows.push_back(
          {cell(l.log_likelihood, 4), l.greedy ? "yes" : "no", cell(l.tokens), l.truncated ? "yes" : "no"});
    }
    if (!json) print_table(table);
    return 0;
  }

 private:
  std::string file_;
};

}  // namespace

std::unique_ptr<Command> make_score(CLI::App& parent) { return std::make_unique<Score>(parent); }

}  // namespace rondo::cli
