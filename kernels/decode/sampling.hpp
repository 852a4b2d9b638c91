// The rules of sampling, for both backends.
#pragma once

#include "kernels/decode/decode.hpp"
#include "kernels/random.hpp"

namespace rondo::ops {

/// Where a byte stands among those in order of likelihood.
struct Standing {
  RONDO_HOST_DEVICE Standing(const float* logits, const float* odds, int byte) {
    for (int other = 0; other < Sample::kBytes; ++other) {
      const bool before = logits[other] > logits[byte] || (logits[other] == logits[byte] && other < byte);
      rank += before ? 1 : 0;
      odds_before += before ? odds[other] : 0;
      all_odds += odds[other];
    }
  }

  [[nodiscard]] RONDO_HOST_DEVICE bool allowed(const Sampling& s) const {
    return rank == 0 || (s.temperature > 0 && rank < s.top_k && (s.top_p >= 1 || odds_before < s.top_p * all_odds));
  }

  int rank = 0;
  float odds_before = 0;
  float all_odds = 0;
};

RONDO_HOST_DEVICE inline float odds_of(float logit, float top, const Sampling& s) {
  return s.temperature > 0 ? expf((logit - top) / s.temperature) : 1;
}

/// The allowed byte with the largest of these is a draw from the allowed ones (the Gumbel trick).
RONDO_HOST_DEVICE inline float perturbed(float logit, const Sampling& s, int row, int position, int byte) {
  const std::uint64_t bits = Random(s.seed).split(row).split(position).bits(byte);
  return logit - s.temperature * logf(-logf((static_cast<float>(bits >> 41) + 0.5F) * 0x1p-23F));
}

/// Whether every byte is allowed, so that none needs a Standing.
RONDO_HOST_DEVICE inline bool unrestricted(const Sampling& s) {
  return s.temperature == 0 || (s.top_k >= Sample::kBytes && s.top_p >= 1);
}

}  // namespace rondo::ops
