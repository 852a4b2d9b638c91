// Which experts each token goes to, and how their results come back to it. No token is dropped, and no count leaves the
// device.
#pragma once

#include "kernels/op.hpp"

namespace rondo::ops {

/// Each pick of a token has a *slot*: a row of the experts' activations. Slots go by expert, and then by token.
struct Routes {
  static constexpr int kMostExperts = 512;
  /// An expert's slots start on a multiple of this, and are filled up to one with tokens at a weight of zero: various
  /// ones, since many reads of one address are slow.
  static constexpr int kBand = 256;
  /// Its products end on a multiple of this.
  static constexpr int kStep = 64;

  /// The rows of a table of slots.
  enum Table : std::uint8_t { kExpert, kFirst, kEnd, kTableRows };

  Routes() = default;
  Routes(int tokens, int experts, int active);

  [[nodiscard]] int experts() const { return groups.cols; }
  [[nodiscard]] int slots() const { return token_of.cols; }
  [[nodiscard]] std::vector<Tensor> all() const { return {picks, slot_of, token_of, weight_of, groups, bands}; }

  Tensor picks;      ///< int32, a row per token: its experts, likeliest first
  Tensor slot_of;    ///< int32, the same shape
  Tensor token_of;   ///< int32, per slot
  Tensor weight_of;  ///< float32, per slot: the renormalized probability
  Tensor groups;     ///< int32: a Table with a column per expert, the busiest first
  Tensor bands;  ///< int32: for each band in use, its kExpert and that one's kEnd. The first of kFirst is their count.
};

/// Softmax, the top `active` renormalized, and a counting sort of the picks.
struct Route {
  Route(Tensor router_logits, int active);

  Tensor logits;  ///< float32
  Routes routes;
  /// float32: a column per stretch of tokens; a row per expert for its picks, then one for its summed probability.
  Tensor tallies;
  Tensor weights;      ///< the renormalized probability of each pick
  bool places = true;  ///< whether slots are needed, or only the picks and their weights

  [[nodiscard]] int stretch() const;
  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

struct RouteBackward {
  Tensor logits;
  Routes routes;
  Tensor d_log_weights;  ///< float32 rows that add up to the gradient of each slot's log weight
  Tensor pressure;       ///< see Balance
  Tensor d_logits;

  [[nodiscard]] Footprint footprint() const;
  void run() const;
  void launch(CudaContext& context) const;
};

/// A row for each token, as the sum of the rows of its slots.
struct Parts {
  Tensor slot_of;
  Tensor rows;
};

/// out = base + parts
struct Combine {
  Parts parts;
  Tensor base;  ///< optional; may be `out`
  Tensor out;

  [[nodiscard]] Footprint footprint() const { return {.reads = {parts.slot_of, parts.rows, base}, .writes = {out}}; }
  void run() const;
  void launch(CudaContext& context) const;
};

/// The balance loss: experts * the sum over experts of picks * probability, each a mean over the rows of `loads`.
struct Balance {
  Tensor loads;     ///< float32, a row per router that ran: picks per token of each expert, then its mean probability
  float share = 1;  ///< of a step that these tokens are
  float weight = 0;
  Tensor loss;              ///< gets share * the loss
  Tensor pressure;          ///< gets the gradient of weight * share * the loss, by one router's mean probabilities
  Tensor picks;             ///< gets share * the picks of `loads`, in one row
  bool accumulate = false;  ///< into `picks`

  [[nodiscard]] Footprint footprint() const { return {.reads = {loads}, .writes = {loss, pressure, picks}}; }
  void run() const;
  void launch(CudaContext& context) const;
};

/// One expert's part of a Balance, for both backends.
struct BalanceViews {
  explicit BalanceViews(const Balance& op)
      : loads(op.loads),
        pressure(op.pressure),
        picks(op.picks),
        share(op.share),
        weight(op.weight),
        accumulate(op.accumulate) {}

  /// Returns its term of the loss.
  [[nodiscard]] RONDO_HOST_DEVICE float weigh(int expert) const {
    const int experts = pressure.cols;
    float picked = 0, probability = 0;
    for (int router = 0; router < loads.rows; ++router) {
      picked += loads[router][expert];
      probability += loads[router][experts + expert];
      float& logged = picks[0][router * experts + expert];
      logged = share * loads[router][expert] + (accumulate ? logged : 0);
    }
    const float slope = share * static_cast<float>(experts) * picked / static_cast<float>(loads.rows * loads.rows);
    pressure[0][expert] = weight * slope;
    return slope * probability;
  }

  View<const float> loads;
  View<float> pressure, picks;
  float share, weight;
  bool accumulate;
};

}  // namespace rondo::ops
