#include "graphs/models/workload.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "kernels/collective/average.hpp"
#include "profiling/nvtx.hpp"

namespace rondo {

Workload::Workload(WorkloadSpec spec, Backend backend)
    : spec_(std::move(spec)),
      backend_(backend),
      family_(spec_.model.looped() ? looped_family() : moe_family()),
      parameters_(family_.parameters(spec_.model, spec_.optimizer.muon), backend),
      optimizer_(spec_.optimizer, parameters_),
      steps_(make_objectives()),
      ring_(make_ring()) {
  const profiling::Range range("plan");
  for (auto& [kind, step] : steps_) step.job = make_step(kind, *step.objective);
  if (spec_.score_depth > 0) scoring_ = make_scoring(false);
  if (spec_.score_depth > 0 && spec_.token_rule != ops::ExitRule::none) exiting_ = make_scoring(true);
  if (const auto& decoding = spec_.decoding) {
    decoding_state_.emplace(spec_.batch, spec_.model.vocab, decoding->capacity);
    for (const int depth : decoding->depths) decoding_.emplace(depth, make_decoding(depth));
    if (decoding->exits) decoding_.emplace(kWithExits, make_decoding(kWithExits));
  }
  plan_ = plan_memory(programs(), std::array{parameters_.values}, spec_.plan);
}

std::map<StepKind, Workload::Step> Workload::make_objectives() const {
  std::map<StepKind, Step> steps;
  for (const int depth : spec_.depths) {
    for (int shortcut = 1; shortcut < (spec_.model.dual_trajectory ? depth : 2); ++shortcut) {
      const StepKind kind = kind_of(depth, shortcut);
      steps[kind].objective =
          family_.objective(spec_.model, {kind, spec_.deepest_trained, spec_.accumulate, spec_.seq_len});
    }
  }
  return steps;
}

ops::Ring Workload::make_ring() const {
  using ops::Ring;
  const auto slots = [](const char* name, DType dtype, int words) {
    return make_tensor(name, dtype, Ring::kSlots, round_up(Ring::kHeaderWords + words, 32), Residence::host);
  };
  const FindingRows findings{std::max(spec_.score_depth, spec_.deepest_trained)};
  int ids = spec_.batch * spec_.accumulate * (spec_.seq_len + 1);
  int results = spec_.score_depth > 0 ? findings.of_measuring() * spec_.batch * spec_.seq_len : 0;
  for (const auto& [kind, step] : steps_) results = std::max(results, ops::kVerdictSize + step.objective->figures());
  if (spec_.decoding) {
    ids = 2 * DecodingSpec::kRun * spec_.batch;
    results = (findings.of_exiting() + DecodingSpec::kRun) * spec_.batch;
  }
  return {slots("the input ring", DType::i32, ids), slots("the result ring", DType::f32, results),
          make_tensor("the ring's counter", DType::i32, 1, 1, Residence::persistent)};
}

ops::Receive Workload::begin(Job& job, int rows, int seq_len) const {
  ops::Receive receive{.ring = ring_,
                       .seq_len = seq_len,
                       .tokens = make_tensor("tokens", DType::i32, 1, rows * seq_len),
                       .targets = make_tensor("targets", DType::i32, 1, rows * seq_len),
                       .rate = make_tensor("rate", DType::f32, 1, 1)};
  job.program.add("receive", receive);
  job.input_ids = rows * (seq_len + 1);
  return receive;
}

void Workload::end(Job& job, const Tensor& results) const {
  job.results = static_cast<int>(results.size());
  job.program.add("send", ops::Send{ring_, results.reshaped(1, job.results)});
}

// The results are the optimizer's verdict, then the objective's figures.
Job Workload::make_step(StepKind kind, const Objective& objective) {
  Job job{Program(fmt::format("depth {}", kind.depth), backend_)};
  const ops::Receive input = begin(job, spec_.batch * spec_.accumulate, spec_.seq_len);
  const int tokens = spec_.batch * spec_.seq_len;
  const Tensor results = make_tensor("results", DType::f32, 1, ops::kVerdictSize + objective.figures());
  const Tensor figures = results.col_range(ops::kVerdictSize, objective.figures());
  if (spec_.keep_logits)
    job.logits = make_tensor("logits", DType::f32, input.tokens.cols, spec_.model.vocab, Residence::persistent);

  for (int micro = 0; micro < spec_.accumulate; ++micro) {
    Pass pass(job.program, constants_,
              {.accumulate = micro > 0,
               .stack_weight_gradients = spec_.stack_weight_gradients && !spec_.recompute,
               .recompute = spec_.recompute,
               // Muon needs more than squares, and averaging changes them.
               .sums_squares = !spec_.optimizer.muon && spec_.ranks == nullptr});
    objective.append(
        model_in(pass, spec_.seq_len),
        {micro, input.tokens.col_range(micro * tokens, tokens), input.targets.col_range(micro * tokens, tokens),
         job.logits ? job.logits.slice(micro, spec_.accumulate) : Tensor{}},
        figures);
    pass.backward();
  }
  if (spec_.ranks != nullptr) average(job.program, figures);
  optimizer_.append(job.program, constants_,
                    {figures.col_range(0, objective.losses()), input.rate, results.col_range(0, ops::kVerdictSize)});
  end(job, results);
  job.flops = family_.flops != nullptr ? 3 * family_.flops(spec_.model, spec_.seq_len) * input.tokens.cols
                                       : job.program.flops();
  return job;
}

// In the order in which the backward pass finishes the gradients, so that sending them overlaps it.
void Workload::average(Program& program, const Tensor& figures) const {
  std::multimap<std::ptrdiff_t, Tensor> by_last_writer;
  for (const auto& [begin, end] : parameters_.stretches()) {
    const Tensor stretch = parameters_.gradients.row_range(begin, end - begin);
    const auto last = std::find_if(program.ops().rbegin(), program.ops().rend(), [&](const Op& op) {
      return std::ranges::any_of(op.footprint.writes,
                                 [&](const Tensor& t) { return t.buffer == stretch.buffer && overlap(t, stretch); });
    });
    by_last_writer.emplace(program.ops().rend() - last, stretch);
  }
  const Tensor turn = make_tensor("the turn to average", DType::i32, 1, 1, Residence::persistent);
  for (const auto& [writer, stretch] : by_last_writer) program.add("average", ops::Average{spec_.ranks, stretch, turn});
  program.add("average", ops::Average{spec_.ranks, figures, turn});
}

StepResult Workload::step_result(int depth, std::span<const float> values, int shortcut) const {
  StepResult result = steps_.at(kind_of(depth, shortcut)).objective->read(values.subspan(ops::kVerdictSize));
  result.gradient_norm = values[ops::kGradientNorm];
  result.skipped = values[ops::kSkipped] != 0;
  return result;
}

Job Workload::make_scoring(bool exiting) {
  Job job{Program(exiting ? "exiting" : "scoring", backend_)};
  const ops::Receive input = begin(job, spec_.batch, spec_.seq_len);
  Pass pass(job.program, constants_, {.training = false});
  const ModelPass model = model_in(pass, spec_.seq_len);
  const int rows =
      exiting ? FindingRows{spec_.deepest_trained}.of_exiting() : FindingRows{spec_.score_depth}.of_measuring();
  const Tensor findings = make_tensor("findings", DType::f32, rows, input.tokens.cols);
  if (exiting) {
    Block block(model);
    run_with_exits(block,
                   {{spec_.token_rule, spec_.deepest_trained, input.rate}, input.tokens, input.targets, findings});
  } else {
    measure_depths(model, family_.predict(model, input.tokens, spec_.score_depth), input.targets, findings);
  }
  end(job, findings);
  return job;
}

Job Workload::make_decoding(int depth) {
  const bool exits = depth == kWithExits;
  const int bytes = exits ? 1 : DecodingSpec::kRun;
  const int findings = exits ? FindingRows{spec_.deepest_trained}.of_exiting() : 0;
  DecodingState& state = *decoding_state_;
  Job job{Program(exits ? "decoding with exits" : fmt::format("decoding at depth {}", depth), backend_)};
  const ops::Receive input = begin(job, bytes * spec_.batch, 1);
  Pass pass(job.program, constants_, {.training = false, .decodes_few = spec_.batch <= family_.few_rows});
  const ModelPass model = model_in(pass, 1);
  const Tensor results = make_tensor("results", DType::f32, findings + bytes, spec_.batch);
  for (int byte = 0; byte < bytes; ++byte) {
    const Tensor given = input.targets.col_range(byte * spec_.batch, spec_.batch);
    if (exits) {
      DecodingBlock block(model, state);
      run_with_exits(block, {{spec_.token_rule, spec_.deepest_trained, input.rate, input.tokens},
                             state.tokens,
                             given,
                             results,
                             state.logits,
                             true});
    } else {
      keep_logits(model, family_.predict_next(model, state, depth), given, state.logits);
    }
    job.program.add("sample", ops::Sample{spec_.decoding->sampling, state.logits, given, state.position, state.tokens,
                                          results.row_range(findings + byte, 1)});
  }
  end(job, results);
  return job;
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
  for (const auto& [kind, step] : steps_) all.push_back(&step.job.value().program);
  for (const auto& [depth, job] : decoding_) all.push_back(&job.program);
  if (scoring_) all.push_back(&scoring_->program);
  if (exiting_) all.push_back(&exiting_->program);
  return all;
}

}  // namespace rondo
