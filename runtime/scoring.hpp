// Every measurement of every depth, from one pass over a fixed window. docs/depth.md defines them.
#pragma once

#include "graphs/engine.hpp"
#include "runtime/corpus.hpp"
#include "runtime/settings.hpp"
#include "runtime/statistics.hpp"

namespace rondo {

/// The findings (see FindingRows) of one row of a window.
struct RowFindings {
  const float* first;
  int stride;
  int length;  ///< of its scored positions

  [[nodiscard]] std::span<const float> operator[](int finding) const {
    return {first + Index{finding} * stride, static_cast<std::size_t>(length)};
  }
};

/// Window `index` of a corpus: its next `eval_bytes` targets, or as many as there are.
Corpus window_of(const Corpus& corpus, const Settings& settings, int index);

/// Runs a scoring or exiting job over `rows` rows, and visits them in order. `fill` gets a row's ids as -1.
void for_each_row(Engine& engine, const Job& job, float threshold, Index rows,
                  const std::function<void(Index, std::span<int>)>& fill,
                  const std::function<void(Index, const RowFindings&)>& visit);

/// The same over a window. It visits its rows in order. They do not depend on the batch size.
void for_each_row(Engine& engine, const Job& job, float threshold, const Corpus& window,
                  const std::function<void(const RowFindings&)>& visit);

/// What is kept of a window. Vectors go by depth less one, and losses are sums of nats.
struct Window {
  struct Row {
    int length = 0;
    int rest = 0;  ///< positions after its prompt
    std::vector<double> mean, alone, mean_of_rest;
    std::vector<int> changed_in_rest;  ///< positions whose likeliest byte is another than at the deepest trained depth
    std::vector<float> prompt_facts;   ///< means, by FindingRows::fact
  };

  Window(Engine& engine, const Corpus& corpus, const Settings& settings, int index);

  /// The prefix mean where that was trained, and else the iteration alone.
  [[nodiscard]] double judged(const Row& row, int depth) const {
    return (trained[depth - 1] ? row.mean : row.alone)[depth - 1];
  }
  [[nodiscard]] double in_unit(double nats) const { return text.unit().from_nats(nats); }
  /// In the unit of its losses: how much lower the judged loss is at depth `to`, paired by row.
  [[nodiscard]] Estimate gain(int from, int to) const;

  Corpus text;
  int deepest;
  std::vector<bool> trained;
  std::vector<Row> rows;
  std::vector<Index> gaining_positions;
  std::vector<std::array<double, ops::kMoves>> moves;  ///< sums
  double oracle_nats = 0;

 private:
  void add(const RowFindings& found);

  int prompt_;
};

/// `bytes`, `oracle_bpb` and `depths`, as docs/formats.md lists them, with no verdicts yet.
Json summarize(const Window& window);

/// Of the losses in a summary, or in anything else with a `unit`.
inline Unit unit_of(const Json& summary) { return {summary.value("unit", "") == Unit{true}.of_loss()}; }

/// Of one of a summary's `depths`: the bits per byte of z_k if that was trained, and else those of y_k.
inline const Json& judged_bpb(const Json& depth) { return depth.at(depth.at("trained") ? "bpb" : "bpb_alone"); }

}  // namespace rondo
