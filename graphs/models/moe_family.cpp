// The MoEs as a Family: what their training steps descend, and how they decode.
#include <numeric>

#include "graphs/models/moe.hpp"
#include "kernels/decode/decode.hpp"
#include "kernels/sums/sums.hpp"

namespace rondo {
namespace {

/// The figures: each micro-batch's share of the loss, then of the balance loss; the experts' loads; and the gauged
/// parameters, each as the mean of each of its rows.
class MoeObjective final : public Objective {
 public:
  MoeObjective(const ModelConfig& config, int micro_batches, int seq_len)
      : config_(config), micro_batches_(micro_batches) {
    for (const Stage& stage : stages_of(config))
      routers_ += stage.latent && seq_len < config.latent_group ? 0 : static_cast<int>(stage.layers.size());
    if (config.learn_visit_scales) gauged_.push_back({"visit_scales", "visit_scales", config.visits});
    if (config.arch == "latent-loop") gauged_.push_back({"decoder_weights", "decoder_delta", config.latent_group, 1});
    if (config.latent_encoder == "conv") gauged_.push_back({"encoder_weights", "encoder", config.latent_group});
  }

  [[nodiscard]] int losses() const override { return 2 * micro_batches_; }

  [[nodiscard]] int figures() const override {
    return std::accumulate(gauged_.begin(), gauged_.end(), losses() + loads(),
                           [](int sum, const Gauged& g) { return sum + g.rows; });
  }

  void append(const ModelPass& model, const MicroBatch& batch, const Tensor& report) const override {
    Pass& pass = model.pass;
    const Parameters& p = model.parameters;
    const float share = 1 / static_cast<float>(micro_batches_);
    pass.defer_weight_gradients();
    MoeStack stack(model);
    const Tensor h = stack.run(batch.tokens).outputs;
    stack.loads->balance(pass, {.share = share,
                                .weight = static_cast<float>(config_.balance_weight),
                                .loss = report.col_range(micro_batches_ + batch.index, 1),
                                .picks = report.col_range(losses(), loads()),
                                .accumulate = batch.index > 0});
    const float of_token = share / static_cast<float>(h.rows);
    const Tensor nats = layers::readout(pass, h, p["final_norm"], p["head"],
                                        {.targets = batch.targets, .weights = {of_token}, .logits = batch.logits});
    pass.program.add("loss", ops::SumRows{nats, report.col_range(batch.index, 1), of_token});
    if (batch.index > 0) return;
    int next = losses() + loads();
    for (const Gauged& g : gauged_) {
      const Tensor& value = p[g.parameter].value;
      const Tensor rows = value.reshaped(g.rows, static_cast<int>(value.size()) / g.rows);
      pass.program.add("gauge", ops::SumRows{rows, report.col_range(next, g.rows), 1 / static_cast<float>(rows.cols)});
      next += g.rows;
    }
  }

  [[nodiscard]] StepResult read(std::span<const float> report) const override {
    const auto take = [&](int count) {
      const std::vector<double> values(report.begin(), report.begin() + count);
      report = report.subspan(count);
      return values;
    };
    const auto total = [](const std::vector<double>& values) { return std::reduce(values.begin(), values.end()); };
    const double loss = total(take(micro_batches_)), balance = total(take(micro_batches_));
    StepResult result{.objective = loss + config_.balance_weight * balance, .loss = loss};
    result.gauges = {{"balance_loss", {}, {balance}}, {"expert_load", {routers_, config_.experts}, take(loads())}};
    for (const Gauged& g : gauged_) {
      result.gauges.push_back({g.name, {g.rows}, take(g.rows)});
      for (double& value : result.gauges.back().values) value += g.offset;
    }
    return result;
  }

 private:
  struct Gauged {
    const char* name;
    const char* parameter;
    int rows;
    double offset = 0;
  };

  [[nodiscard]] int loads() const { return routers_ * config_.experts; }

  ModelConfig config_;
  int micro_batches_;
  int routers_ = 0;
  std::vector<Gauged> gauged_;
};

/// One token a row. A latent visit runs only for the token that completes a group.
class DecodingStack final : public MoeStack {
 public:
  DecodingStack(const ModelPass& model_pass, DecodingState& state) : MoeStack(model_pass), state_(state) {}

 protected:
  void attend(const HeadShape& heads, const Tensor& qkv, const layers::AttentionParameters& gains, bool latent,
              const Tensor& out) override {
    const ModelConfig& c = model.config;
    HeadShape shape = heads;
    shape.seq_len = ceil_div(state_.capacity, latent ? c.latent_group : 1);
    const Tensor cache =
        state_.kept("the KV cache", caches_++, out.dtype, shape.tokens(), 2 * c.kv_heads * shape.head_dim);
    model.pass.program.add("attention",
                           ops::AttentionStep{shape, c.kv_heads, qkv, gains.q_norm.value, gains.k_norm.value,
                                              layers::rope_table(model.pass, shape, positions(latent)),
                                              latent ? group_ : state_.position, cache, out});
  }

  Tensor visit_latents(const Stage& stage, const Tensor& h) override {
    Program& program = model.pass.program;
    const int size = model.config.latent_group;
    group_ = make_tensor("group", DType::i32, 1, h.rows);
    const ops::PoolStep pool{size,
                             encoder(),
                             state_.position,
                             h,
                             state_.kept("the open group", stage.visit, DType::f32, h.rows, h.cols),
                             program.activation("encode", h.rows, h.cols),
                             group_,
                             make_tensor("complete", DType::i32, 1, 1)};
    program.add("encode", pool);
    Tensor change;
    program.add_guarded("latent_visit", pool.complete, [&] { change = increment(stage, pool.coarse); });
    const int kept = ops::SpreadStep::kept_groups(size, write_shift());
    const ops::SpreadStep write{
        size,      write_shift(),
        decoder(), state_.position,
        change,    state_.kept("the waiting increments", stage.visit, DType::f32, h.rows, kept * h.cols),
        h,         program.activation("write_back", h.rows, h.cols)};
    program.add("write_back", write);
    return write.fine;
  }

 private:
  DecodingState& state_;
  Tensor group_;
  int caches_ = 0;
};

}  // namespace

const Family& moe_family() {
  static constexpr Family kFamily{
      .parameters = moe_parameters,
      .objective = [](const ModelConfig& config, const StepShape& step) -> std::unique_ptr<Objective> {
        return std::make_unique<MoeObjective>(config, step.micro_batches, step.seq_len);
      },
      .predict = [](const ModelPass& model, const Tensor& tokens,
                    int /*depth*/) { return MoeStack(model).predict(tokens); },
      .predict_next = [](const ModelPass& model, DecodingState& state,
                         int /*depth*/) { return DecodingStack(model, state).predict(state.tokens); },
      .few_rows = 12,
      .flops = [](const ModelConfig& config, int seq_len) { return Budget(config, seq_len).flops; }};
  return kFamily;
}

}  // namespace rondo
