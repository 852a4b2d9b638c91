// More layers like those of layers.hpp: a mixture of experts, and the way between tokens and groups of them.
#pragma once

#include <optional>

#include "graphs/models/pass.hpp"
#include "kernels/groups/groups.hpp"
#include "kernels/routing/routing.hpp"

namespace rondo::layers {

/// The routers of one training pass, which share one balance loss.
class RouterLoads {
 public:
  /// Returns the pressure that `balance` will write.
  Tensor add(Pass& pass, const ops::Route& route);
  /// After the last router: appends `op` on their loads.
  void balance(Pass& pass, ops::Balance op) const;

 private:
  Tensor loads_, pressure_;
};

struct ExpertParameters {
  const Parameter &router, &weight_in, &weight_out;
};

/// The weighted sum of each token's `active` SwiGLU experts, plus the optional `residual` (see Output).
Tensor experts(Pass& pass, const Tensor& x, const ExpertParameters& parameters, int active, RouterLoads& loads,
               const Tensor& residual);

/// See ops::Gains.
struct Gains {
  float offset = 0;
  std::optional<Parameter> learned;

  // NOLINTNEXTLINE(google-explicit-constructor)
  operator ops::Gains() const { return {offset, learned ? learned->value : Tensor{}}; }
};

Tensor pool(Pass& pass, const std::string& name, const Tensor& x, const ops::Grouping& grouping, const Gains& gains);

Tensor spread(Pass& pass, const std::string& name, const Tensor& base, const Tensor& coarse,
              const ops::Grouping& grouping, const Gains& gains);

}  // namespace rondo::layers
