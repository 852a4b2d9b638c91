// What a run trains on and scores on, and the order of its rows.
#pragma once

#include "kernels/random.hpp"
#include "runtime/corpus.hpp"
#include "runtime/settings.hpp"

namespace rondo {

struct Dataset {
  Corpus training;
  Corpus held_out;  ///< empty if the corpus is too small to spare any
};

/// Evenly spread blocks: 5 %, and at most 4 MiB. Which ones follows from the corpus's size alone.
Dataset hold_out(const Corpus& whole);

/// Without `eval` files, part of the data is held out.
Dataset open_dataset(const Settings& settings);

/// Refuses `eval` files that are training files too, or copies of them.
void check_held_apart(const Dataset& dataset, const Settings& settings);

/// Rows of seq_len + 1 bytes that start every seq_len. An epoch visits each once, in an order that is a pure function
/// of the seed and the row's number in the run, so that resuming needs no cursor and any split of a step sees the same
/// rows.
class RowOrder {
 public:
  /// Refuses a corpus that is shorter than one row.
  RowOrder(Corpus corpus, const Settings& settings, int rank = 0);

  [[nodiscard]] Index rows_per_epoch() const { return rows_; }
  [[nodiscard]] Index row_at(Index number) const;
  /// Writes this rank's rows of `step`, counted from 1.
  void fill(Index step, std::span<int> ids) const;

 private:
  Corpus corpus_;
  Random random_;
  int seq_len_;
  int rows_per_step_, own_rows_, first_own_;
  Index rows_;
};

}  // namespace rondo
