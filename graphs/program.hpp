// The one description of a step. Memory, graphs, profiles and drawings are all derived from it, and know no model.
#pragma once

#include <any>
#include <functional>
#include <string>
#include <vector>

#include "kernels/op.hpp"

namespace rondo {

enum class Backend : std::uint8_t { cpu, cuda };

struct Op {
  std::string name;
  Footprint footprint;  ///< with no empty tensors, and with the scratch among the writes
  Index bytes = 0;      ///< of its arguments, each counted once

  std::any arguments;
  void (*run)(const std::any&) = nullptr;
  void (*launch)(const std::any&, CudaContext&) = nullptr;

  /// If set, this op is its `body`, which runs in order when this int32 is not zero.
  Tensor guard;
  std::vector<Op> body;
};

class Program {
 public:
  Program(std::string name, Backend backend) : name_(std::move(name)), backend_(backend) {}

  template <OpArguments T>
  void add(std::string name, T arguments) {
    Footprint footprint = arguments.footprint();
    Tensor scratch;
    if constexpr (requires { arguments.scratch_bytes(); }) {
      scratch = arguments.scratch = gpu_bytes(name + ".scratch", arguments.scratch_bytes());
    }
    Op& op = append(std::move(name), std::move(footprint), scratch);
    op.arguments = std::move(arguments);
    op.run = [](const std::any& stored) { std::any_cast<const T&>(stored).run(); };
#if RONDO_WITH_CUDA
    op.launch = [](const std::any& stored, CudaContext& context) { std::any_cast<const T&>(stored).launch(context); };
#endif
  }

  /// An op of another Program, on the same memory.
  void add(const Op& op) { ops_.push_back(op); }

  /// The ops that `add_body` adds run only if `flag`, on the device, is not zero by then.
  void add_guarded(std::string name, const Tensor& flag, const std::function<void()>& add_body);

  /// `preferred` on a GPU, and float32 on the CPU.
  [[nodiscard]] DType precision(DType preferred) const { return backend_ == Backend::cuda ? preferred : DType::f32; }
  [[nodiscard]] Tensor activation(const std::string& name, int rows, int cols) const {
    return make_padded(name, precision(DType::bf16), rows, cols);
  }
  /// Memory that only an op's CUDA version uses. Empty on the CPU.
  [[nodiscard]] Tensor gpu_bytes(const std::string& name, Index bytes) const;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Backend backend() const { return backend_; }
  [[nodiscard]] const std::vector<Op>& ops() const { return ops_; }
  /// Of its ops, and those that it was `spared`.
  [[nodiscard]] double flops() const;
  /// For work in a model's definition that a shortcut avoids. Budgets are of the model, whichever way it is computed.
  void spared(double flops) { spared_ += flops; }

 private:
  Op& append(std::string name, Footprint footprint, const Tensor& scratch);

  std::string name_;
  Backend backend_;
  std::vector<Op> ops_;
  double spared_ = 0;
};

}  // namespace rondo
