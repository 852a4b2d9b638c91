#include "graphs/models/looped_objective.hpp"

#include <numeric>

#include "kernels/moves/moves.hpp"
#include "kernels/sums/sums.hpp"

namespace rondo {
namespace {

constexpr double kShortcutWeight = 0.1;  // of its cross-entropy, and of its pull
constexpr int kCanaryTokens = 256;

}  // namespace

LoopedObjective::LoopedObjective(const ModelConfig& config, const StepShape& step)
    : depth_(step.kind.depth),
      micro_batches_(step.micro_batches),
      decides_(config.decider && depth_ == step.deepest && depth_ > 2) {
  const StepKind kind = step.kind;
  const int first_mean = kind.shortcut > 1 ? kind.shortcut : std::max(depth_, 2);
  readouts_ = {depth_, decides_ ? 2 : first_mean};
  const int full = readouts_.index_of_mean(depth_);
  weights_.resize(readouts_.count());
  std::fill_n(weights_.begin(), depth_, config.iteration_loss_weight / depth_);
  weights_[full] += 1 - config.iteration_loss_weight;
  if (kind.shortcut > 0) {
    weights_[readouts_.index_of_mean(kind.shortcut)] += kShortcutWeight;
    pulls_.push_back({.from = readouts_.index_of_mean(kind.shortcut), .toward = full});
    weights_.push_back(kShortcutWeight);
  }
  if (config.anchor_weight > 0 && depth_ == step.deepest && depth_ > 1) {
    pulls_.push_back({.from = full, .toward = 0});
    weights_.push_back(config.anchor_weight);
  }
}

// The figures: each micro-batch's share of each mean loss; the mean moves; each micro-batch's share of the decider's
// loss.
int LoopedObjective::figures() const { return losses() + depth_ * ops::kMoves + (decides_ ? micro_batches_ : 0); }

void LoopedObjective::append(const ModelPass& model, const MicroBatch& batch, const Tensor& report) const {
  Pass& pass = model.pass;
  const Parameters& p = model.parameters;
  const Predictions trajectory = Block(model).iterate(batch.tokens, depth_);
  const Tensor& states = trajectory.states;
  for (int n = depth_; n < model.config.max_depth; ++n) pass.leave_unused(p["iter_embed"].row(n));
  const Tensor outputs = layers::linear(pass, "out_proj", states, p["out_proj"]);

  const int tokens = batch.tokens.cols;
  const float share = 1 / static_cast<float>(micro_batches_ * tokens);
  layers::Scoring objective{.readouts = readouts_, .targets = batch.targets, .logits = batch.logits, .pulls = pulls_};
  for (const double weight : weights_) objective.weights.push_back(static_cast<float>(weight) * share);
  const Tensor nats = layers::readout(pass, outputs, p["final_norm"], p["head"], objective);
  pass.program.add("loss", ops::SumRows{nats, report.col_range(batch.index * nats.rows, nats.rows), share});

  if (batch.index == 0) {
    const Tensor moves = make_tensor("moves", DType::f32, depth_ * ops::kMoves, std::min(tokens, kCanaryTokens));
    pass.program.add("canary", ops::Moves{depth_, depth_, trajectory.embedded, states, outputs, moves});
    pass.program.add("canary.mean",
                     ops::SumRows{moves, report.col_range(losses(), moves.rows), 1 / static_cast<float>(moves.cols)});
  }
  if (decides_) {
    const float weight = share * static_cast<float>(model.seq_len) / static_cast<float>(depth_ - 2);
    const Tensor each = layers::decider(pass, states, nats.row_range(depth_, depth_ - 1), model.seq_len,
                                        {p["decider.w"], p["decider.b"]}, weight);
    pass.program.add("decider.loss",
                     ops::SumRows{each, report.col_range(losses() + depth_ * ops::kMoves + batch.index, 1), weight});
  } else if (model.config.decider) {
    for (const char* name : {"decider.w", "decider.b"}) pass.leave_unused(p[name]);
  }
}

StepResult LoopedObjective::read(std::span<const float> report) const {
  std::vector<double> means(weights_.size());
  for (int i = 0; i < losses(); ++i) means[i % means.size()] += report[i];
  StepResult result{.objective = std::inner_product(means.begin(), means.end(), weights_.begin(), 0.0),
                    .loss = means[readouts_.index_of_mean(depth_)],
                    .iteration_losses = {means.begin(), means.begin() + depth_}};
  for (int n = 0; n < depth_; ++n)
    result.displacements.push_back(report[losses() + n * ops::kMoves + ops::kDisplacement]);
  if (decides_)
    result.objective += result.decider_loss.emplace(std::accumulate(report.end() - micro_batches_, report.end(), 0.0));
  return result;
}

}  // namespace rondo
