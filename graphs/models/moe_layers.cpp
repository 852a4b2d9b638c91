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
  const Tensor hidden = program.activation("experts_in", routes.slots(), 2 * width);
  const Tensor gated = program.activation("experts_swiglu", routes.slots(), width);
  const Tensor parts = program.activation("experts_out", routes.slots(), x.cols);
  Tensor y = program.activation("combine", x.rows, x.cols);
  program.add("router", ops::Gemm{x, ops::transpose(router.factor()), route.logits});
  pass.use_matrix(router);
  program.add("route", route);
  program.add("experts_in", ops::ExpertSwiglu{routes, x, weight_in.factor(), hidden, gated});
  program.add("experts_out", ops::ExpertProduct{routes, gated, weight_out.factor(), true, parts});
  program.add("combine", ops::Combine{routes.slot_of, parts, residual, y});
  if (!pass.training()) return y;

  const Tensor pressure = loads.add(pass, route);
  pass.on_backward([=, &pass, &program] {
    const Tensor dy = pass.gradient(y);
    if (residual) pass.skip(residual, dy);
    const Tensor d_log_weights =
        make_tensor("d_log_weights", DType::f32, ops::ExpertSwigluBackward::parts(width), routes.slots());
    const Tensor d_logits = program.activation("d_router", x.rows, routes.experts());
    const Tensor d_parts = program.activation("d_experts_in", routes.slots(), x.cols);
    program.add("experts_out.d_input",
                ops::ExpertSwigluBackward{routes, dy, weight_out.factor(), gated, hidden, d_log_weights});
    expert_gradient(pass, "experts_out", weight_out, {routes, dy, gated, false});
    program.add("route.backward", ops::RouteBackward{route.logits, routes, d_log_weights, pressure, d_logits});
    linear_backward(pass, "router", x, router, d_logits);
    program.add("experts_in.d_input", ops::ExpertProduct{routes, hidden, weight_in.factor(), false, d_parts});
    program.add("combine.backward", ops::Combine{routes.slot_of, d_parts, pass.gradient(x), pass.gradient(x)});
    expert_gradient(pass, "experts_in", weight_in, {routes, x, hidden, true});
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
