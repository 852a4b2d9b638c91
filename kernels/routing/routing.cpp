#include "kernels/routing/routing.hpp"

#include <numeric>
#include <span>

#include "kernels/routing/parts.hpp"

namespace rondo::ops {
namespace {

std::vector<float> probabilities(cpu::In logits, int token) {
  std::vector<float> p(logits[token], logits[token] + logits.cols);
  cpu::softmax(p.data(), logits.cols);
  return p;
}

/// Of equal logits, the first wins. A NaN ranks last, so that a step that will be skipped still has valid routes.
void pick(const float* logits, int experts, std::span<int> picks) {
  std::vector<int> order(experts);
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](int e) { return std::pair{std::fmin(-logits[e], INFINITY), e}; };
  std::ranges::partial_sort_copy(order, picks, {}, key, key);
}

/// Lays out groups of `counts` slots, all empty as yet, and returns each expert's first.
std::vector<int> lay_out(const Routes& routes, std::span<const int> counts) {
  const View<int> groups = routes.groups, bands = routes.bands;
  const View<int> token_of = routes.token_of;
  for (int slot = 0; slot < token_of.cols; ++slot) token_of[0][slot] = slot % routes.picks.rows;
  cpu::clear(routes.weight_of);
  std::vector<int> firsts;
  const auto end_of = [&](int e) { return firsts[e] + round_up(counts[e], Routes::kStep); };
  int band = 0;
  for (int e = 0; e < groups.cols; ++e) {
    for (firsts.push_back(band * Routes::kBand); band * Routes::kBand < end_of(e); ++band) {
      bands[Routes::kExpert][band] = e;
      bands[Routes::kEnd][band] = end_of(e);
    }
  }
  bands[Routes::kFirst][0] = band;
  const std::span by_load(groups[Routes::kExpert], groups.cols);
  std::iota(by_load.begin(), by_load.end(), 0);
  std::ranges::stable_sort(by_load, std::greater{}, [&](int e) { return end_of(e) - firsts[e]; });
  std::ranges::transform(by_load, groups[Routes::kFirst], [&](int e) { return firsts[e]; });
  std::ranges::transform(by_load, groups[Routes::kEnd], end_of);
  return firsts;
}

}  // namespace

Routes::Routes(int tokens, int experts, int active)
    : picks(make_tensor("routes.picks", DType::i32, tokens, active)),
      slot_of(make_tensor("routes.slot_of", DType::i32, tokens, active)),
      groups(make_tensor("routes.groups", DType::i32, kTableRows, experts)) {
  require(active <= experts && experts <= kMostExperts, "a token picks among few enough experts");
  const Index most_bands = std::min(picks.size(), picks.size() / kBand + experts);
  const Tensor all = make_tensor("the experts' slots", DType::i32, static_cast<int>(most_bands), kBand);
  token_of = all.reshaped(1, static_cast<int>(all.size()));
  weight_of = make_tensor("routes.weight_of", DType::f32, 1, slots());
  bands = make_tensor("routes.bands", DType::i32, kTableRows, all.rows);
}

Route::Route(Tensor router_logits, int active)
    : logits(std::move(router_logits)),
      routes(logits.rows, logits.cols, active),
      tallies(make_tensor("routes.tallies", DType::f32, 2 * logits.cols, ceil_div(logits.rows, stretch()))),
      weights(make_tensor("routes.weights", DType::f32, logits.rows, active)) {}

// A block takes each, and reads the tallies of all others.
int Route::stretch() const { return round_up(ceil_div(logits.rows, 128), 32); }

Footprint Route::footprint() const {
  Footprint touched{.reads = {logits}, .writes = routes.all()};
  touched.writes.insert(touched.writes.end(), {tallies, weights});
  return touched;
}

void Route::run() const {
  const cpu::In z = logits;
  const cpu::Out tally = tallies, weight = weights;
  const View<int> picks = routes.picks, slot_of = routes.slot_of;
  cpu::clear(tally);
#pragma omp parallel for
  for (int part = 0; part < tally.cols; ++part) {
    for (int token = part * stretch(); token < std::min((part + 1) * stretch(), z.rows); ++token) {
      pick(z[token], z.cols, std::span(picks[token], picks.cols));
      for (int i = 0; i < picks.cols; ++i) {
        weight[token][i] = z[token][picks[token][i]];
        ++tally[picks[token][i]][part];
      }
      cpu::softmax(weight[token], picks.cols);
      const std::vector<float> p = probabilities(z, token);
      for (int e = 0; e < z.cols; ++e) tally[z.cols + e][part] += p[e];
    }
  }
  std::vector<int> counts(z.cols);
  for (int e = 0; e < z.cols; ++e) counts[e] = static_cast<int>(std::reduce(tally[e], tally[e] + tally.cols));
  std::vector<int> next = lay_out(routes, counts);
  int* token_of = View<int>(routes.token_of)[0];
  float* weight_of = cpu::Out(routes.weight_of)[0];
  for (int token = 0; token < z.rows; ++token) {
    for (int i = 0; i < picks.cols; ++i) {
      const int slot = slot_of[token][i] = next[picks[token][i]]++;
      token_of[slot] = token;
      weight_of[slot] = weight[token][i];
    }
  }
}

Footprint RouteBackward::footprint() const {
  return {.reads = {logits, routes.picks, routes.slot_of, routes.weight_of, d_log_weights, pressure},
          .writes = {d_logits}};
}

void RouteBackward::run() const {
  const cpu::In z = logits, parts = d_log_weights, weight_of = routes.weight_of, slopes = pressure;
  const View<const int> picks = routes.picks, slot_of = routes.slot_of;
  const cpu::Out dz = d_logits;
  cpu::clear(dz);
#pragma omp parallel for
  for (int token = 0; token < z.rows; ++token) {
    const std::vector<float> p = probabilities(z, token);
    const float mean = cpu::dot(p.data(), slopes[0], z.cols);
    for (int e = 0; e < z.cols; ++e) dz[token][e] = p[e] * (slopes[0][e] - mean) / static_cast<float>(z.rows);
    float total = 0;
    for (int i = 0; i < picks.cols; ++i) {
      for (int part = 0; part < parts.rows; ++part) {
        dz[token][picks[token][i]] += parts[part][slot_of[token][i]];
        total += parts[part][slot_of[token][i]];
      }
    }
    for (int i = 0; i < picks.cols; ++i) dz[token][picks[token][i]] -= total * weight_of[0][slot_of[token][i]];
  }
}

void Combine::run() const {
  const cpu::In start = base;
  const cpu::Out result = out;
#pragma omp parallel for
  for (int token = 0; token < result.rows; ++token) {
    for (int col = 0; col < result.cols; ++col) result[token][col] = start ? start[token][col] : 0;
    add_parts(parts, token, result[token]);
  }
}

void Balance::run() const {
  const BalanceViews views(*this);
  float sum = 0;
  for (int expert = 0; expert < pressure.cols; ++expert) sum += views.weigh(expert);
  cpu::Out(loss).data[0] = sum;
}

}  // namespace rondo::ops
