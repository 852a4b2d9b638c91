// The rules of sampling, for both backends.
#pragma once

#include "kernels/decode/decode.hpp"
#include "kernels/random.hpp"

namespace rondo::ops {

/// A token with a value. Of two, the greater value comes first, and then the lower id.
struct Ranked {
  float value;
  int id;

  [[nodiscard]] RONDO_HOST_DEVICE bool before(const Ranked& other) const {
    return value > other.value || (value == other.value && id < other.id);
  }
};

/// Where a token stands among those in order of likelihood.
struct Standing {
  int rank;
  float odds_before, all_odds;
};

/// The token whose logit plus Gumbel noise is greatest is a draw from them all. If top-k or top-p rules it out, they
/// rule out all less likely ones too, and the draw is repeated among the rest: a few times, however many there are.
///
/// `reduce(term, join)` joins `term(id)` over all choices.
template <class Reduce>
RONDO_HOST_DEVICE int draw(const Sampling& s, const float* logits, int row, int position, Reduce reduce) {
  const Random random = Random(s.seed).split(row).split(position);
  const auto likelihood = [&](int id) { return Ranked{logits[id], id}; };
  const auto first = [](const Ranked& a, const Ranked& b) { return b.before(a) ? b : a; };
  const bool restricted = s.temperature > 0 && (s.top_k < s.choices || s.top_p < 1);
  const float top = restricted ? reduce(likelihood, first).value : 0;
  for (Ranked ruled_out{-INFINITY, s.choices};;) {
    const auto perturbed = [&](int id) {
      const float noise = -logf(-logf((static_cast<float>(random.bits(id) >> 41) + 0.5F) * 0x1p-23F));
      return Ranked{likelihood(id).before(ruled_out) ? logits[id] + s.temperature * noise : -INFINITY, id};
    };
    const Ranked drawn = likelihood(reduce(perturbed, first).id);
    if (!restricted || !drawn.before(ruled_out)) return drawn.id;  // only logits that are not finite leave nothing
    const Standing standing = reduce(
        [&](int id) {
          const float odds = expf((logits[id] - top) / s.temperature);
          return likelihood(id).before(drawn) ? Standing{1, odds, odds} : Standing{0, 0, odds};
        },
        [](const Standing& a, const Standing& b) {
          return Standing{a.rank + b.rank, a.odds_before + b.odds_before, a.all_odds + b.all_odds};
        });
    if (standing.rank == 0 ||
        (standing.rank < s.top_k && (s.top_p >= 1 || standing.odds_before < s.top_p * standing.all_odds)))
      return drawn.id;
    ruled_out = drawn;
  }
}

}  // namespace rondo::ops
