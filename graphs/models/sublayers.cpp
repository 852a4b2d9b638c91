#include "graphs/models/sublayers.hpp"

#include "kernels/decode/decode.hpp"
#include "kernels/embedding/embedding.hpp"
#include "kernels/gemm/gemm.hpp"

namespace rondo::layers {
namespace {

Tensor look_up(Pass& pass, const std::string& name, const Tensor& tokens, const Tensor& by_id) {
  Tensor out = pass.program.activation(name, tokens.cols, by_id.cols);
  pass.program.add(name, ops::Embed{tokens, by_id.padded(), out.padded()});
  return out;
}

/// The gradient of each id is the sum of its tokens'. As a product, that is no slower for a frequent one.
Projected expand(Pass& pass, const std::string& name, const Stream& x, const Projected& by_id) {
  Projected out{look_up(pass, "stream.look_up", x.tokens, by_id.stream),
                look_up(pass, name + ".look_up", x.tokens, by_id.y)};
  pass.on_backward([=, &pass] {
    const ops::Gemm of_stream{ops::transpose(x.one_hot), pass.take_skip(out.stream),
                              pass.program.activation("d_stream", by_id.stream.rows, by_id.stream.cols)};
    const ops::Gemm of_y{ops::transpose(x.one_hot), pass.gradient(out.y), pass.contribute(by_id.y).tensor};
    pass.program.add("stream.by_id", of_stream);
    pass.program.add(name + ".by_id", of_y);
    pass.program.spared(-of_stream.footprint().flops - of_y.footprint().flops);
    pass.skip(by_id.stream, of_stream.out);
  });
  return out;
}

ops::Project normed(const Tensor& x, const Norm& norm, const Parameter& weight, const Tensor& out) {
  return {.x = x, .gain = norm.gain.value, .normalize = true, .weight = weight.factor(), .out = out};
}

}  // namespace

Stream::Stream(Pass& pass, const Tensor& ids, const Parameter& table) {
  const int vocab = table.value.rows;
  if (!pass.training() || 4 * vocab > ids.cols || vocab > table.value.cols || vocab != table.value.padded_rows) {
    rows = embed(pass, ids, table);
    return;
  }
  const Tensor identity = pass.constants.identities(table.factor().dtype, vocab);
  const Tensor all =
      pass.constants.get("ids", DType::i32, 1, vocab, [](int, int id) { return static_cast<float>(id); });
  rows = look_up(pass, "embed", all, table.factor());
  tokens = ids;
  one_hot = look_up(pass, "one_hot", ids, identity);
  pass.on_backward([=, &pass, embedded = rows] {
    const auto [d_table, accumulate] = pass.contribute(table);
    const ops::Gemm copy{identity, pass.gradient(embedded), d_table, accumulate ? d_table : Tensor{}};
    pass.program.add("embed.backward", copy);
    pass.program.spared(-copy.footprint().flops);
  });
}

Tensor Stream::expanded(Pass& pass) const { return tokens ? look_up(pass, "embed.look_up", tokens, rows) : rows; }

Projected normed_linear(Pass& pass, const std::string& name, const Stream& x, const Norm& norm,
                        const Parameter& weight) {
  if (pass.decodes_few()) {
    ops::Project op = normed(x.rows, norm, weight, pass.program.activation(name, x.rows.rows, weight.value.rows));
    if (norm.shift != nullptr) {
      op.shift = norm.shift->value;
      op.shifted = pass.program.activation("stream", x.rows.rows, x.rows.cols);
    }
    pass.program.add(name, op);
    return {op.shifted ? op.shifted : x.rows, op.out};
  }
  const auto [stream, normalized] = rms_norm(pass, norm.name, x.rows, norm.gain, norm.shift);
  Projected result{stream, linear(pass, name, normalized, weight)};
  if (!x.tokens) return result;
  const double product = 2.0 * (x.tokens.cols - x.rows.rows) * static_cast<double>(weight.value.size());
  pass.program.spared(product);
  pass.on_backward([=, &pass] { pass.program.spared(2 * product); });
  return expand(pass, name, x, result);
}

void add_feed_forward(Pass& pass, const Tensor& x, const Norm& norm, const Parameter& weight_in,
                      const Parameter& weight_out, const Tensor& into) {
  if (!pass.decodes_few()) {
    feed_forward(pass, rms_norm(pass, norm.name, x, norm.gain).normalized, weight_in, weight_out, {x, into});
    return;
  }
  ops::Project in = normed(x, norm, weight_in, pass.program.activation("swiglu", x.rows, weight_out.value.cols));
  in.gated = true;
  pass.program.add("ffn_in", in);
  linear(pass, "ffn_out", in.out, weight_out, {x, into});
}

Tensor normed_experts(Pass& pass, const Tensor& x, const Norm& norm, const ExpertParameters& parameters, int active,
                      RouterLoads& loads, const Tensor& residual) {
  if (!pass.decodes_few())
    return experts(pass, rms_norm(pass, norm.name, x, norm.gain).normalized, parameters, active, loads, residual);
  Program& program = pass.program;
  ops::Route route(make_padded("router", DType::f32, x.rows, parameters.router.value.rows), active);
  route.places = false;
  ops::Project in = normed(x, norm, parameters.weight_in,
                           program.activation("experts.gated", x.rows, active * parameters.weight_out.value.cols));
  in.gated = true;
  in.picks = route.routes.picks;
  in.shares = route.weights;
  in.experts = route.logits.cols;
  const ops::Project out{.x = in.out,
                         .weight = parameters.weight_out.factor(),
                         .residual = residual,
                         .out = program.activation("experts", x.rows, x.cols),
                         .picks = in.picks,
                         .experts = in.experts};
  program.add("router", normed(x, norm, parameters.router, route.logits));
  program.add("route", route);
  program.add("experts_in", in);
  program.add("experts_out", out);
  return out.out;
}

}  // namespace rondo::layers
