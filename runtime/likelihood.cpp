#include "runtime/likelihood.hpp"

#include "runtime/length_groups.hpp"
#include "runtime/lines.hpp"
#include "runtime/scoring.hpp"

namespace rondo {
namespace {

std::vector<int> ids_of(const Json& line, const char* field, const SavedModel& model) {
  if (!line.contains(field)) refuse("it has no {}", field);
  const Json& value = line[field];
  if (value.is_string()) {
    if (model.unit().tokens) refuse("{} is text, and this model was trained on token ids", field);
    const auto& text = value.get_ref<const std::string&>();
    return {reinterpret_cast<const unsigned char*>(text.data()),
            reinterpret_cast<const unsigned char*>(text.data()) + text.size()};
  }
  const auto is_id = [&](const Json& id) {
    return id.is_number_unsigned() && id.get<std::uint64_t>() < static_cast<unsigned>(model.settings.model.vocab);
  };
  if (!value.is_array() || !std::ranges::all_of(value, is_id))
    refuse("{} must be text, or a list of ids from 0 to {}", field, model.settings.model.vocab - 1);
  return value.get<std::vector<int>>();
}

/// One row: items `begin` up to `end` of an example, of which those from `scored` on are targets that count.
struct Row {
  std::size_t example;
  Index begin, scored, end;

  [[nodiscard]] Index length() const { return end - begin - 1; }
};

/// From the end backward, so that a continuation that fits gets all the context that there is room for.
std::vector<Row> rows_of(std::span<const Example> examples, int seq_len) {
  std::vector<Row> rows;
  for (std::size_t i = 0; i < examples.size(); ++i) {
    const Index first = std::ssize(examples[i].context), count = std::ssize(examples[i].continuation);
    for (Index end = first + count; end > first; end = rows.back().scored) {
      const Index begin = std::max<Index>(end - seq_len - 1, 0);
      rows.push_back(
          {i, begin, begin == 0 || count <= seq_len ? first : std::max(first, end - ceil_div(seq_len, 2)), end});
    }
  }
  return rows;
}

int item_of(const Example& example, Index i) {
  return i < std::ssize(example.context) ? example.context[i] : example.continuation[i - std::ssize(example.context)];
}

/// Adds to `results`. The first row is the longest; the shorter it is, the more rows run at once.
void score_rows(const SavedModel& model, std::span<const Example> examples, std::span<const Row> rows,
                const Device& device, Launch launch, std::span<Likelihood> results) {
  const Settings& settings = model.settings;
  WorkloadSpec spec = model.workload();
  spec.seq_len = static_cast<int>(rows[0].length());
  spec.batch = static_cast<int>(std::min<Index>(settings.batch * settings.seq_len / spec.seq_len, std::ssize(rows)));
  const int depth = spec.score_depth = settings.deepest();
  Engine engine(spec, device, settings.executor_options(launch));
  model.checkpoint->load(engine, engine.workload().weights());

  const auto fill = [&](Index number, std::span<int> ids) {
    const Row& row = rows[number];
    for (Index i = row.begin; i < row.end; ++i) ids[i - row.begin] = item_of(examples[row.example], i);
  };
  for_each_row(
      engine, engine.workload().scoring(), 0, std::ssize(rows), fill, [&](Index number, const RowFindings& found) {
        const Row& row = rows[number];
        Likelihood& result = results[row.example];
        result.truncated |= row.begin > 0;
        for (Index i = row.scored; i < row.end; ++i, ++result.tokens) {
          const auto fact = [&](ops::Fact which) { return found[FindingRows::fact(depth, which)][i - row.begin - 1]; };
          result.log_likelihood -= fact(ops::kLoss);
          result.greedy &= fact(ops::kTop) == static_cast<float>(item_of(examples[row.example], i));
        }
        if (!std::isfinite(result.log_likelihood)) throw std::runtime_error("the model's losses are not finite");
      });
}

}  // namespace

std::vector<Example> read_examples(const std::filesystem::path& file, const SavedModel& model) {
  std::vector<Example> examples;
  for_each_line(file, [&](std::string_view text) {
    if (is_blank(text)) return;
    const Json line = parse_object(text);
    examples.push_back({ids_of(line, "context", model), ids_of(line, "continuation", model)});
    if (examples.back().context.empty())
      refuse("context is empty, and the model needs a {} to start from", model.unit().item());
  });
  if (examples.empty()) refuse("{} has no line to score", file.string());
  return examples;
}

std::vector<Likelihood> score_examples(const SavedModel& model, std::span<const Example> examples, const Device& device,
                                       Launch launch) {
  constexpr Index kBatchesToStart = 64;  // what another engine is taken to cost
  const Settings& settings = model.settings;
  std::vector<Row> rows = rows_of(examples, settings.seq_len);
  std::ranges::stable_sort(rows, std::greater{}, &Row::length);
  std::vector<Index> lengths(rows.size());
  std::ranges::transform(rows, lengths.begin(), &Row::length);
  std::vector<Likelihood> results(examples.size());
  std::span<const Row> left = rows;
  for (const std::size_t size : length_groups(lengths, kBatchesToStart * settings.batch * settings.seq_len)) {
    score_rows(model, examples, left.first(size), device, launch, results);
    left = left.subspan(size);
  }
  return results;
}

}  // namespace rondo
