// What executor.cpp and the two backends share.
#pragma once

#include <algorithm>

#include "graphs/executor.hpp"

namespace rondo {

Device cpu_device();
std::unique_ptr<Executor> make_cpu_executor(const MemoryPlan& plan, ExecutorOptions options);

/// GPU number `index`, or else a device with `no_gpu` set.
Device find_gpu(int index);
std::unique_ptr<Executor> make_cuda_executor(const Device& device, const MemoryPlan& plan, ExecutorOptions options);

/// Writes a tensor's logical values, and its padding, to rows that are `stride` apart.
template <class T>
void lay_out(const Tensor& tensor, std::span<const float> values, T* rows, Index stride) {
  require(std::ssize(values) == tensor.size(), "there is one value per element");
#pragma omp parallel for if (values.size() > 1 << 18)
  for (Index row = 0; row < tensor.padded_rows; ++row) {
    for (int col = 0; col < tensor.padded_cols; ++col) {
      const bool logical = row < tensor.rows && col < tensor.cols;
      rows[row * stride + col] = static_cast<T>(logical ? values[row * tensor.cols + col] : 0.0F);
    }
  }
}

template <class T>
std::vector<float> gather(const Tensor& tensor, const T* rows, Index stride) {
  std::vector<float> values(tensor.size());
  for (Index row = 0; row < tensor.rows; ++row) {
    std::transform(rows + row * stride, rows + row * stride + tensor.cols, &values[row * tensor.cols],
                   [](T value) { return static_cast<float>(value); });
  }
  return values;
}

}  // namespace rondo
