// How likely a model finds continuations of contexts: what an evaluation harness asks of it.
#pragma once

#include "runtime/evaluation.hpp"

namespace rondo {

struct Example {
  std::vector<int> context, continuation;
};

struct Likelihood {
  double log_likelihood = 0;  ///< in nats
  bool greedy = true;         ///< whether each token of the continuation is the likeliest
  int tokens = 0;
  bool truncated = false;  ///< whether some token saw less than all that came before it
};

/// JSON Lines with a `context` and a `continuation`, each text or a list of ids.
std::vector<Example> read_examples(const std::filesystem::path& file, const SavedModel& model);

/// At the deepest trained depth. What does not fit `seq_len` is scored in windows that overlap by half.
std::vector<Likelihood> score_examples(const SavedModel& model, std::span<const Example> examples, const Device& device,
                                       Launch launch = Launch::graph);

}  // namespace rondo
