#include "runtime/generation.hpp"

#include <fmt/core.h>

#include <charconv>
#include <numeric>

#include "runtime/refusal.hpp"

namespace rondo {
namespace {

using Prompts = std::vector<std::vector<int>>;

int longest_of(const Prompts& prompts) {
  return static_cast<int>(std::ranges::max_element(prompts, {}, &std::vector<int>::size)->size());
}

std::vector<int> ids_of(const std::string& prompt, const SavedModel& model) {
  std::vector<int> ids;
  if (!model.unit().tokens) {
    for (const unsigned char byte : prompt) ids.push_back(byte);
    return ids;
  }
  constexpr const char* kBetween = " ,\t[]";
  for (std::size_t at = 0; (at = prompt.find_first_not_of(kBetween, at)) != std::string::npos;) {
    const auto [end, error] = std::from_chars(&prompt[at], std::to_address(prompt.end()), ids.emplace_back());
    if (error != std::errc{} || prompt[at] == '-' || ids.back() >= model.settings.model.vocab)
      refuse("this model was trained on token ids, so a prompt is ids from 0 to {}, such as 17,4,250",
             model.settings.model.vocab - 1);
    at = end - prompt.data();
  }
  return ids;
}

Prompts read_prompts(const GenerateRequest& r, const SavedModel& model) {
  Prompts prompts;
  for (const std::string& prompt : r.prompts) {
    const auto& ids = prompts.emplace_back(ids_of(prompt, model));
    if (ids.empty()) refuse("a prompt is empty, and the model needs a {} to start from", model.unit().item());
    if (r.length < 1 || ids.size() + r.length > r.kMostBytes)
      refuse("a prompt and --length may come to at most {} {}s", r.kMostBytes, model.unit().item());
  }
  return prompts;
}

void check_request(const GenerateRequest& r) {
  const auto refuse_unless = [](bool holds, const std::string& why) {
    if (!holds) throw std::invalid_argument(why);
  };
  refuse_unless(!r.prompts.empty(), "there is no prompt");
  refuse_unless(r.prompts.size() <= r.kMostPrompts,
                fmt::format("there are {} prompts, and at most {} run together", r.prompts.size(), r.kMostPrompts));
  refuse_unless(r.sampling.temperature >= 0 && r.sampling.temperature <= 1000, "--temperature must be from 0 to 1000");
  refuse_unless(r.sampling.top_p > 0 && r.sampling.top_p <= 1, "--top-p must be above 0, and at most 1");
  refuse_unless(!r.exit || r.exit->threshold, "--exit needs a --threshold; eval --exit shows what each costs");
  refuse_unless(!r.exit || !r.depth, "--exit picks the depth, so it excludes --depth");
  if (r.depth) check_depth(*r.depth);
}

/// All rows move through the same positions, each reading its prompt for as long as that lasts.
class Decoder {
 public:
  Decoder(Engine& engine, const GenerateRequest& request, const Prompts& prompts, Unit unit, int depth,
          const Emit& emit)
      : engine_(engine),
        request_(request),
        emit_(emit),
        at_{depth},
        rows_(request.prompts.size()),
        depths_(rows_, depth),
        prompt_facts_(rows_, std::vector<float>(at_.facts())),
        result_{unit, prompts, Prompts(rows_), std::vector<std::string>(rows_), std::vector<double>(rows_)} {
    std::vector<float> first_bytes;
    for (const auto& prompt : prompts) first_bytes.push_back(static_cast<float>(prompt[0]));
    engine.executor().write(engine.workload().decoding_state().tokens, first_bytes);
  }

  Generation run() {
    const int longest = longest_of(result_.prompts);
    const bool by_row = request_.exit && !request_.exit->by_token;
    while (submitted_ < longest + request_.length - 1) {
      if (by_row) choose_depths();
      const bool one_depth = std::ranges::count(depths_, depths_[0]) == std::ssize(depths_);
      submit(request_.exit && (!by_row || submitted_ < longest || !one_depth));
    }
    while (!pending_.empty()) collect();
    for (double& depth : result_.mean_depths) depth /= request_.length;
    result_.positions = submitted_;
    return result_;
  }

 private:
  struct Batch {
    int position;
    bool exits;
    int depth;
  };

  [[nodiscard]] int length_of(std::size_t row) const { return static_cast<int>(result_.prompts[row].size()); }

  /// For the rows whose prompts have just ended. This is the only time that the host waits for the device.
  void choose_depths() {
    for (std::size_t row = 0; row < rows_; ++row) {
      if (length_of(row) != submitted_) continue;
      while (!pending_.empty()) collect();
      depths_[row] =
          request_.exit->depth_of_row(prompt_facts_[row], static_cast<float>(*request_.exit->threshold), at_.depth);
    }
  }

  void submit(bool exits) {
    while (engine_.full() || engine_.ready()) collect();
    const Job& job = exits ? engine_.workload().decoding_with_exits() : engine_.workload().decoding(depths_[0]);
    engine_.submit(job, exits ? static_cast<float>(*request_.exit->threshold) : 0, [&](std::span<int> ids) {
      for (std::size_t i = 0; i < ids.size() / 2; ++i) {
        const std::size_t row = i % rows_;
        const int next = submitted_ + static_cast<int>(i / rows_) + 1;
        ids[2 * i] = depths_[row];
        ids[2 * i + 1] = next < length_of(row) ? result_.prompts[row][next] : -1;
      }
    });
    pending_.push_back({submitted_, exits, depths_[0]});
    submitted_ += exits ? 1 : DecodingSpec::kRun;
  }

  void collect() {
    const Outcome outcome = engine_.collect();
    const Batch batch = pending_.front();
    pending_.pop_front();
    if (batch.position == 0) began_ns_ = outcome.began_ns;
    result_.seconds = static_cast<double>(outcome.ended_ns - began_ns_) * 1e-9;
    for (std::size_t row = 0; row < rows_; ++row) {
      const auto value = [&](int line) { return outcome.values[line * rows_ + row]; };
      if (!batch.exits) {
        for (int i = 0; i < DecodingSpec::kRun; ++i) keep(row, batch.position + i, value(i), batch.depth);
        continue;
      }
      keep(row, batch.position, value(at_.of_exiting()), value(at_.exit_depth()));
      if (request_.exit->by_token || batch.position >= length_of(row)) continue;
      for (int fact = 0; fact < at_.facts(); ++fact)
        prompt_facts_[row][fact] += value(fact) / static_cast<float>(length_of(row));
    }
  }

  /// `picked` follows `position`.
  void keep(std::size_t row, int position, float picked, double depth) {
    if (position + 1 < length_of(row) || std::ssize(result_.ids[row]) == request_.length) return;
    const int id = result_.ids[row].emplace_back(picked);
    const std::string piece = result_.unit.tokens ? fmt::format(" {}", id) : std::string(1, static_cast<char>(id));
    result_.texts[row] += piece;
    result_.mean_depths[row] += depth;
    if (emit_) emit_(row, piece);
  }

  Engine& engine_;
  const GenerateRequest& request_;
  const Emit& emit_;
  FindingRows at_;
  std::size_t rows_;
  std::vector<int> depths_;
  std::vector<std::vector<float>> prompt_facts_;
  Generation result_;
  std::deque<Batch> pending_;
  int submitted_ = 0;
  std::uint64_t began_ns_ = 0;
};

}  // namespace

Generation generate(const GenerateRequest& request, const Notify& notify, const Emit& emit) {
  check_request(request);
  const SavedModel model(request.model, request.layers, notify);
  const Settings& settings = model.settings;
  const int depth = request.depth.value_or(settings.deepest());
  if (!settings.model.looped() && depth > 1) refuse("{} has no depth to choose", settings.model.arch);
  if (depth > settings.model.max_depth) {
    refuse("depth {} is out of range: this model's max_depth is {}", depth, settings.model.max_depth);
  }
  if (request.exit) request.exit->check(settings, notify);
  if (!settings.trains_mean_of(depth))
    notify(fmt::format("warning: depth {} predicts with a mean that was never trained", depth));
  const Prompts prompts = read_prompts(request, model);
  const int positions = longest_of(prompts) + request.length - 1;
  if (const int trained = model.checkpoint->settings().seq_len; positions > trained) {
    notify(fmt::format("note: this goes past the {} {}s that the model was trained on, so the text may get worse",
                       trained, model.unit().item()));
  }

  WorkloadSpec spec = model.workload();
  spec.batch = static_cast<int>(request.prompts.size());
  DecodingSpec& decoding = spec.decoding.emplace(
      DecodingSpec{positions + DecodingSpec::kRun, {}, request.exit.has_value(), request.sampling});
  if (model.unit().tokens) decoding.sampling.choices = settings.model.vocab;
  if (!request.exit) {
    decoding.depths = {depth};
  } else if (request.exit->by_token) {
    spec.token_rule = request.exit->rule;
  } else {
    for (int k = ops::earliest_exit(request.exit->rule); k <= depth; ++k) decoding.depths.push_back(k);
  }
  Engine engine(spec, request.device, settings.executor_options(request.launch));
  model.checkpoint->load(engine, engine.workload().weights());
  return Decoder(engine, request, prompts, model.unit(), depth, emit).run();
}

}  // namespace rondo
