#include "runtime/schedule.hpp"

namespace rondo {

Index last_flat_step(const Settings& settings) {
  constexpr double kRoundingSlack = 1e-5;  // so that a fifth of 15 is 3, not just over it
  return settings.steps -
         static_cast<Index>(std::ceil(static_cast<double>(settings.steps) * settings.anneal_share - kRoundingSlack));
}

double rate_at(const Settings& settings, Index step) {
  const auto ratio = [](Index part, Index whole) {
    return static_cast<double>(part) / static_cast<double>(std::max<Index>(whole, 1));
  };
  const Index flat = last_flat_step(settings);
  const double annealed = ratio(std::max<Index>(step - flat, 0), settings.steps - flat);
  return settings.lr *
         std::min(ratio(step, settings.warmup_steps), 1 - (1 - settings.final_lr_share) * std::sqrt(annealed));
}

int depth_at(const Settings& settings, Index step) {
  return settings.depths[Random(settings.seed).split("depths").below(step, std::ssize(settings.depths))];
}

int shortcut_at(const Settings& settings, Index step) {
  return 1 +
         static_cast<int>(Random(settings.seed).split("shortcuts").below(step, std::max(settings.deepest() - 1, 1)));
}

}  // namespace rondo
