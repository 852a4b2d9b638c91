// The looped byte model of docs/model.md: its parameters and its block.
#pragma once

#include "graphs/models/family.hpp"

namespace rondo {

std::vector<ParameterSpec> looped_parameters(const ModelConfig& config);

/// Forward FLOPs of one token.
struct LoopedFlops {
  LoopedFlops(const ModelConfig& config, int seq_len);

  double mixers;  ///< of an iteration, up to KDA and attention: what a token that has stopped still costs
  double iteration;
  double out_proj;
  double head;
};

/// One iteration in two halves, since a token that has stopped goes through the first only. Iterations count from 0.
class Block {
 public:
  struct Mixed {
    Tensor stream;  ///< what `finish` adds to
    Tensor mixed;
  };

  explicit Block(const ModelPass& looped) : model(looped) {}
  virtual ~Block() = default;

  Mixed mix(const layers::Stream& h, int n);
  void finish(const Mixed& mixed, const Tensor& into) const;
  /// For ops::Judge: the outputs of `states`, and their `head_products`. Not for training.
  void read_out(const Tensor& states, const Tensor& outputs, const Tensor& products) const;

  /// Leaves out the outputs and products.
  Predictions iterate(const Tensor& tokens, int depth);
  Predictions predict(const Tensor& tokens, int depth);

  ModelPass model;

 protected:
  struct MixerInputs {
    ops::KdaInputs kda;
    Tensor attention;
    Tensor mixed;  ///< a new tensor for both results
    Tensor kda_out, attention_out;
    HeadShape kda_shape, attention_shape;
  };
  /// KDA and attention.
  virtual void run_mixers(const MixerInputs& in, int n);

 private:
  /// Of the product with block.mix_in.
  [[nodiscard]] MixerInputs split(const Tensor& x) const;
};

}  // namespace rondo
