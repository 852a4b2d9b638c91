#include "runtime/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace rondo {
namespace {

double t_with_tails(double chance, int freedom) {
  double low = 0;
  double high = 1e6;
  for (int i = 0; i < 60; ++i) (t_tails((low + high) / 2, freedom) > chance ? low : high) = (low + high) / 2;
  return high;
}

}  // namespace

Estimate GroupedMean::estimate() const {
  double total = 0;
  double items = 0;
  for (const auto& [sum, count] : groups_) {
    total += sum;
    items += count;
  }
  const double mean = total / items;
  double squares = 0;
  for (const auto& [sum, count] : groups_) squares += (sum - mean * count) * (sum - mean * count);
  const auto n = static_cast<double>(groups_.size());
  return {mean, n < 2 ? NAN : std::sqrt(squares * n / (n - 1)) / items, static_cast<int>(n)};
}

// The finite series for whole degrees of freedom (Abramowitz and Stegun, 26.7.3 and 26.7.4).
double t_tails(double t, int freedom) {
  const double angle = std::atan(std::abs(t) / std::sqrt(freedom));
  const bool odd = freedom % 2 == 1;
  double term = odd ? std::cos(angle) : 1;
  double sum = 0;
  for (int power = odd ? 1 : 0; power <= freedom - 2; power += 2) {
    sum += term;
    term *= std::cos(angle) * std::cos(angle) * (power + 1) / (power + 2);
  }
  return 1 - (odd ? (angle + std::sin(angle) * sum) * 2 / std::numbers::pi : std::sin(angle) * sum);
}

std::vector<ConfidenceInterval> holm_intervals(std::span<const Estimate> family) {
  constexpr double kAlpha = 0.05;
  std::vector<std::size_t> order(family.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) {
    const double chance = t_tails(family[i].mean / family[i].error, family[i].groups - 1);
    return std::isnan(chance) ? 1 : chance;
  });
  std::vector<ConfidenceInterval> intervals(family.size());
  auto undecided = static_cast<double>(family.size());
  bool descending = true;  // the levels loosen only until the first interval that holds zero
  for (const std::size_t i : order) {
    const double reach = t_with_tails(kAlpha / undecided, family[i].groups - 1) * family[i].error;
    intervals[i] = {family[i].mean - reach, family[i].mean + reach};
    descending = descending && !intervals[i].holds_zero();
    if (descending) undecided -= 1;
  }
  return intervals;
}

}  // namespace rondo
