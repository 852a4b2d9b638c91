#include "graphs/models/moe_layers.hpp"

#include "graphs/models/layers.hpp"
#include "kernels/experts/experts.hpp"
#include "kernels/gemm/gemm.hpp"
#include "kernels/sums/sums.hpp"

namespace rondo::layers {
namespace {

void expert_gradient(Pass& pass, const std::string& name, const Parameter& weight, ops::ExpertGradient op) {
  const auto [gradient, accumulate] = pass.contribute(weight);
  op.gradient = gradient;
  op.accumulate = accumulate;
  op.squares = pass.squares(weight, ops::ExpertGradient::partials(gradient, op.routes.experts()));
  pass.program.add(name + ".d_weight", std::move(op));
}

void gain_gradient(Pass& pass, const std::string& name, const Gains& gains, ops::GainGradient op) {
  if (!gains.learned) return;
  op.single = gains.learned->value.size() == 1;
  op.partials = pass.partials(*gains.learned, op.kParts * (op.single ? op.fine.cols / ops::SumPartials::kColumns : 1));
  pass.program.add(name + ".d_gains", std::move(op));
}

}  // namespace

Tensor RouterLoads::add(Pass& pass, const ops::Route& route) {
  if (pass.repeating()) return pressure_;
  const Tensor own = make_tensor("loads", DType::f32, 1, route.tallies.rows);
  pass.program.add("load", ops::SumRows{route.tallies, own, 1 / static_cast<float>(route.logits.rows)});
  loads_ = loads_ ? stack(loads_, own) : own;
  if (!pressure_) pressure_ = make_tensor("pressure", DType::f32, 1, route.logits.cols);
  return pressure_;
}

void RouterLoads::balance(Pass& pass, ops::Balance op) const {
  op.loads = loads_;
  op.pressure = pressure_;
  pass.program.add("balance", std::move(op));
}

Tensor experts(Pass& pass, const Tensor& x, const ExpertParameters& parameters, int active, RouterLoads& loads,
               const Tensor& residual) {
  Program& program = pass.program;
  const Parameter &router = parameters.router, &weight_in = parameters.weight_in, &weight_out = parameters.weight_out;
  // In bf16, logits would often tie.
  const ops::Route route(make_padded("router", DType::f32, x.rows, router.value.rows), active);
  const ops::Routes& routes = route.routes;
  const int width = weight_out.value.cols;
  const ops::Experts forward{routes,
                             x,
                             weight_in.factor(),
                             weight_out.factor(),
                             program.activation("experts.hidden", routes.slots(), 2 * width),
                             program.activation("experts.gated", routes.slots(), width),
                             program.activation("experts.parts", routes.slots(), x.cols)};
  Tensor y = program.activation("combine", x.rows, x.cols);
  program.add("router", ops::Gemm{x, ops::transpose(router.factor()), route.logits});
  pass.use_matrix(router);
  program.add("route", route);
  program.add("experts", forward);
  program.add("combine", ops::Combine{{routes.slot_of, forward.parts}, residual, y});
  if (!pass.training()) return y;

  const Tensor pressure = loads.add(pass, route);
  pass.on_backward([=, &pass, &program] {
    const Tensor dy = pass.gradient(y);
    if (residual) pass.skip(residual, dy);
    const ops::ExpertsBackward backward{
        forward, dy, make_tensor("d_log_weights", DType::f32, ops::ExpertsBackward::partials(width), routes.slots()),
        program.activation("experts.d_parts", routes.slots(), x.cols)};
    const Tensor d_logits = program.activation("d_router", x.rows, routes.experts());
    program.add("experts.backward", backward);
    program.add("route.backward", ops::RouteBackward{route.logits, routes, backward.d_log_weights, pressure, d_logits});
    linear_backward(pass, "router", x, router, d_logits);
    pass.contribute(x, {routes.slot_of, backward.d_parts});
    // Uneven experts leave these a long tail, which smaller kernels can fill, and the persistent ones above could not.
    expert_gradient(pass, "experts_in", weight_in,
                    {.routes = routes, .by_token = x, .by_slot = forward.hidden, .transposed = true});
    expert_gradient(pass, "experts_out", weight_out,
                    {.routes = routes, .by_token = dy, .by_slot = forward.gated, .after = backward.d_parts});
  });
  return y;
}

Tensor pool(Pass& pass, const std::string& name, const Tensor& x, const ops::Grouping& grouping, const Gains& gains) {
  Tensor y = pass.program.activation(name, grouping.groups(), x.cols);
  pass.program.add(name, ops::Pool{grouping, gains, x, y});
  pass.on_backward([=, &pass] {
    const auto [dx, accumulate] = pass.contribute(x);
    pass.program.add(name + ".backward",
                     ops::Spread{grouping, gains, pass.gradient(y), accumulate ? dx : Tensor{}, dx});
    gain_gradient(pass, name, gains, {grouping, x, pass.gradient(y)});
  });
  return y;
}

Tensor spread(Pass& pass, const std::string& name, const Tensor& base, const Tensor& coarse,
              const ops::Grouping& grouping, const Gains& gains) {
  Tensor y = pass.program.activation(name, base.rows, base.cols);
  pass.program.add(name, ops::Spread{grouping, gains, coarse, base, y});
  pass.on_backward([=, &pass] {
    const auto descend = [&](const Tensor& to, const ops::Grouping& by, const ops::Gains& times) {
      const auto [gradient, accumulate] = pass.contribute(to);
      pass.program.add(name + ".backward", ops::Pool{by, times, pass.gradient(y), gradient, accumulate});
    };
    descend(coarse, grouping, gains);
    descend(base, {1, base.rows}, {1});
    gain_gradient(pass, name, gains, {grouping, pass.gradient(y), coarse});
  });
  return y;
}

}  // namespace rondo::layers
