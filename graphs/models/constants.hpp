// Tables that Programs only read, such as RoPE's angles. Each is made once, however many Programs ask for it.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "kernels/tensor.hpp"

namespace rondo {

struct Constant {
  Tensor tensor;
  std::function<float(int row, int col)> element;

  [[nodiscard]] std::vector<float> values() const {
    std::vector<float> all;
    for (int row = 0; row < tensor.rows; ++row) {
      for (int col = 0; col < tensor.cols; ++col) all.push_back(element(row, col));
    }
    return all;
  }
};

class Constants {
 public:
  /// A name and a shape must always stand for the same values.
  Tensor get(const std::string& name, DType dtype, int rows, int cols, std::function<float(int, int)> element) {
    const auto [entry, is_new] = all_.try_emplace(name + " " + std::to_string(rows) + "x" + std::to_string(cols));
    if (is_new) entry->second = {make_tensor(name, dtype, rows, cols, Residence::persistent), std::move(element)};
    return entry->second.tensor;
  }

  /// One above the other.
  Tensor identities(DType dtype, int side, int count = 1) {
    return get(std::string("identity in ") + name_of(dtype), dtype, count * side, side,
               [side](int row, int col) { return row % side == col ? 1.0F : 0.0F; });
  }

  [[nodiscard]] auto begin() const { return all_.begin(); }
  [[nodiscard]] auto end() const { return all_.end(); }

 private:
  std::map<std::string, Constant> all_;
};

}  // namespace rondo
