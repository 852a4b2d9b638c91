// Whether depth pays, judged on two windows.
#pragma once

#include "runtime/scoring.hpp"

namespace rondo {

/// In bits per byte: a difference that is no larger than this says nothing.
inline double noise_of(const Estimate& difference) { return std::max(2 * difference.error, 0.002); }

/// "pays", "overthinks", "flat" or "inconclusive".
const char* verdict_on(const Estimate& gain, const Estimate& confirmation);

/// Adds a `verdict` to each depth of `summary`, which is of `first`, and `verdict`, `ship_depth` and `advice` to it.
void add_verdicts(Json& summary, const Window& first, const Window& second);

/// The same keys with no verdicts, and `why` as the advice.
void withhold_verdicts(Json& summary, const std::string& why);

}  // namespace rondo
