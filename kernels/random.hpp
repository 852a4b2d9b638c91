// Random numbers as pure functions of a key and a counter. Nothing has a state, so nothing has to be saved to resume.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

#include "kernels/tensor.hpp"

namespace rondo {

class Random {
 public:
  RONDO_HOST_DEVICE explicit Random(std::uint64_t seed) : key_(scramble(seed)) {}

  /// An independent stream for each label.
  [[nodiscard]] RONDO_HOST_DEVICE Random split(std::uint64_t label) const { return Random(bits(label)); }
  [[nodiscard]] Random split(std::string_view label) const {
    Random stream = *this;
    for (const unsigned char c : label) stream = stream.split(c);
    return stream;
  }

  [[nodiscard]] RONDO_HOST_DEVICE std::uint64_t bits(std::uint64_t counter) const {
    return scramble(key_ + scramble(counter));
  }

  /// From 0 up to `limit`, for limits so far below 2^64 that the bias of a remainder is nothing.
  [[nodiscard]] std::int64_t below(std::uint64_t counter, std::int64_t limit) const {
    return static_cast<std::int64_t>(bits(counter) % static_cast<std::uint64_t>(limit));
  }

  /// Standard normal, by Box and Muller.
  [[nodiscard]] float normal(std::uint64_t counter) const {
    const std::uint64_t both = bits(counter);
    const float radius = static_cast<float>((both >> 40) + 1) * 0x1p-24F;
    const float turn = static_cast<float>(both & 0xFFFFFF) * 0x1p-24F;
    return std::sqrt(-2 * std::log(radius)) * std::cos(2 * std::numbers::pi_v<float> * turn);
  }

 private:
  /// SplitMix64, by Steele, Lea and Flood.
  RONDO_HOST_DEVICE static std::uint64_t scramble(std::uint64_t x) {
    x += 0x9E3779B97F4A7C15;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
  }

  std::uint64_t key_;
};

}  // namespace rondo
