#pragma once

#include <span>
#include <vector>

namespace rondo {

struct Estimate {
  double mean = 0;
  double error = 0;  ///< its standard error; NaN from fewer than two groups
  int groups = 0;
};

/// The mean over all items of groups, such as rows, that are independent of each other while their items are not.
class GroupedMean {
 public:
  void add(double sum, double items = 1) { groups_.emplace_back(sum, items); }
  [[nodiscard]] Estimate estimate() const;

 private:
  std::vector<std::pair<double, double>> groups_;
};

/// The chance that Student's t with `freedom` degrees lies further from zero than `t`.
double t_tails(double t, int freedom);

struct ConfidenceInterval {
  double low = 0;
  double high = 0;

  [[nodiscard]] bool holds_zero() const { return !(low > 0) && !(high < 0); }
};

/// t intervals for a family of estimates, widened by Holm's method: if all true means are zero, the chance that any
/// interval leaves zero out is at most 5 %.
std::vector<ConfidenceInterval> holm_intervals(std::span<const Estimate> family);

}  // namespace rondo
