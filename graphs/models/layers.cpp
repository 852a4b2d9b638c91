#include "graphs/models/layers.hpp"

#include <fmt/core.h>

#include "kernels/attention/attention.hpp"
#include "kernels/decider/decider.hpp"
#include "kernels/decode/decode.hpp"
#include "kernels/embedding/embedding.hpp"
#include "kernels/rms_norm/rms_norm.hpp"
#include "kernels/swiglu/swiglu.hpp"

namespace rondo::layers {
namespace {

/// For the ops that can only overwrite a gradient.
Tensor sole_contribution(Pass& pass, const Tensor& activation) {
  const auto [gradient, accumulate] = pass.contribute(activation);
  require(!accumulate, "this layer is the last to read its input");
  return gradient;
}

/// The forward half of a linear layer.
Tensor project(Pass& pass, const std::string& name, const Tensor& x, const Parameter& weight, const Output& output) {
  Tensor y = output.into ? output.into : pass.program.activation(name, x.rows, weight.value.rows);
  if (pass.decodes_few()) {
    pass.program.add(name, ops::Project{.x = x, .weight = weight.factor(), .residual = output.residual, .out = y});
  } else {
    pass.program.add(name,
                     ops::Gemm{.a = x, .b = ops::transpose(weight.factor()), .out = y, .addend = output.residual});
  }
  pass.use_matrix(weight);
  return y;
}

/// The gradient of what `project` returned, which also passes down its residual connection.
Tensor gradient_of_projection(Pass& pass, const Tensor& y, const Output& output) {
  Tensor dy = pass.gradient(y);
  if (output.residual) pass.skip(output.residual, dy);
  return dy;
}

Tensor shaped_like(const Parameter& matrix, const char* name, DType dtype) {
  Tensor tensor = make_tensor(name, dtype, matrix.value.padded_rows, matrix.value.cols);
  tensor.rows = matrix.value.rows;
  return tensor;
}

}  // namespace

Tensor embed(Pass& pass, const Tensor& tokens, const Parameter& table) {
  Tensor out = pass.program.activation("embedded", tokens.cols, table.value.cols);
  pass.program.add("embed", ops::Embed{tokens, table.factor(), out});
  if (!pass.training()) return out;
  // Only the backward pass needs this, but here it runs beside the forward pass and holds nothing up.
  const int stretches = ceil_div(tokens.cols, ops::GroupTokens::kStretch);
  const ops::GroupTokens group{tokens, make_tensor("positions", DType::i32, 1, tokens.cols),
                               make_tensor("starts", DType::i32, stretches, table.value.rows + 1)};
  pass.program.add("embed.group", group);
  pass.on_backward([=, &pass] {
    const auto [d_table, accumulate] = pass.contribute(table);
    pass.program.add("embed.backward",
                     ops::EmbedBackward{group.positions, group.starts, pass.gradient(out), d_table, accumulate});
  });
  return out;
}

Normed rms_norm(Pass& pass, const std::string& name, const Tensor& x, const Parameter& gain, const Parameter* shift) {
  const Tensor shifted = shift != nullptr ? pass.program.activation(name + ".stream", x.rows, x.cols) : Tensor{};
  Normed result{shifted ? shifted : x, pass.program.activation(name, x.rows, x.cols)};
  pass.program.add(name, ops::RmsNorm{x, shifted ? shift->value : Tensor{}, gain.value, shifted, result.normalized});
  if (!shifted) pass.offer_to_add_parts(result.normalized);
  pass.on_backward([=, &pass, shift = shifted ? *shift : Parameter{}] {
    const auto [dx, accumulate] = pass.contribute(x);
    const int partials = ops::norm_partials(x.rows);
    pass.program.add(name + ".backward",
                     ops::RmsNormBackward{.shifted = result.stream,
                                          .gain = gain.value,
                                          .dy = pass.gradient(result.normalized),
                                          .skip = pass.take_skip(result.stream),
                                          .dx = dx,
                                          .accumulate = accumulate,
                                          .d_gain = pass.partials(gain, partials),
                                          .d_shift = shifted ? pass.partials(shift, partials) : Tensor{},
                                          .dy_parts = shifted ? ops::Parts{} : pass.take_parts(result.normalized)});
  });
  return result;
}

void linear_backward(Pass& pass, const std::string& name, const Tensor& x, const Parameter& weight, const Tensor& dy) {
  const auto [dx, accumulate] = pass.contribute(x);
  pass.program.add(name + ".d_input",
                   ops::Gemm{.a = dy, .b = weight.factor(), .out = dx, .addend = accumulate ? dx : Tensor{}});
  pass.weight_gradient(name, weight, dy, x);
}

Tensor linear(Pass& pass, const std::string& name, const Tensor& x, const Parameter& weight, const Output& output) {
  Tensor y = project(pass, name, x, weight, output);
  pass.on_backward([=, &pass] { linear_backward(pass, name, x, weight, gradient_of_projection(pass, y, output)); });
  return y;
}

Tensor feed_forward(Pass& pass, const Tensor& x, const Parameter& weight_in, const Parameter& weight_out,
                    const Output& output) {
  const Tensor hidden = pass.program.activation("ffn_in", x.rows, weight_in.value.rows);
  const Tensor gated = pass.program.activation("swiglu", x.rows, weight_out.value.cols);
  pass.program.add("ffn_in", ops::Swiglu{x, weight_in.factor(), hidden, gated});
  pass.use_matrix(weight_in);
  Tensor y = project(pass, "ffn_out", gated, weight_out, output);
  pass.on_backward([=, &pass] {
    const Tensor dy = gradient_of_projection(pass, y, output);
    pass.program.add("ffn_out.d_input", ops::SwigluBackward{dy, weight_out.factor(), gated, hidden});
    pass.weight_gradient("ffn_out", weight_out, dy, gated);
    linear_backward(pass, "ffn_in", x, weight_in, hidden);
  });
  return y;
}

void kda(Pass& pass, const HeadShape& shape, const ops::KdaInputs& in, const KdaParameters& parameters,
         const Tensor& out) {
  using ops::KdaBackward;
  const ops::Kda forward{.shape = shape,
                         .in = in,
                         .weights = {parameters.conv.value, parameters.decay_bias.value, parameters.norm.value},
                         .out = out,
                         .saved = pass.program.gpu_bytes("kda.saved", ops::Kda::saved_bytes(shape)),
                         .training = pass.training()};
  pass.program.add("kda", forward);
  pass.on_backward([=, &pass] {
    pass.program.add("kda.backward",
                     KdaBackward{.forward = forward,
                                 .d_out = pass.gradient(out),
                                 .d_in = {sole_contribution(pass, in.qkv), sole_contribution(pass, in.decay),
                                          sole_contribution(pass, in.gate), sole_contribution(pass, in.beta)},
                                 .partials = {pass.partials(parameters.conv, KdaBackward::conv_partials(shape)),
                                              pass.partials(parameters.decay_bias, KdaBackward::decay_partials(shape)),
                                              pass.partials(parameters.norm, KdaBackward::norm_partials(shape))},
                                 .d_activated = pass.program.activation("kda.d_activated", in.qkv.rows, in.qkv.cols)});
  });
}

Tensor rope_table(Pass& pass, const HeadShape& shape, Positions positions) {
  const int half = shape.channels() / 2, stored_half = shape.head_dim / 2;
  const std::string name = fmt::format("rope of {} from {} by {}", shape.channels(), positions.first, positions.step);
  return pass.constants.get(name, DType::f32, shape.seq_len, shape.head_dim, [=](int row, int col) {
    const double angle =
        (positions.first + row * positions.step) * std::pow(kRopeBase, -static_cast<double>(col % stored_half) / half);
    return static_cast<float>(col < stored_half ? std::cos(angle) : std::sin(angle));
  });
}

void attention(Pass& pass, const HeadShape& shape, const Tensor& qkv, const AttentionParameters& parameters,
               const Tensor& out, Positions positions) {
  const int kv_heads = (qkv.cols / shape.head_dim - shape.heads) / 2;
  const auto per_row = [shape](const char* name) {
    return make_tensor(name, DType::f32, shape.batch * shape.heads, round_up(shape.seq_len, ops::Attention::kBlock));
  };
  const ops::Attention forward{
      .shape = shape,
      .kv_heads = kv_heads,
      .qkv = qkv,
      .q_gain = parameters.q_norm.value,
      .k_gain = parameters.k_norm.value,
      .rope = rope_table(pass, shape, positions),
      .out = out,
      .rotated = pass.program.activation("attention.rotated", qkv.rows, (shape.heads + kv_heads) * shape.head_dim),
      .log_sums = per_row("attention.log_sums")};
  pass.program.add("attention", forward);
  pass.on_backward([=, &pass] {
    constexpr double kSlowdown = 6;  // of this backward pass, against plain products of the forward pass's FLOPs
    pass.run_deferred(pass.gradient(out), kSlowdown * forward.footprint().flops);
    const int partials = ops::AttentionBackward::partials_per_head(shape);
    pass.program.add("attention.backward",
                     ops::AttentionBackward{.forward = forward,
                                            .d_out = pass.gradient(out),
                                            .d_qkv = sole_contribution(pass, qkv),
                                            .d_q_gain = pass.partials(parameters.q_norm, partials * shape.heads),
                                            .d_k_gain = pass.partials(parameters.k_norm, partials * kv_heads),
                                            .row_dots = per_row("attention.row_dots")});
  });
}

Tensor head_products(Pass& pass, const Tensor& outputs, const Parameter& gain, const Parameter& head,
                     const Tensor& into) {
  Tensor products = into ? into : pass.program.activation("head", outputs.rows, head.value.rows);
  if (pass.decodes_few()) {
    pass.program.add("head", ops::Project{.x = outputs, .gain = gain.value, .weight = head.factor(), .out = products});
    return products;
  }
  if (!pass.folded_head) {
    pass.folded_head = shaped_like(head, "head.folded", head.factor().dtype);
    pass.program.add("head.fold", ops::FoldGain{head.value, gain.value, pass.folded_head});
  }
  pass.program.add("head", ops::Gemm{outputs, ops::transpose(pass.folded_head), products});
  return products;
}

Tensor readout(Pass& pass, const Tensor& outputs, const Parameter& gain, const Parameter& head,
               const Scoring& objective) {
  const ops::Readout op{
      .readouts = objective.readouts,
      .outputs = outputs,
      .products = head_products(pass, outputs, gain, head),
      .targets = objective.targets,
      .losses = make_tensor("losses", DType::f32, objective.readouts.count() + static_cast<int>(objective.pulls.size()),
                            objective.targets.cols),
      .logits = objective.logits,
      .d_outputs = pass.training() ? sole_contribution(pass, outputs) : Tensor{},
      .weights = objective.weights,
      .pulls = objective.pulls};

  pass.program.add("readout", op);
  pass.on_backward([=, &pass, d_folded = shaped_like(head, "d_head.folded", DType::f32)] {
    const auto [d_head, accumulate] = pass.contribute(head);
    pass.program.add("head.d_input", ops::Gemm{op.products, pass.folded_head, op.d_outputs, op.d_outputs});
    pass.program.add("head.d_weight", ops::Gemm{ops::transpose(op.products), outputs, d_folded});
    pass.program.add("head.unfold", ops::FoldGainBackward{head.value, gain.value, d_folded, d_head, accumulate,
                                                          pass.partials(gain, ops::norm_partials(head.value.rows))});
  });
  return op.losses;
}

Tensor decider(Pass& pass, const Tensor& states, const Tensor& nats, int seq_len, const DeciderParameters& parameters,
               float weight) {
  const int depth = nats.rows + 1;
  const int rows = nats.cols / seq_len;
  Tensor losses = make_tensor("decider.losses", DType::f32, 1, (depth - 2) * rows);
  pass.program.add("decider",
                   ops::Decider{depth, seq_len, states, nats, parameters.w.value, parameters.b.value, weight, losses,
                                pass.partials(parameters.w, rows), pass.partials(parameters.b, rows)});
  return losses;
}

}  // namespace rondo::layers
