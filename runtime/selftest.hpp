// A GPU's training step against the CPU's, so that users can check a card that nobody else has run.
#pragma once

#include "runtime/step_dump.hpp"

namespace rondo {

/// |ours - reference| / max(|reference|, floor) in the L2 norm. Infinite if either holds a NaN.
double relative_error(std::span<const float> ours, std::span<const float> reference, double floor = 1e-30);

struct Agreement {
  std::string quantity;  ///< logits, loss, grads or update
  std::string worst_tensor;
  double error = 0;
  double limit = 0;

  [[nodiscard]] bool holds() const { return error <= limit; }
};

/// How far a bf16 step is from a float32 one with the same weights and tokens.
std::vector<Agreement> compare_steps(const StepDump& ours, const StepDump& reference);

struct SelftestCase {
  std::string name;
  std::vector<Agreement> agreements;
};

/// Every architecture and head width, and both optimizers, on ragged sizes, with the GPU's own kernels and the portable
/// ones.
std::vector<SelftestCase> selftest(const Device& gpu);

}  // namespace rondo
