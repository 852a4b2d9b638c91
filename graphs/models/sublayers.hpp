// A norm together with the layer after it. Seen as one, they have shortcuts: for the few rows of decoding they share a
// kernel, and at the start of a model they need only a row for each token id.
#pragma once

#include "graphs/models/layers.hpp"
#include "graphs/models/moe_layers.hpp"

namespace rondo::layers {

/// The residual stream, as `normed_linear` takes it.
struct Stream {
  Stream(Tensor by_token) : rows(std::move(by_token)) {}  // NOLINT(google-explicit-constructor)
  /// The embedded tokens. Where that trains faster, it stays the embedding's own rows.
  Stream(Pass& pass, const Tensor& ids, const Parameter& table);

  /// With a row per token, and no gradient.
  [[nodiscard]] Tensor expanded(Pass& pass) const;

  Tensor rows;
  Tensor tokens, one_hot;  ///< if `rows` has one per id: those of the tokens, and the same as a row of zeros and a one
};

struct Norm {
  const char* name;
  const Parameter& gain;
  const Parameter* shift = nullptr;
};

/// Both have a row per token.
struct Projected {
  Tensor stream;  ///< with the shift; must become an Output::residual if `x` was by id
  Tensor y;
};

Projected normed_linear(Pass& pass, const std::string& name, const Stream& x, const Norm& norm,
                        const Parameter& weight);

/// into = x + feed_forward(rms_norm(x))
void add_feed_forward(Pass& pass, const Tensor& x, const Norm& norm, const Parameter& weight_in,
                      const Parameter& weight_out, const Tensor& into);

/// experts(rms_norm(x)), plus the optional `residual`, which is x.
Tensor normed_experts(Pass& pass, const Tensor& x, const Norm& norm, const ExpertParameters& parameters, int active,
                      RouterLoads& loads, const Tensor& residual);

}  // namespace rondo::layers
