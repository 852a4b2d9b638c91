// Passes of the looped model that train nothing: measuring every depth, stopping tokens early, and decoding.
#pragma once

#include "graphs/models/looped.hpp"
#include "kernels/decode/decode.hpp"
#include "kernels/judge/judge.hpp"
#include "kernels/moves/moves.hpp"

namespace rondo {

/// The rows of what these passes send back, which has a column per token. k counts from 1.
struct FindingRows {
  int depth;

  [[nodiscard]] static int fact(int k, ops::Fact which) { return (k - 1) * ops::kFacts + which; }
  [[nodiscard]] int facts() const { return depth * ops::kFacts; }

  // After the facts, a measuring pass has these.
  [[nodiscard]] int move(int k, ops::Move which) const { return facts() + (k - 1) * ops::kMoves + which; }
  [[nodiscard]] int loss_alone(int k) const { return facts() + depth * ops::kMoves + k - 1; }
  [[nodiscard]] int of_measuring() const { return loss_alone(depth) + 1; }

  // An exiting pass has these instead, and facts only as far as each token went.
  [[nodiscard]] int exit_depth() const { return facts(); }
  [[nodiscard]] int of_exiting() const { return facts() + 1; }
};

/// Every finding of `depth` iterations.
void measure_depths(Block& block, const Tensor& tokens, const Tensor& targets, int depth, const Tensor& findings);

struct ExitPass {
  ops::Exits exits;  ///< its rule, depth, threshold and limits
  Tensor tokens, targets, findings;
  Tensor logits;       ///< optional: gets each token's where it stopped
  bool skips = false;  ///< whether to leave out what no running token needs, which is only likely among few
};

/// Each token stops for itself. Its state is then frozen, and later iterations only mix it, for the tokens after it.
void run_with_exits(Block& block, const ExitPass& pass);

/// What decoding keeps from byte to byte.
struct DecodingState {
  struct Iteration {
    Tensor history, state, cache;
  };

  DecodingState(const LoopedConfig& config, Backend backend, int rows, int depth, int positions);

  int capacity;
  Tensor tokens, position, logits;
  std::vector<Iteration> iterations;
};

/// The block for one token per row.
class DecodingBlock final : public Block {
 public:
  DecodingBlock(const Looped& looped, const DecodingState& state) : Block(looped), state_(state) {}

  Mixed mix(const Tensor& h, int n) override;
  void finish(const Mixed& mixed, int n, const Tensor& into) override;
  void read_out(const Tensor& states, const Tensor& outputs, const Tensor& products) override;

  /// Leaves the logits of `depth` iterations in the state.
  void predict(int depth, const Tensor& targets);

 private:
  const DecodingState& state_;
};

}  // namespace rondo
