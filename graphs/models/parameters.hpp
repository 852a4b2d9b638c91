// A model's parameters, their gradients and their optimizer state, laid out from one table.
#pragma once

#include "graphs/program.hpp"
#include "kernels/random.hpp"

namespace rondo {

/// How the optimizer treats a parameter. Flat tensors hold parameters in this order.
enum class Role : std::uint8_t {
  hidden_matrix,  ///< Muon, if that is the optimizer; weight decay
  other_matrix,   ///< AdamW; weight decay
  undecayed,      ///< AdamW
  apart,          ///< AdamW, outside the clip: the rest of the model trains as it would without these
};

struct ParameterSpec {
  /// The value of element `index`, given a standard normal number.
  using Initial = std::function<float(Index index, float normal)>;

  std::string name;
  std::vector<int> shape;  ///< one or two sizes, as in a checkpoint
  Role role;
  Initial initial;

  [[nodiscard]] int rows() const { return shape.size() == 1 ? 1 : shape.front(); }
  [[nodiscard]] int cols() const { return shape.back(); }
  [[nodiscard]] std::vector<float> initial_values(Random random) const;
};

/// Something that a checkpoint holds.
struct StateTensor {
  std::string name;
  std::vector<int> shape;
  Tensor tensor;   ///< float32
  Tensor rounded;  ///< optional: a copy that must be written along with it
};

struct Parameter {
  ParameterSpec spec;
  Tensor value;    ///< float32
  Tensor rounded;  ///< on a GPU: its bf16 copy
  Tensor gradient;
  int first_row = 0;  ///< in the flat tensors
  int end_row = 0;

  /// What matrix products and lookups read.
  [[nodiscard]] const Tensor& factor() const { return rounded ? rounded : value; }
  /// Row `row` as a parameter of its own.
  [[nodiscard]] Parameter row(int row) const;
  /// This parameter's part of a flat tensor that starts at row `origin`.
  [[nodiscard]] Tensor in(const Tensor& flat, int origin = 0) const;
  [[nodiscard]] StateTensor state() const { return {"weights." + spec.name, spec.shape, value, rounded}; }
};

/// Flat tensors (see kernels/optimizer), so that the optimizer is a few launches however many parameters there are.
class Parameters {
 public:
  Parameters(std::vector<ParameterSpec> specs, Backend backend);

  [[nodiscard]] const Parameter& operator[](std::string_view name) const;
  [[nodiscard]] const std::vector<Parameter>& all() const { return all_; }
  [[nodiscard]] Index count() const;
  /// The first flat row of parameters with this role or a later one.
  [[nodiscard]] int first_row(Role role) const;

  Tensor values, rounded, gradients;

 private:
  std::vector<Parameter> all_;
};

}  // namespace rondo
