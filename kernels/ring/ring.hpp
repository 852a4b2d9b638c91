// How a replayed graph gets new input and returns results: two rings of slots in host memory, indexed by a counter on
// the device. Addresses and scalars are frozen into a graph, so nothing else can change between replays.
#pragma once

#include "kernels/op.hpp"

namespace rondo::ops {

/// The first words of an input slot. Rows of seq_len + 1 token ids follow; a negative id stands for no token.
struct InputHeader {
  float rate;
};

/// The first words of a result slot. The Program's float32 results follow.
struct ResultHeader {
  std::uint64_t began_ns;  ///< on the clock of the device that ran it
  std::uint64_t ended_ns;
  std::uint32_t finished;  ///< written last: how many Programs have run, this one included
};

struct Ring {
  static constexpr int kSlots = 32;  ///< a power of two, so that the counter can wrap
  static constexpr int kHeaderWords = 8;

  Tensor inputs;   ///< int32, a row per slot
  Tensor results;  ///< float32, a row per slot
  Tensor counter;  ///< int32
};

/// The first op of a Program.
struct Receive {
  Ring ring;
  int seq_len = 0;
  Tensor tokens;
  Tensor targets;
  Tensor rate;

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// The last op of a Program.
struct Send {
  Ring ring;
  Tensor values;  ///< one row

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

}  // namespace rondo::ops
