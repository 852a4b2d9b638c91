#include "graphs/models/workload.hpp"

#include <fmt/core.h>

#include <numeric>

#include "kernels/sums/sums.hpp"
#include "profiling/nvtx.hpp"

namespace rondo {
namespace {

ops::Ring make_ring(const WorkloadSpec& spec) {
  using ops::Ring;
  const auto slots = [](const char* name, DType dtype, int words) {
    return make_tensor(name, dtype, Ring::kSlots, round_up(Ring::kHeaderWords + words, 32), Residence::host);
  };
  const int most_results = ops::kVerdictSize + 2 * LoopedConfig::kDepthLimit * std::max(spec.batch, spec.accumulate);
  return {slots("the input ring", DType::i32, spec.batch * spec.accumulate * (spec.seq_len + 1)),
          slots("the result ring", DType::f32, most_results),
          make_tensor("the ring's counter", DType::i32, 1, 1, Residence::persistent)};
}

}  // namespace

Workload::Workload(WorkloadSpec spec, Backend backend)
    : spec_(std::move(spec)),
      backend_(backend),
      parameters_(looped_parameters(spec_.model), backend),
      optimizer_(spec_.optimizer, parameters_),
      ring_(make_ring(spec_)) {
  const profiling::Range range("plan");
  for (const int depth : spec_.depths) steps_.emplace(depth, make_step(depth));
  if (spec_.score_depth > 0) scoring_ = make_scoring();
  plan_ = plan_memory(programs(), {}, spec_.plan);
}

ops::Receive Workload::begin(Job& job, int rows) const {
  ops::Receive receive{.ring = ring_,
                       .seq_len = spec_.seq_len,
                       .tokens = make_tensor("tokens", DType::i32, 1, rows * spec_.seq_len),
                       .targets = make_tensor("targets", DType::i32, 1, rows * spec_.seq_len),
                       .rate = make_tensor("rate", DType::f32, 1, 1)};
  job.program.add("receive", receive);
  job.input_ids = rows * (spec_.seq_len + 1);
  return receive;
}

void Workload::end(Job& job, const Tensor& results) const {
  job.program.add("send", ops::Send{ring_, results});
  job.results = results.cols;
}

// The results are the optimizer's verdict, then each micro-batch's share of the mean loss of each readout.
Job Workload::make_step(int depth) {
  Job job{Program(fmt::format("depth {}", depth), backend_)};
  const ops::Receive input = begin(job, spec_.batch * spec_.accumulate);
  const ops::Readouts readouts = training_readouts(depth);
  const int tokens = spec_.batch * spec_.seq_len;
  const Tensor results = make_tensor("results", DType::f32, 1, ops::kVerdictSize + spec_.accumulate * readouts.count());
  const Tensor losses = results.col_range(ops::kVerdictSize, spec_.accumulate * readouts.count());
  std::vector<float> weights;
  for (const double weight : objective_weights(spec_.model, depth))
    weights.push_back(static_cast<float>(weight / input.tokens.cols));

  if (spec_.keep_logits)
    job.logits = make_tensor("logits", DType::f32, input.tokens.cols, spec_.model.vocab, Residence::persistent);

  for (int micro = 0; micro < spec_.accumulate; ++micro) {
    Pass pass(job.program, constants_,
              {.accumulate = micro > 0, .stack_weight_gradients = spec_.stack_weight_gradients});
    const layers::Objective objective{readouts, input.targets.col_range(micro * tokens, tokens), weights,
                                      job.logits ? job.logits.slice(micro, spec_.accumulate) : Tensor{}};
    const Tensor nats =
        looped_losses(pass, spec_.model, parameters_,
                      {input.tokens.col_range(micro * tokens, tokens), spec_.seq_len, depth, objective});
    job.program.add("loss", ops::SumRows{nats, losses.col_range(micro * readouts.count(), readouts.count()),
                                         1 / static_cast<float>(input.tokens.cols)});
    pass.backward();
  }
  optimizer_.append(job.program, constants_, {losses, input.rate, results.col_range(0, ops::kVerdictSize)});
  end(job, results);
  return job;
}

StepResult Workload::step_result(int depth, std::span<const float> values) const {
  const ops::Readouts readouts = training_readouts(depth);
  std::vector<double> losses(readouts.count());
  for (std::size_t i = ops::kVerdictSize; i < values.size(); ++i)
    losses[(i - ops::kVerdictSize) % losses.size()] += values[i];
  return {
      .objective = std::inner_product(losses.begin(), losses.end(), objective_weights(spec_.model, depth).begin(), 0.0),
      .loss = losses[readouts.index_of_mean(depth)],
      .iteration_losses = {losses.begin(), losses.begin() + depth},
      .gradient_norm = values[ops::kGradientNorm],
      .skipped = values[ops::kSkipped] != 0};
}

// The results are the nats of each row, readout by readout.
Job Workload::make_scoring() {
  Job job{Program("scoring", backend_)};
  const ops::Receive input = begin(job, spec_.batch);
  Pass pass(job.program, constants_, {.training = false});
  const Tensor nats =
      looped_losses(pass, spec_.model, parameters_,
                    {input.tokens, spec_.seq_len, spec_.deepest_trained, {scoring_readouts(), input.targets}});
  const Tensor results = make_tensor("results", DType::f32, 1, nats.rows * spec_.batch);
  job.program.add("loss", ops::SumRows{nats.reshaped(results.cols, spec_.seq_len), results});
  end(job, results);
  return job;
}

RowScores Workload::row_scores(std::span<const float> values) const {
  const auto rows_of = [&](int readout) {
    const auto rows = values.subspan(static_cast<std::size_t>(readout) * spec_.batch, spec_.batch);
    return std::vector<float>(rows.begin(), rows.end());
  };
  RowScores scores;
  for (int k = 1; k <= spec_.score_depth; ++k) {
    scores.mean.push_back(rows_of(scoring_readouts().index_of_mean(k)));
    scores.alone.push_back(rows_of(k - 1));
  }
  return scores;
}

std::vector<StateTensor> Workload::weights() const {
  std::vector<StateTensor> all;
  for (const Parameter& parameter : parameters_.all()) all.push_back(parameter.state());
  return all;
}

std::vector<StateTensor> Workload::state() const {
  std::vector<StateTensor> all = weights();
  std::ranges::move(optimizer_.state(), std::back_inserter(all));
  return all;
}

std::vector<const Program*> Workload::programs() const {
  std::vector<const Program*> all;
  for (const auto& [depth, job] : steps_) all.push_back(&job.program);
  if (scoring_) all.push_back(&scoring_->program);
  return all;
}

}  // namespace rondo
