// The layers that models are written in. Each appends its forward ops to a Pass, and knows its own backward ones.
// Activations have a row per token.
#pragma once

#include "graphs/models/pass.hpp"
#include "kernels/kda/kda.hpp"
#include "kernels/readout_norm/readout_norm.hpp"

namespace rondo::layers {

/// Optional arguments of a layer that ends in a product.
struct Output {
  Tensor residual;  ///< added to the result; must be a Normed::stream
  Tensor into;      ///< where the result goes, instead of a new tensor
};

Tensor embed(Pass& pass, const Tensor& tokens, const Parameter& table);

struct Normed {
  Tensor stream;  ///< x + shift
  Tensor normalized;
};

Normed rms_norm(Pass& pass, const std::string& name, const Tensor& x, const Parameter& gain,
                const Parameter* shift = nullptr);

Tensor linear(Pass& pass, const std::string& name, const Tensor& x, const Parameter& weight, const Output& output = {});

/// weight_out * SwiGLU(weight_in * x)
Tensor feed_forward(Pass& pass, const Tensor& x, const Parameter& weight_in, const Parameter& weight_out,
                    const Output& output = {});

struct KdaParameters {
  const Parameter &conv, &decay_bias, &norm;
};

void kda(Pass& pass, const HeadShape& shape, const ops::KdaInputs& in, const KdaParameters& parameters,
         const Tensor& out);

struct AttentionParameters {
  const Parameter &q_norm, &k_norm;
};

void attention(Pass& pass, const HeadShape& shape, const Tensor& qkv, const AttentionParameters& parameters,
               const Tensor& out);

Tensor readout_norm(Pass& pass, const Tensor& outputs, ops::Readouts readouts, const Parameter& gain);

/// Returns the nats of each readout (down) and token (across). A training pass descends their sum, each readout's
/// times its entry in `weights`, and the logits do not survive it unless `keep_logits`.
Tensor cross_entropy(Pass& pass, const Tensor& logits, const Tensor& targets, const std::vector<float>& weights,
                     bool keep_logits = false);

}  // namespace rondo::layers
