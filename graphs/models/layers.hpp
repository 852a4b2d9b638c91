// The layers that models are written in. Each appends its forward ops to a Pass, and knows its own backward ones.
// Activations have a row per token.
#pragma once

#include "graphs/models/pass.hpp"
#include "kernels/kda/kda.hpp"
#include "kernels/readout/readout.hpp"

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

/// The backward half of a linear layer, for layers that make their own product. They call `pass.use_matrix` first.
void linear_backward(Pass& pass, const std::string& name, const Tensor& x, const Parameter& weight, const Tensor& dy);

/// weight_out * SwiGLU(weight_in * x)
Tensor feed_forward(Pass& pass, const Tensor& x, const Parameter& weight_in, const Parameter& weight_out,
                    const Output& output = {});

struct KdaParameters {
  const Parameter &conv, &decay_bias, &norm;
};

void kda(Pass& pass, const HeadShape& shape, const ops::KdaInputs& in, const KdaParameters& parameters,
         const Tensor& out);

inline constexpr double kRopeBase = 10000;

/// For RoPE: row i of a sequence stands at first + i * step.
struct Positions {
  int first = 0;
  int step = 1;
};

Tensor rope_table(Pass& pass, const HeadShape& shape, Positions positions = {});

struct AttentionParameters {
  const Parameter &q_norm, &k_norm;
};

void attention(Pass& pass, const HeadShape& shape, const Tensor& qkv, const AttentionParameters& parameters,
               const Tensor& out, Positions positions = {});

/// head * diag(gain) * outputs: the logits, but for the final norm's factor. Only `readout` has a backward pass for it.
Tensor head_products(Pass& pass, const Tensor& outputs, const Parameter& gain, const Parameter& head,
                     const Tensor& into = {});

struct Scoring {
  ops::Readouts readouts;
  Tensor targets;
  std::vector<float> weights;  ///< in training: what each loss of each readout, then of each pull, counts
  Tensor logits;               ///< optional: gets those of the mean of all iterations
  std::vector<ops::Pull> pulls;
};

/// The cross-entropy of head * RMSNorm(readout), in nats, for each readout (down) and token (across) of `outputs`,
/// which has a slice per iteration. A training pass's gradients start here.
Tensor readout(Pass& pass, const Tensor& outputs, const Parameter& gain, const Parameter& head,
               const Scoring& objective);

struct DeciderParameters {
  const Parameter &w, &b;
};

/// See ops::Decider. Returns its losses, each of which counts `weight` in the objective.
Tensor decider(Pass& pass, const Tensor& states, const Tensor& nats, int seq_len, const DeciderParameters& parameters,
               float weight);

}  // namespace rondo::layers
