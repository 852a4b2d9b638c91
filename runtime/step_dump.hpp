// One optimizer step laid open, to be checked against another implementation.
#pragma once

#include "runtime/corpus.hpp"
#include "runtime/run_folder.hpp"

namespace rondo {

struct StepDump {
  struct Values {
    std::vector<int> shape;
    std::vector<float> values;
  };

  Settings settings;
  Backend backend = Backend::cpu;
  std::vector<int> tokens;
  std::map<std::string, Values> tensors;  ///< logits, loss, weights.*, grads.* and updated.*

  void write(const std::filesystem::path& file) const;
};

/// The first step of `start` on `corpus`, at its deepest depth and the peak rate.
StepDump dump_step(const Start& start, const Corpus& corpus, const Device& device, Launch launch = Launch::graph);

}  // namespace rondo
