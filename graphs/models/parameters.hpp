// A model's parameters, their gradients and their optimizer state, laid out from one table.
#pragma once

#include <map>

#include "graphs/program.hpp"
#include "kernels/random.hpp"

namespace rondo {

/// How the optimizer treats a parameter. Flat tensors hold parameters in this order.
enum class Role : std::uint8_t {
  hidden_matrix,  ///< Muon, if that is the optimizer; weight decay
  other_matrix,   ///< AdamW; weight decay
  decayed,        ///< the same, but no factor of a product
  undecayed,      ///< AdamW

  apart,  ///< AdamW, outside the clip: the rest of the model trains as it would without these
};

struct ParameterSpec {
  /// The value of element `index`, given a standard normal number.
  using Initial = std::function<float(Index index, float normal)>;

  /// In a checkpoint's order, each `run` values are followed by zeros up to `stored_run`. Ops see the result as a
  /// matrix of `cols` columns. The zeros get no gradient, and so stay zeros.
  struct Padding {
    int run = 0, stored_run = 0;
    int cols = 0;
  };

  std::string name;
  std::vector<int> shape;  ///< as in a checkpoint: a vector, a matrix, or a stack of matrices
  Role role;
  Initial initial;
  Padding padding;  ///< optional

  [[nodiscard]] ParameterSpec padded(Padding with) const { return {name, shape, role, initial, with}; }
  [[nodiscard]] Index size() const;
  [[nodiscard]] int matrices() const { return shape.size() == 3 ? shape.front() : 1; }
  /// As ops see it.
  [[nodiscard]] int rows() const;
  [[nodiscard]] int cols() const { return padding.run > 0 ? padding.cols : shape.back(); }
  /// In the memory of `values`, if that is large enough.
  [[nodiscard]] std::vector<float> initial_values(Random random, std::vector<float> values = {}) const;
};

ParameterSpec::Initial constant_values(float value);
ParameterSpec::Initial normal_values(float deviation);
/// Starts with a deviation of `scale` over the root of its columns.
ParameterSpec matrix_spec(std::string name, std::vector<int> shape, Role role, float scale = 1);
ParameterSpec gain_spec(std::string name, int size);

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
  Tensor squares;  ///< its part of the first row of Parameters::sums

  /// What matrix products and lookups read.
  [[nodiscard]] const Tensor& factor() const { return rounded ? rounded : value; }
  /// Row `row` as a parameter of its own.
  [[nodiscard]] Parameter row(int row) const;
  /// The same for one number of a vector.
  [[nodiscard]] Parameter element(int index) const;
  /// This parameter's part of a flat tensor that starts at row `origin`.
  [[nodiscard]] Tensor in(const Tensor& flat, int origin = 0) const;
  /// Of a tensor that is laid out like `value`: the part that a checkpoint holds.
  [[nodiscard]] Tensor unpadded(const Tensor& tensor) const;
  [[nodiscard]] StateTensor state() const {
    return {"weights." + spec.name, spec.shape, unpadded(value), unpadded(rounded)};
  }
};

/// Unlike other tensors, it may have more than 2^31 elements.
Tensor make_flat(const std::string& name, DType dtype, int rows, Residence residence = Residence::persistent);

/// Flat tensors (see kernels/optimizer), so that the optimizer is a few launches however many parameters there are.
class Parameters {
 public:
  Parameters(std::vector<ParameterSpec> specs, Backend backend);

  [[nodiscard]] const Parameter& operator[](std::string_view name) const;
  [[nodiscard]] const std::vector<Parameter>& all() const { return all_; }
  [[nodiscard]] Index count() const;
  /// The first flat row of parameters with this role or a later one.
  [[nodiscard]] int first_row(Role role) const;

  /// The flat rows of all parameters, or of the `wanted`, in ranges that are each large enough for an op of its own.
  [[nodiscard]] std::vector<std::pair<int, int>> stretches(
      const std::function<bool(const Parameter&)>& wanted = {}) const;

  Tensor values, rounded, gradients;
  Tensor sums;  ///< see ops::RowProducts

 private:
  std::vector<Parameter> all_;
  std::map<std::string, std::size_t, std::less<>> by_name_;
};

}  // namespace rondo
