#include "graphs/models/optimizer.hpp"

#include <set>

#include "graphs/models/newton_schulz.hpp"

namespace rondo {

Optimizer::Optimizer(const OptimizerConfig& config, const Parameters& parameters)
    : config_(config), parameters_(parameters), muon_rows_(config.muon ? parameters.first_row(Role::other_matrix) : 0) {
  const int rows = parameters.values.rows;
  first_ = make_flat("the first moments", DType::f32, rows);
  second_ = make_flat("the second moments", DType::f32, rows - muon_rows_);
  count_ = make_tensor("Adam's count", DType::f32, 1, 1, Residence::persistent);
  sums_ = parameters.sums.col_range(0, parameters.first_row(Role::apart));
}

void Optimizer::measure_rows(Program& program) const {
  std::set<Index> measured;
  for (const Op& op : program.ops()) {
    for (const Tensor& written : op.footprint.writes) {
      if (written.buffer == sums_.buffer) measured.insert(written.offset);
    }
  }
  const auto wanted = [&](const Parameter& p) {
    return p.first_row < sums_.cols && !measured.contains(p.squares.offset);
  };
  for (const auto& [begin, end] : parameters_.stretches(wanted)) {
    const Tensor momentum = begin < muon_rows_ ? first_.row_range(begin, std::min(end, muon_rows_) - begin) : Tensor{};
    program.add("clip", ops::RowProducts{parameters_.gradients.row_range(begin, end - begin), momentum,
                                         sums_.col_range(begin, end - begin)});
  }
}

std::vector<const Parameter*> Optimizer::muon_matrices() const {
  std::vector<const Parameter*> matrices;
  for (const Parameter& parameter : parameters_.all()) {
    if (parameter.first_row < muon_rows_) matrices.push_back(&parameter);
  }
  return matrices;
}

ops::WeightUpdate Optimizer::update_of(const Step& step, int begin, int end, bool decayed) const {
  return {.verdict = step.verdict,
          .rate = step.rate,
          .weight_decay = decayed ? static_cast<float>(config_.weight_decay) : 0,
          .weights = parameters_.values.row_range(begin, end - begin),
          .rounded = parameters_.rounded ? parameters_.rounded.row_range(begin, end - begin) : Tensor{}};
}

void Optimizer::append(Program& program, Constants& constants, const Step& step) const {
  const int rows = parameters_.values.rows;
  const int apart = parameters_.first_row(Role::apart);
  ops::GradientNorm norm{
      .constants = config_, .sums = sums_, .losses = step.losses, .count = count_, .verdict = step.verdict};
  const std::vector<const Parameter*> matrices = muon_matrices();
  if (!matrices.empty()) {
    std::vector<int> starts{0};
    for (const Parameter* stack : matrices) {
      const int each = (stack->end_row - stack->first_row) / stack->spec.matrices();
      for (int i = 0; i < stack->spec.matrices(); ++i) starts.push_back(starts.back() + each);
      require(starts.back() == stack->end_row, "each matrix with Muon has flat rows of its own");
    }

    norm.starts = constants.get("muon.starts", DType::i32, 1, static_cast<int>(starts.size()),
                                [starts](int, int i) { return static_cast<float>(starts[i]); });
    norm.scales = make_tensor("muon.scales", DType::f32, 1, muon_rows_);
  }
  measure_rows(program);
  program.add("clip", norm);

  const int undecayed = parameters_.first_row(Role::undecayed);
  for (const auto& [begin, end] :
       {std::pair{muon_rows_, undecayed}, std::pair{undecayed, apart}, std::pair{apart, rows}}) {
    if (begin == end) continue;
    program.add("adamw", ops::AdamW{.constants = config_,
                                    .gradients = parameters_.gradients.row_range(begin, end - begin),
                                    .first = first_.row_range(begin, end - begin),
                                    .second = second_.row_range(begin - muon_rows_, end - begin),
                                    .update = update_of(step, begin, end, begin < undecayed),
                                    .clipped = begin < apart});
  }
  if (matrices.empty()) return;

  // Its entries are small and its errors are amplified, so fp16 serves several times better than bf16.
  const Tensor direction = make_flat("muon.direction", program.precision(DType::f16), muon_rows_, Residence::transient);
  program.add("muon.direction",
              ops::MuonDirection{config_, step.verdict, norm.scales, parameters_.gradients.row_range(0, muon_rows_),
                                 first_.row_range(0, muon_rows_), direction});
  std::vector<ScaledMatrix> directions;
  for (const Parameter* matrix : matrices) {
    const double longer = std::max(matrix->spec.shape.end()[-2], matrix->spec.shape.back());
    directions.push_back({matrix->in(direction).padded(), static_cast<float>(config_.muon_scale * std::sqrt(longer)),
                          matrix->spec.matrices()});
  }
  orthogonalize(program, constants, directions, config_.newton_schulz_steps);
  program.add("muon.update", ops::MuonUpdate{direction, update_of(step, 0, muon_rows_, true)});
}

std::vector<StateTensor> Optimizer::state() const {
  std::vector<StateTensor> all{{"optimizer.count", {1}, count_}};
  for (const Parameter& p : parameters_.all()) {
    all.push_back({"optimizer.first." + p.spec.name, p.spec.shape, p.unpadded(p.in(first_))});
    if (p.first_row >= muon_rows_)
      all.push_back({"optimizer.second." + p.spec.name, p.spec.shape, p.unpadded(p.in(second_, muon_rows_))});
  }
  return all;
}

}  // namespace rondo
