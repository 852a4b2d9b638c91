#include "runtime/dataset.hpp"

#include <fmt/core.h>

#include <bit>
#include <utility>

#include "runtime/refusal.hpp"

namespace rondo {

Dataset hold_out(const Corpus& whole) {
  constexpr Index kBlock = 4096;
  constexpr Index kMostHeldOut = 4 << 20;
  const Index blocks = std::min(whole.size() / 20, kMostHeldOut) / kBlock;
  Dataset parts;
  Index taken = 0;
  for (Index block = 0; block < blocks; ++block) {
    const Index start = whole.size() / blocks * block + (whole.size() / blocks - kBlock) / 2;
    parts.training.append(whole, taken, start - taken);
    parts.held_out.append(whole, start, kBlock);
    taken = start + kBlock;
  }
  parts.training.append(whole, taken, whole.size() - taken);
  return parts;
}

Dataset open_dataset(const Settings& settings) {
  if (settings.data.empty()) throw std::invalid_argument("there is nothing to train on: name a file with --data");
  const Corpus data(settings.data, settings);
  if (settings.eval.empty()) return hold_out(data);
  Dataset dataset{data, Corpus(settings.eval, settings)};
  if (data.unit() != dataset.held_out.unit())
    refuse("{} holds {}s, and the training data {}s", settings.eval[0], dataset.held_out.unit().item(),
           data.unit().item());
  if (dataset.held_out.size() < 2)
    refuse("{} has one {}, and so none to predict", settings.eval[0], data.unit().item());
  return dataset;
}

void check_held_apart(const Dataset& dataset, const Settings& settings) {
  if (settings.eval.empty()) return;
  if (const auto same = dataset.held_out.shared_file(dataset.training)) {
    refuse("the held-out {} is {}, so its score would mean nothing", same->first,
           same->first == same->second ? "also a training file" : "a copy of the training file " + same->second);
  }
}

RowOrder::RowOrder(Corpus corpus, const Settings& settings, int rank)
    : corpus_(std::move(corpus)),
      random_(Random(settings.seed).split("rows")),
      seq_len_(settings.seq_len),
      rows_per_step_(settings.rows_per_step()),
      own_rows_(rows_per_step_ / settings.ranks),
      first_own_(rank * own_rows_),
      rows_((corpus_.size() - 1) / settings.seq_len) {
  if (rows_ > 0) return;
  refuse("the corpus is shorter than one row: it has {} {}s to train on, and seq_len {} needs {}", corpus_.size(),
         corpus_.unit().item(), seq_len_, seq_len_ + 1);
}

// A Feistel network permutes all numbers of some even count of bits. Applying it until the result is a row again
// permutes the rows, with no table.
Index RowOrder::row_at(Index number) const {
  constexpr int kRounds = 6;
  const Random epoch = random_.split(number / rows_);
  const int half = std::max(ceil_div(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(rows_))), 2), 3);
  const Index mask = (Index{1} << half) - 1;
  Index row = number % rows_;
  while (true) {
    Index high = row >> half;
    Index low = row & mask;
    for (int round = 0; round < kRounds; ++round)
      high = std::exchange(low, high ^ epoch.below(low * kRounds + round, mask + 1));
    row = high << half | low;
    if (row < rows_) return row;
  }
}

void RowOrder::fill(Index step, std::span<int> ids) const {
  // A large corpus may not be in memory. Asked for early, the disk reads the rows of several steps at once.
  constexpr Index kLarge = 1 << 28, kStepsAhead = 8;
  const Index width = seq_len_ + 1;
  const auto start_of = [&](Index at_step, int i) {
    return row_at((at_step - 1) * rows_per_step_ + first_own_ + i) * seq_len_;
  };
  for (int i = 0; i < own_rows_; ++i) {
    if (corpus_.size() > kLarge) corpus_.prefetch(start_of(step + kStepsAhead, i), width);
    corpus_.read(start_of(step, i), ids.subspan(i * width, width));
  }
}

}  // namespace rondo
