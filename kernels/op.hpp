// What every op is: a struct of arguments that can describe itself, run on the CPU, and launch on a GPU.
#pragma once

#include <concepts>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/footprint.hpp"

namespace rondo {

class CudaContext;

/// `run` is the definition, in float32. `launch` enqueues kernels on the context's stream, and must not wait for them.
/// An op may also have a tensor `scratch` and a `scratch_bytes()`: a Program then gives it that much on a GPU.
template <class T>
concept OpArguments = requires(const T& op, CudaContext& context) {
  { op.footprint() } -> std::same_as<Footprint>;
  op.run();
  op.launch(context);
};

/// For mistakes in rondo itself. Bad input from a user is a std::invalid_argument, and any other failure a
/// std::runtime_error.
inline void require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(std::string("broken rule: ") + rule);
}

inline constexpr float kNormEpsilon = 1e-6F;

/// How a matrix of batch x seq_len rows splits into sequences and heads.
struct HeadShape {
  int batch = 0;
  int seq_len = 0;
  int heads = 0;
  int head_dim = 0;  ///< as stored
  int padding = 0;   ///< how many of those channels are zeros, which count in no mean or scale

  [[nodiscard]] RONDO_HOST_DEVICE int tokens() const { return batch * seq_len; }
  [[nodiscard]] RONDO_HOST_DEVICE int channels() const { return head_dim - padding; }
  [[nodiscard]] RONDO_HOST_DEVICE int width() const { return heads * head_dim; }
};

}  // namespace rondo
