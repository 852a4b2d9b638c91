#include "runtime/bench.hpp"

#include <fmt/core.h>

#include "runtime/schedule.hpp"

namespace rondo {

Corpus corpus_for_timing(const Settings& settings) {
  if (!settings.data.empty()) return {settings.data, settings};
  const Random random(settings.seed);
  std::vector<std::byte> bytes(std::size_t{1} << 22);
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const std::uint64_t bits = random.bits(i);
    bytes[i] = static_cast<std::byte>(' ' + (bits & 0xFF) * (bits >> 8 & 0xFF) * (bits >> 16 & 0xFF) * 96 / (1 << 24));
  }
  return Corpus(std::move(bytes));
}

std::vector<profiling::HistoryRow> bench(const Settings& settings, const RunOptions& options) {
  const RowOrder rows(corpus_for_timing(settings), settings);
  Engine engine(settings.workload(), options.device, settings.executor_options(options.launch));
  engine.initialize(settings.seed);
  Stepper stepper(engine, rows, [](const Stepper::Step& step, const StepResult& result) {
    // A skipped step does less work, and NaNs draw less power than numbers.
    if (result.skipped)
      throw std::runtime_error(
          fmt::format("step {} was not finite, so its time would mislead; lower --lr", step.number));
  });
  Settings whole = settings;
  whole.steps *= std::ssize(settings.depths);
  for (Index step = 1; step <= whole.steps; ++step) {
    stepper.submit(
        {step, settings.depths[(step - 1) / settings.steps], rate_at(whole, step), shortcut_at(settings, step)});
  }
  stepper.drain();
  return stepper.history("bench", settings, options);
}

}  // namespace rondo
