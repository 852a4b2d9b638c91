// Given the exponents, the law is linear in its other parameters, so only those two are searched for.
#include "runtime/scaling_law.hpp"

#include <algorithm>
#include <cmath>
#include <valarray>

#include "kernels/random.hpp"
#include "runtime/refusal.hpp"

namespace rondo {
namespace {

using Values = std::valarray<double>;

constexpr double kLeastExponent = 0.01, kMostExponent = 3;
constexpr std::size_t kParameters = 5;

double mean(const Values& x) { return x.sum() / static_cast<double>(x.size()); }

Values column(std::span<const ScalingPoint> points, double ScalingPoint::* member) {
  Values values(points.size());
  std::ranges::transform(points, std::begin(values), member);
  return values;
}

/// Values within 2 % of each other count once.
int distinct(Values values) {
  std::ranges::sort(values);
  int count = 0;
  for (double last = 0; const double value : values) {
    if (value <= 1.02 * last) continue;
    last = value;
    ++count;
  }
  return count;
}

/// The `a` and `b` for which a x + b y is closest to z.
std::pair<double, double> regress(const Values& x, const Values& y, const Values& z) {
  const double xx = mean(x * x), xy = mean(x * y), yy = mean(y * y), xz = mean(x * z), yz = mean(y * z);
  return {(xz * yy - yz * xy) / (xx * yy - xy * xy), (yz * xx - xz * xy) / (xx * yy - xy * xy)};
}

struct Candidate {
  ScalingLaw law;
  double squares = INFINITY;
};

/// x and y are F^-alpha and D^-beta. No loss is below zero, so neither is E.
Candidate with_exponents(double alpha, const Values& x, double beta, const Values& y, const Values& loss) {
  auto [a, k] = regress(x - mean(x), y - mean(y), loss);
  const double e = mean(loss - a * x - k * y);
  if (e < 0) std::tie(a, k) = regress(x, y, loss);
  const Values off = loss - std::max(e, 0.0) - a * x - k * y;
  return {{std::max(e, 0.0), a, alpha, k, beta}, (off * off).sum()};
}

/// Searches a grid of exponents, and then ever finer ones around its best point.
Candidate least_squares(const Values& flops, const Values& tokens, const Values& loss) {
  constexpr int kSteps = 4, kRounds = 30;
  Candidate best{{.alpha = 0.3, .beta = 0.3}};
  for (int round = 0; round < kRounds; ++round) {
    const auto powers = [&](const Values& of, double centre) {
      std::vector<std::pair<double, Values>> all;
      for (int i = -kSteps; i <= kSteps; ++i) {
        const double exponent =
            std::clamp(centre * std::exp(i * 0.7 * std::pow(0.65, round)), kLeastExponent, kMostExponent);
        all.emplace_back(exponent, std::pow(of, -exponent));
      }
      return all;
    };
    const auto of_tokens = powers(tokens, best.law.beta);
    for (const auto& [alpha, x] : powers(flops, best.law.alpha)) {
      for (const auto& [beta, y] : of_tokens) {
        if (const Candidate next = with_exponents(alpha, x, beta, y, loss); next.squares < best.squares) best = next;
      }
    }
  }
  return best;
}

void check_design(const Values& flops, const Values& tokens) {
  if (distinct(flops) < 3) refuse("it takes three distinct model sizes, and there are {}", distinct(flops));
  if (distinct(tokens) < 3) refuse("it takes three distinct token budgets, and there are {}", distinct(tokens));
  const auto differs = [&](std::size_t i, std::size_t j) {
    return distinct({flops[i], flops[j]}) + distinct({tokens[i], tokens[j]}) > 2;
  };
  std::vector<std::size_t> cells;
  for (std::size_t i = 0; i < flops.size(); ++i) {
    if (std::ranges::all_of(cells, [&](std::size_t j) { return differs(i, j); })) cells.push_back(i);
  }
  if (cells.size() <= kParameters)
    refuse("it takes six distinct pairs of size and budget, and there are {}", cells.size());
  const Values x = std::log(flops) - mean(std::log(flops)), y = std::log(tokens) - mean(std::log(tokens));
  if (std::abs(mean(x * y)) > 0.98 * std::sqrt(mean(x * x) * mean(y * y)))
    refuse("size and budget grow together, so their effects cannot be told apart; give each size several budgets");
}

/// In `rising` of the resampled laws, this term does not fall.
void check_term(const char* what, double factor, double exponent, std::ptrdiff_t rising) {
  if (!(factor > 0) || rising > ScalingFit::kResamples / 40)
    refuse("the loss does not fall with {} beyond its noise", what);
  if (exponent <= kLeastExponent || exponent >= kMostExponent)
    refuse("no exponent from {} to {} fits how the loss falls with {}", kLeastExponent, kMostExponent, what);
}

}  // namespace

double ScalingLaw::loss(double flops, double tokens) const {
  return e + a * std::pow(flops, -alpha) + k * std::pow(tokens, -beta);
}

ScalingPoint ScalingLaw::optimum(double compute) const {
  const double flops =
      std::pow(alpha * a / (beta * k), 1 / (alpha + beta)) * std::pow(compute / 3, beta / (alpha + beta));
  return {flops, compute / 3 / flops, loss(flops, compute / 3 / flops)};
}

// Along the optimum, L - E is a power of the compute.
double ScalingLaw::compute_for(double wanted) const {
  constexpr double kAnywhere = 1e15;
  if (wanted <= e) return INFINITY;
  return kAnywhere * std::pow((optimum(kAnywhere).loss - e) / (wanted - e), 1 / alpha + 1 / beta);
}

ScalingFit::ScalingFit(std::span<const ScalingPoint> points, unsigned seed) {
  const Values flops = column(points, &ScalingPoint::flops), tokens = column(points, &ScalingPoint::tokens),
               losses = column(points, &ScalingPoint::loss);
  check_design(flops, tokens);
  least_ = {flops.min(), tokens.min()};
  most_ = {flops.max(), tokens.max()};
  const Candidate best = least_squares(flops, tokens, losses);
  law = best.law;
  const auto count = static_cast<double>(points.size());
  residual = std::sqrt(best.squares / (count - kParameters));

  // Residuals are smaller than the noise, by the parameters that were fitted to it.
  const Values fitted = law.e + law.a * std::pow(flops, -law.alpha) + law.k * std::pow(tokens, -law.beta);
  const Values noise = (losses - fitted) * std::sqrt(count / (count - kParameters));
  resampled.resize(kResamples);
#pragma omp parallel for
  for (int draw = 0; draw < kResamples; ++draw) {
    Values again = fitted;
    for (std::size_t i = 0; i < again.size(); ++i)
      again[i] += noise[Random(seed).split(draw).below(i, std::ssize(points))];
    resampled[draw] = least_squares(flops, tokens, again).law;
  }
  const auto rising = [&](double ScalingLaw::* factor) {
    return std::ranges::count_if(resampled, [&](const ScalingLaw& l) { return !(l.*factor > 0); });
  };
  check_term("size", law.a, law.alpha, rising(&ScalingLaw::a));
  check_term("tokens", law.k, law.beta, rising(&ScalingLaw::k));
}

bool ScalingFit::extrapolates(const ScalingPoint& p) const {
  const bool inside =
      p.flops >= least_.flops && p.flops <= most_.flops && p.tokens >= least_.tokens && p.tokens <= most_.tokens;
  return !inside;
}

}  // namespace rondo
