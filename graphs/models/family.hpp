// All that a Workload needs of a family of models. Nothing above it knows one family from another.
#pragma once

#include <optional>
#include <span>

#include "graphs/models/config.hpp"
#include "graphs/models/sublayers.hpp"

namespace rondo {

/// A model in one pass over rows of `seq_len` tokens.
struct ModelPass {
  Pass& pass;
  const ModelConfig& config;
  const Parameters& parameters;
  int deepest;  ///< depth that was trained
  int seq_len;
};

/// What tells one training graph from another.
struct StepKind {
  int depth = 1;
  int shortcut = 0;  ///< the shallower depth of a dual trajectory

  auto operator<=>(const StepKind&) const = default;
};

struct StepShape {
  StepKind kind;
  int deepest;
  int micro_batches;
  int seq_len;
};

/// Figures of a model's own, which the log gives as means over its steps.
struct Gauge {
  std::string name;
  std::vector<int> shape;  ///< none, one or two sizes
  std::vector<double> values;
};

/// Means over a step's tokens, in nats.
struct StepResult {
  double objective = 0;
  double loss = 0;                       ///< of what the model predicts with
  std::vector<double> iteration_losses;  ///< of each alone, if it has iterations
  std::vector<double> displacements;     ///< per iteration, of the step's first tokens
  std::optional<double> decider_loss;
  std::vector<Gauge> gauges;
  double gradient_norm = 0;
  bool skipped = false;
};

/// What a training step descends.
class Objective {
 public:
  struct MicroBatch {
    int index;
    Tensor tokens, targets;
    Tensor logits;  ///< optional
  };

  virtual ~Objective() = default;

  /// Appends the forward pass, which leaves its share of the step's `figures` values in `report`.
  virtual void append(const ModelPass& model, const MicroBatch& batch, const Tensor& report) const = 0;
  /// The first of the figures; all must be finite for a step to count.
  [[nodiscard]] virtual int losses() const = 0;
  [[nodiscard]] virtual int figures() const = 0;
  [[nodiscard]] virtual StepResult read(std::span<const float> report) const = 0;
};

/// A pass that trains nothing. All but `embedded` have a slice of rows per iteration.
struct Predictions {
  Tensor embedded, states;
  Tensor outputs;
  Tensor products;  ///< of the outputs with the folded head
};

/// What decoding keeps from token to token.
class DecodingState {
 public:
  DecodingState(int rows, int vocab, int positions)
      : capacity(positions),
        tokens(kept("tokens", 0, DType::i32, 1, rows)),
        position(kept("position", 0, DType::i32, 1, rows)),
        logits(kept("logits", 0, DType::f32, rows, vocab)) {}

  /// The same tensor whenever it is asked for under that name and number. It starts as zeros.
  Tensor kept(const std::string& name, int number, DType dtype, int rows, int cols) {
    Tensor& tensor = all_[{name, number}];
    if (!tensor) tensor = make_tensor(name, dtype, rows, cols, Residence::persistent);
    return tensor;
  }

 private:
  std::map<std::pair<std::string, int>, Tensor> all_;

 public:
  int capacity;
  Tensor tokens, position, logits;
};

struct Family {
  /// With `muon`, each matrix of a stack must fill whole rows of the flat tensors.
  std::vector<ParameterSpec> (*parameters)(const ModelConfig&, bool muon);
  std::unique_ptr<Objective> (*objective)(const ModelConfig&, const StepShape&);
  Predictions (*predict)(const ModelPass&, const Tensor& tokens, int depth);
  /// Of the state's tokens, one a row.
  Predictions (*predict_next)(const ModelPass&, DecodingState&, int depth);
  /// The most that decode faster as ops::Project than on tensor cores.
  int few_rows;
  /// Optional: forward FLOPs of a token, where the products of a step would count padding too.
  double (*flops)(const ModelConfig&, int seq_len);
};

const Family& looped_family();
const Family& moe_family();

}  // namespace rondo
