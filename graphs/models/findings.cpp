#include "graphs/models/findings.hpp"

namespace rondo {

void add_judge(const ModelPass& m, ops::Judge judge, int k, const Tensor& state) {
  judge.k = k;
  judge.state = state;
  if (state && m.config.decider && k >= 2 && k < m.deepest) {
    judge.decider_w = m.parameters["decider.w"].value.row_range(k - 2, 1);
    judge.decider_b = m.parameters["decider.b"].value.col_range(k - 2, 1);
  }
  m.pass.program.add("judge", judge);
}

void measure_depths(const ModelPass& model, const Predictions& predictions, const Tensor& targets,
                    const Tensor& findings) {
  const auto& [embedded, states, outputs, products] = predictions;
  const int depth = states.rows / targets.cols;
  const FindingRows rows{depth};
  for (int k = 1; k <= depth; ++k)
    add_judge(model, {k, outputs, products, targets, findings}, k, states.slice(k - 1, depth));
  Program& program = model.pass.program;
  program.add("moves", ops::Moves{depth, model.deepest, embedded, states, outputs,
                                  findings.row_range(rows.facts(), depth * ops::kMoves)});
  program.add(
      "readout",
      ops::Readout{{depth, depth + 1}, outputs, products, targets, findings.row_range(rows.loss_alone(1), depth)});
}

void keep_logits(const ModelPass& model, const Predictions& predictions, const Tensor& targets, const Tensor& logits) {
  const int depth = predictions.states.rows / targets.cols;
  const Tensor facts = make_tensor("facts", DType::f32, FindingRows{depth}.facts(), targets.cols);
  add_judge(model, {depth, predictions.outputs, predictions.products, targets, facts, logits}, depth, {});
}

}  // namespace rondo
