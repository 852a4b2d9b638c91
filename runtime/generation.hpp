// Samples bytes or token ids after prompts. They never leave the device to be fed back, so the host only reads along.
#pragma once

#include "runtime/evaluation.hpp"

namespace rondo {

struct GenerateRequest {
  static constexpr int kMostBytes = 1 << 17;  ///< of a prompt and what follows it
  static constexpr int kMostPrompts = 1024;

  std::filesystem::path model;
  Layers layers;
  std::vector<std::string> prompts;  ///< for a model of tokens: ids, with commas or spaces between them
  int length = 0;
  std::optional<int> depth;        ///< the deepest trained by default
  std::optional<ExitPolicy> exit;  ///< with a threshold
  ops::Sampling sampling;          ///< prompt i draws from stream i of its seed
  Device device;
  Launch launch = Launch::graph;
};

struct Generation {
  Unit unit;
  std::vector<std::vector<int>> prompts, ids;
  std::vector<std::string> texts;   ///< the bytes, or each id after a space
  std::vector<double> mean_depths;  ///< of the positions that predicted them
  double seconds = 0;               ///< on the device, from the first position on, prompts included
  Index positions = 0;              ///< that each row went through in that time
};

/// Hears a prompt's index and the next piece of its text.
using Emit = std::function<void(std::size_t, std::string_view)>;

Generation generate(const GenerateRequest& request, const Notify& notify, const Emit& emit = {});

}  // namespace rondo
