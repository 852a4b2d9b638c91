// A forward pass being appended to a Program. Each layer leaves behind how to append its own backward ops, so nobody
// writes a backward pass for a model.
#pragma once

#include <map>

#include "graphs/models/constants.hpp"
#include "graphs/models/parameters.hpp"
#include "kernels/gemm/gemm.hpp"
#include "kernels/routing/routing.hpp"

namespace rondo {

struct PassOptions {
  bool training = true;
  /// Whether parameter gradients add to what an earlier micro-batch left.
  bool accumulate = false;
  /// Whether a matrix that is used several times gets its gradient from one product over all uses.
  bool stack_weight_gradients = false;
  /// Whether the activations inside a `segment` are dropped, and made again for its backward pass.
  bool recompute = false;
  /// Whether it decodes so few sequences that its products are ops::Project.
  bool decodes_few = false;
  /// Whether an op that writes a whole gradient may also leave its Parameter::squares.
  bool sums_squares = false;
};

/// Where a backward op puts its share of a gradient.
struct Contribution {
  Tensor tensor;
  bool accumulate = false;  ///< whether another share is there already
};

class Pass {
 public:
  Pass(Program& target, Constants& tables, PassOptions options)
      : program(target), constants(tables), options_(options) {}

  [[nodiscard]] bool training() const { return options_.training; }
  [[nodiscard]] bool decodes_few() const { return options_.decodes_few; }

  /// `step` will be called by `backward`, after the steps of all later layers.
  void on_backward(std::function<void()> step);
  void backward();

  /// Returns what `layers` does. Under `recompute` it is called again, in the backward pass, so it must hold all that
  /// it uses, and is `repeating` then.
  Tensor segment(const std::function<Tensor()>& layers);
  [[nodiscard]] bool repeating() const { return repeating_; }

  /// The gradient of an activation lies at the same place in a twin of its buffer, so parts of a tensor need no copies.
  Contribution contribute(const Tensor& activation);
  /// For a gradient that comes from outside the pass.
  void set_gradient(const Tensor& activation, const Tensor& gradient);
  /// Once every share has been contributed.
  [[nodiscard]] Tensor gradient(const Tensor& activation) const;

  /// A residual connection passes a gradient on unchanged. Instead of being copied, it waits for the norm that reads
  /// the same `stream`, whose backward op takes it and adds it in passing.
  void skip(const Tensor& stream, const Tensor& gradient);
  /// Empty if there is none.
  Tensor take_skip(const Tensor& stream);

  /// A share of a gradient that is still in parts is not added up either, if a norm made the activation: it offers to,
  /// in the forward pass, and takes them in the backward pass.
  void offer_to_add_parts(const Tensor& activation) { parts_[key(activation)]; }
  void contribute(const Tensor& activation, const ops::Parts& parts);
  /// Empty if there are none.
  ops::Parts take_parts(const Tensor& activation) { return parts_.extract(key(activation)).mapped(); }

  Contribution contribute(const Parameter& parameter);
  /// New partials (see ops::SumPartials) of a parameter's gradient.
  Tensor partials(const Parameter& parameter, int rows);
  /// For `count` sums of the squares of a parameter's gradient. Empty if the optimizer has to find them itself.
  [[nodiscard]] Tensor squares(const Parameter& parameter, int count) const {
    return options_.sums_squares && count <= parameter.squares.cols ? parameter.squares.col_range(0, count) : Tensor{};
  }
  /// For a parameter that this pass does not use: its gradient is zero.
  void leave_unused(const Parameter& parameter);

  /// Announces a product x * weight^T, whose backward step will call `weight_gradient`.
  void use_matrix(const Parameter& weight) { ++matrices_[key(weight.gradient)].uses_left; }
  void weight_gradient(const std::string& name, const Parameter& weight, const Tensor& dy, const Tensor& x);

  /// The gradient of a small matrix fills a GPU only when cut into pieces that waste much of it. From now on these
  /// wait for `run_deferred`, and run whole, on a part of the chip, beside an op that can use the rest.
  void defer_weight_gradients() { defers_ = true; }
  /// That op starts once `after` is written, and lasts as long as products of `flops` would.
  void run_deferred(const Tensor& after, double flops);

  Program& program;
  Constants& constants;
  Tensor folded_head;  ///< once a layer has made it

 private:
  using Key = std::pair<const Buffer*, Index>;
  static Key key(const Tensor& tensor) { return {tensor.buffer.get(), tensor.offset}; }

  struct Twin {
    std::shared_ptr<Buffer> buffer;
    std::vector<Tensor> written;
  };
  struct Matrix {
    int uses_left = 0;
    Tensor dy, x;
  };
  struct Partials {
    Tensor gradient, stacked;
  };

  Partials& partials_of(const Parameter& parameter);

  void run_steps();

  PassOptions options_;
  bool repeating_ = false;
  bool defers_ = false;
  std::vector<std::pair<std::string, ops::Gemm>> deferred_;
  std::vector<std::function<void()>> steps_;
  std::map<const Buffer*, Twin> twins_;
  std::map<Key, Tensor> skips_;
  std::map<Key, ops::Parts> parts_;
  std::map<Key, Matrix> matrices_;
  std::vector<Tensor> written_parameters_;
  std::vector<Partials> partials_;
};

}  // namespace rondo
