// A step is X = P X, where P = a + b R + c R^2 and R = X X^T. The next R is P R P, so several steps can run on the
// small square R alone, collecting their Ps in Q, and touch the wide X only twice. Rounding leaves R with slightly
// negative eigenvalues, which grow twelvefold a step, so R is taken afresh from X after two steps and then every three.
#include "graphs/models/newton_schulz.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/gemm_chain/gemm_chain.hpp"

namespace rondo {
namespace {

constexpr float kA = 3.4445F;
constexpr float kB = -4.7750F;
constexpr float kC = 2.0315F;

/// In one op. More would not fit one launch, and would hold their squares in memory all at once.
constexpr int kMostMatrices = 64;

bool tall(const ScaledMatrix& m) { return m.matrix.rows / m.count > m.matrix.cols; }

int count_of(const std::vector<ScaledMatrix>& matrices) {
  return std::accumulate(matrices.begin(), matrices.end(), 0,
                         [](int sum, const ScaledMatrix& m) { return sum + m.count; });
}

/// Matrices with the same shorter side, whose squares make one batch.
class Group {
 public:
  Group(std::vector<ops::Gemm>& products, Constants& constants, int side, std::vector<ScaledMatrix> members)
      : products_(products), members_(std::move(members)), count_(count_of(members_)), side_(side) {
    identity_ = constants.identities(dtype(), side, count_);
  }

  void iterate(int steps) {
    std::vector<Tensor> x;
    for (const ScaledMatrix& member : members_) x.push_back(member.matrix);
    for (int run = 2; steps > 0; run = std::min(steps, 3)) {
      steps -= run;
      const Tensor q = collect(gram(x), run);
      for_members(q, [&](const ScaledMatrix& m, std::size_t i, const Tensor& own) {
        const Tensor next = steps == 0 ? m.matrix : make_tensor("muon.x", dtype(), x[i].rows, x[i].cols);
        products_.push_back(ops::Gemm{.a = tall(m) ? x[i] : own,
                                      .b = tall(m) ? ops::transpose(own) : x[i],
                                      .out = next,
                                      .alpha = steps == 0 ? m.scale : 1,
                                      .batch = m.count});
        x[i] = next;
      });
    }
  }

 private:
  [[nodiscard]] DType dtype() const { return members_.front().matrix.dtype; }
  [[nodiscard]] Tensor squares() const { return make_tensor("muon.square", dtype(), count_ * side_, side_); }

  /// Visits each member with its index and its part of `all_squares`.
  template <class Visit>
  void for_members(const Tensor& all_squares, Visit visit) const {
    int first = 0;
    for (std::size_t i = 0; i < members_.size(); first += members_[i++].count)
      visit(members_[i], i, all_squares.row_range(first * side_, members_[i].count * side_));
  }

  Tensor gram(const std::vector<Tensor>& x) {
    Tensor r = squares();
    for_members(r, [&](const ScaledMatrix& m, std::size_t i, const Tensor& own) {
      products_.push_back(
          ops::Gemm{.a = {x[i], tall(m)}, .b = {x[i], !tall(m)}, .out = own, .batch = m.count, .symmetric = true});
    });
    return r;
  }

  /// alpha * left * right + beta * right, which is symmetric since all are polynomials in one R.
  Tensor product(const Tensor& left, const Tensor& right, float alpha, float beta) {
    Tensor out = squares();
    products_.push_back(ops::Gemm{left, right, out, right, alpha, beta, count_, true});
    return out;
  }

  /// The product of the Ps of `steps` steps from `r` on.
  Tensor collect(Tensor r, int steps) {
    Tensor q = identity_;
    for (int step = 1;; ++step) {
      const Tensor z = product(r, r, kC, kB);  // P - a
      if (step == steps) return product(z, q, 1, kA);
      const Tensor half_way = product(z, r, 1, kA);
      q = product(z, q, 1, kA);
      r = product(z, half_way, 1, kA);
    }
  }

  std::vector<ops::Gemm>& products_;
  std::vector<ScaledMatrix> members_;
  int count_, side_;
  Tensor identity_;
};

void add_chain(Program& program, Constants& constants, const std::vector<ScaledMatrix>& matrices, int steps) {
  std::map<int, std::vector<ScaledMatrix>> by_side;
  for (const ScaledMatrix& m : matrices) by_side[std::min(m.matrix.rows / m.count, m.matrix.cols)].push_back(m);
  ops::GemmChain chain{
      .counters = make_tensor("muon.counters", DType::i32, 1, ops::GemmChain::kCounters, Residence::persistent)};
  for (auto& [side, members] : by_side) {
    std::ranges::stable_sort(members, std::greater{},
                             [](const ScaledMatrix& m) { return m.matrix.size(); });  // slowest first
    Group(chain.products, constants, side, std::move(members)).iterate(steps);
  }
  program.add("muon.newton_schulz", std::move(chain));
}

}  // namespace

void orthogonalize(Program& program, Constants& constants, const std::vector<ScaledMatrix>& matrices, int steps) {
  require(steps >= 3, "the result is not written by the run that reads the input");
  std::vector<ScaledMatrix> single;
  for (const ScaledMatrix& m : matrices) {
    const int rows = m.matrix.rows / m.count;
    for (int first = 0; first < m.count && m.count > 1; first += kMostMatrices) {
      const int count = std::min(m.count - first, kMostMatrices);
      add_chain(program, constants, {{m.matrix.row_range(first * rows, count * rows), m.scale, count}}, steps);
    }
    if (m.count == 1) single.push_back(m);
    if (single.size() == kMostMatrices || (&m == &matrices.back() && !single.empty()))
      add_chain(program, constants, std::exchange(single, {}), steps);
  }
}

}  // namespace rondo
