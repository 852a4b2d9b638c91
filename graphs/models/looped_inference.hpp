// Passes of the looped model that train nothing: stopping tokens early, and decoding.
#pragma once

#include "graphs/models/findings.hpp"
#include "graphs/models/looped.hpp"
#include "kernels/decode/decode.hpp"

namespace rondo {

struct ExitPass {
  ops::Exits exits;  ///< its rule, depth, threshold and limits
  Tensor tokens, targets, findings;
  Tensor logits;       ///< optional: gets each token's where it stopped
  bool skips = false;  ///< whether to leave out what no running token needs, which is only likely among few
};

/// Each token stops for itself. Its state is then frozen, and later iterations only mix it, for the tokens after it.
void run_with_exits(Block& block, const ExitPass& pass);

/// The block for one token per row.
class DecodingBlock final : public Block {
 public:
  DecodingBlock(const ModelPass& looped, DecodingState& state) : Block(looped), state_(state) {}

 protected:
  void run_mixers(const MixerInputs& in, int n) override;

 private:
  DecodingState& state_;
};

}  // namespace rondo
