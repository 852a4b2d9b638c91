// moe-base, moe-loop and latent-loop of docs/latent-loop.md: their layers in order, parameters and budgets.
#pragma once

#include "graphs/models/family.hpp"

namespace rondo {

/// Layers that run one after another, at one length.
struct Stage {
  /// The prefixes of a layer's parameters. Both of its norms go with its attention.
  struct Layer {
    std::string attention, experts;
  };

  std::vector<Layer> layers;
  int visit = -1;  ///< of the core, counted from 0
  bool latent = false;
};

std::vector<Stage> stages_of(const ModelConfig& config);

std::vector<ParameterSpec> moe_parameters(const ModelConfig& config, bool muon);

/// What architectures are matched on.
struct Budget {
  Budget(const ModelConfig& config, int seq_len);

  double backbone = 0;  ///< parameters other than the embedding and the head
  double kv = 0;        ///< values in the cache per token
  double flops = 0;     ///< of the forward pass per token
};

/// The forward pass, up to the final norm.
class MoeStack {
 public:
  explicit MoeStack(const ModelPass& model_pass) : model(model_pass) {}
  virtual ~MoeStack() = default;

  Predictions predict(const Tensor& tokens);
  /// Leaves out the products.
  Predictions run(const Tensor& tokens);

  ModelPass model;
  std::shared_ptr<layers::RouterLoads> loads = std::make_shared<layers::RouterLoads>();

 protected:
  /// The rows of `qkv` are latents if `latent`.
  virtual void attend(const HeadShape& shape, const Tensor& qkv, const layers::AttentionParameters& gains, bool latent,
                      const Tensor& out);
  virtual Tensor visit_latents(const Stage& stage, const Tensor& h);

  /// What the stage adds to the latents `z`.
  Tensor increment(const Stage& stage, const Tensor& z);
  [[nodiscard]] layers::Gains encoder() const;
  [[nodiscard]] layers::Gains decoder() const;
  [[nodiscard]] int write_shift() const { return model.config.latent_group - 1 + model.config.latent_delay; }
  [[nodiscard]] layers::Positions positions(bool latent) const;

 private:
  layers::Stream run_stage(const Stage& stage, layers::Stream h);
  Tensor run_layer(const Stage& stage, const Stage::Layer& layer, const layers::Stream& x);
};

}  // namespace rondo
