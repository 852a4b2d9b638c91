#include "runtime/scoring.hpp"

#include <numeric>

#include "kernels/decider/decider.hpp"
#include "profiling/nvtx.hpp"

namespace rondo {
namespace {

double sum_of(std::span<const float> values) { return std::reduce(values.begin(), values.end(), 0.0); }

Json summarize_depth(const Window& w, int k) {
  const auto bytes = static_cast<double>(w.text.size() - 1);
  double mean = 0, alone = 0, gaining_rows = 0;
  for (const Window::Row& row : w.rows) {
    mean += row.mean[k - 1];
    alone += row.alone[k - 1];
    const auto gains = [&](double deeper) { return row.mean[k - 1] - deeper > double{ops::kRowGain} * row.length; };
    if (k < w.deepest && std::any_of(row.mean.begin() + k, row.mean.begin() + w.deepest, gains)) ++gaining_rows;
  }
  const auto move = [&](ops::Move which) { return w.moves[k - 1][which] / bytes; };
  const auto unless = [](bool absent, double value) { return absent ? Json() : Json(value); };
  const bool beyond = k > w.deepest;
  const double skip_ratio = static_cast<double>(w.deepest - k) / w.deepest;
  const Estimate step = w.gain(std::max(k - 1, 1), k);
  return {{"depth", k},
          {"trained", static_cast<bool>(w.trained[k - 1])},
          {"extrapolated", beyond},
          {"bpb", w.in_unit(mean / bytes)},
          {"bpb_alone", w.in_unit(alone / bytes)},
          {"gain", unless(k == 1, step.mean)},
          {"paired_se", unless(k == 1 || step.groups < 2, step.error)},
          {"oracle_rate", unless(beyond, static_cast<double>(w.gaining_positions[k - 1]) / bytes)},
          {"oracle_rate_rows", unless(beyond, gaining_rows / static_cast<double>(w.rows.size()))},
          {"cosine", move(ops::kAgreement)},
          {"skip_ratio", unless(beyond, skip_ratio)},
          {"eas", unless(beyond, std::sqrt(std::max(move(ops::kAgreement) * skip_ratio, 0.0)))},
          {"displacement", move(ops::kDisplacement)},
          {"move_ratio", unless(k == 1, move(ops::kMoveRatio))},
          {"move_cosine", unless(k == 1, move(ops::kMoveCosine))}};
}

}  // namespace

Corpus window_of(const Corpus& corpus, const Settings& settings, int index) {
  Corpus window;
  window.append(corpus, index * settings.eval_bytes, settings.eval_bytes + 1);
  return window;
}

void for_each_row(Engine& engine, const Job& job, float threshold, Index rows,
                  const std::function<void(Index, std::span<int>)>& fill,
                  const std::function<void(Index, const RowFindings&)>& visit) {
  const profiling::Range range("score");
  const WorkloadSpec& spec = engine.workload().spec();
  const int tokens = spec.batch * spec.seq_len;
  Index visited = 0;
  const auto collect = [&] {
    const std::vector<float> findings = engine.collect().values;
    for (int first = 0; first < tokens && visited < rows; first += spec.seq_len)
      visit(visited++, {&findings[first], tokens, spec.seq_len});
  };
  for (Index first = 0; first < rows; first += spec.batch) {
    while (engine.full() || engine.ready()) collect();
    engine.submit(job, threshold, [&](std::span<int> ids) {
      std::ranges::fill(ids, -1);
      const Index width = spec.seq_len + 1;
      for (Index row = 0; row < std::min<Index>(spec.batch, rows - first); ++row)
        fill(first + row, ids.subspan(row * width, width));
    });
  }
  while (engine.in_flight() > 0) collect();
}

void for_each_row(Engine& engine, const Job& job, float threshold, const Corpus& window,
                  const std::function<void(const RowFindings&)>& visit) {
  const Index targets = window.size() - 1, seq_len = engine.workload().spec().seq_len;
  for_each_row(
      engine, job, threshold, ceil_div(targets, seq_len),
      [&](Index row, std::span<int> ids) { window.read(row * seq_len, ids); },
      [&](Index row, RowFindings found) {
        found.length = static_cast<int>(std::min(seq_len, targets - row * seq_len));
        visit(found);
      });
}

Window::Window(Engine& engine, const Corpus& corpus, const Settings& settings, int index)
    : text(window_of(corpus, settings, index)),
      deepest(settings.deepest()),
      prompt_(ops::prompt_length(settings.seq_len)) {
  for (int k = 1; k <= engine.workload().spec().score_depth; ++k) trained.push_back(settings.trains_mean_of(k));
  gaining_positions.resize(trained.size());
  moves.resize(trained.size());
  for_each_row(engine, engine.workload().scoring(), 0, text, [&](const RowFindings& found) { add(found); });
}

void Window::add(const RowFindings& found) {
  const FindingRows at{static_cast<int>(trained.size())};
  const int prompt = std::min(prompt_, found.length);
  Row& row = rows.emplace_back(Row{.length = found.length, .rest = found.length - prompt});
  for (int fact = 0; fact < at.facts(); ++fact)
    row.prompt_facts.push_back(static_cast<float>(sum_of(found[fact].first(prompt)) / prompt));
  const auto final_tops = found[at.fact(deepest, ops::kTop)];
  for (int k = 1; k <= at.depth; ++k) {
    const auto losses = found[at.fact(k, ops::kLoss)], tops = found[at.fact(k, ops::kTop)];
    row.mean.push_back(sum_of(losses));
    row.mean_of_rest.push_back(sum_of(losses.subspan(prompt)));
    row.alone.push_back(sum_of(found[at.loss_alone(k)]));
    row.changed_in_rest.push_back(std::inner_product(tops.begin() + prompt, tops.end(), final_tops.begin() + prompt, 0,
                                                     std::plus{}, std::not_equal_to{}));
    for (int move = 0; move < ops::kMoves; ++move)
      moves[k - 1][move] += sum_of(found[at.move(k, static_cast<ops::Move>(move))]);
  }
  for (int t = 0; t < found.length; ++t) {
    float best = INFINITY;
    for (int k = deepest; k >= 1; --k) {
      const float loss = found[at.fact(k, ops::kLoss)][t];
      gaining_positions[k - 1] += loss - best > ops::kPositionGain ? 1 : 0;
      best = std::min(best, loss);
    }
    oracle_nats += best;
  }
}

Estimate Window::gain(int from, int to) const {
  GroupedMean difference;
  for (const Row& row : rows) difference.add(in_unit(judged(row, from) - judged(row, to)), row.length);
  return difference.estimate();
}

Json summarize(const Window& window) {
  const Index bytes = window.text.size() - 1;
  Json depths = Json::array();
  for (int k = 1; k <= std::ssize(window.trained); ++k) depths.push_back(summarize_depth(window, k));
  return {{"bytes", bytes},
          {"unit", window.text.unit().of_loss()},
          {"window", window.text.digest()},
          {"oracle_bpb", window.in_unit(window.oracle_nats / static_cast<double>(bytes))},
          {"depths", depths}};
}

}  // namespace rondo
