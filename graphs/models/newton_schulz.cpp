// A step is X = P X, where P = a + b R + c R^2 and R = X X^T. The next R is P R P, so several steps can run on the
// small square R alone, collecting their Ps in Q, and touch the wide X only twice. Rounding leaves R with slightly
// negative eigenvalues, which grow twelvefold a step, so R is taken afresh from X after two steps and then every three.
#include "graphs/models/newton_schulz.hpp"

#include <algorithm>

#include "kernels/gemm_chain/gemm_chain.hpp"

namespace rondo {
namespace {

constexpr float kA = 3.4445F;
constexpr float kB = -4.7750F;
constexpr float kC = 2.0315F;

bool tall(const Tensor& x) { return x.rows > x.cols; }

/// Matrices with the same shorter side, whose squares make one batch.
class Group {
 public:
  Group(std::vector<ops::Gemm>& products, Constants& constants, int side, std::vector<ScaledMatrix> members)
      : products_(products), members_(std::move(members)), count_(static_cast<int>(members_.size())), side_(side) {
    identity_ = constants.get("identity", dtype(), count_ * side, side,
                              [side](int row, int col) { return row % side == col ? 1.0F : 0.0F; });
  }

  void iterate(int steps) {
    std::vector<Tensor> x;
    for (const ScaledMatrix& member : members_) x.push_back(member.matrix);
    for (int run = 2; steps > 0; run = std::min(steps, 3)) {
      steps -= run;
      const Tensor q = collect(gram(x), run);
      for (int i = 0; i < count_; ++i) {
        const Tensor next = steps == 0 ? members_[i].matrix : make_tensor("muon.x", dtype(), x[i].rows, x[i].cols);
        const Tensor own = q.slice(i, count_);
        products_.push_back(ops::Gemm{.a = tall(x[i]) ? x[i] : own,
                                      .b = tall(x[i]) ? ops::transpose(own) : x[i],
                                      .out = next,
                                      .alpha = steps == 0 ? members_[i].scale : 1});
        x[i] = next;
      }
    }
  }

 private:
  [[nodiscard]] DType dtype() const { return members_.front().matrix.dtype; }
  [[nodiscard]] Tensor squares() const { return make_tensor("muon.square", dtype(), count_ * side_, side_); }

  Tensor gram(const std::vector<Tensor>& x) {
    Tensor r = squares();
    for (int i = 0; i < count_; ++i) {
      products_.push_back(
          ops::Gemm{.a = {x[i], tall(x[i])}, .b = {x[i], !tall(x[i])}, .out = r.slice(i, count_), .symmetric = true});
    }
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

}  // namespace

void orthogonalize(Program& program, Constants& constants, const std::vector<ScaledMatrix>& matrices, int steps) {
  require(steps >= 3, "the result is not written by the run that reads the input");
  std::map<int, std::vector<ScaledMatrix>> by_side;
  for (const ScaledMatrix& m : matrices) by_side[std::min(m.matrix.rows, m.matrix.cols)].push_back(m);
  ops::GemmChain chain{
      .counters = make_tensor("muon.counters", DType::i32, 1, ops::GemmChain::kCounters, Residence::persistent)};
  for (auto& [side, members] : by_side) {
    std::ranges::stable_sort(members, std::greater{},
                             [](const ScaledMatrix& m) { return m.matrix.size(); });  // slowest first
    Group(chain.products, constants, side, std::move(members)).iterate(steps);
  }
  program.add("muon.newton_schulz", std::move(chain));
}

}  // namespace rondo
