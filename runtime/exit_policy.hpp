#pragma once

#include "runtime/run_folder.hpp"

namespace rondo {

struct ExitPolicy {
  /// From the names on a command line.
  ExitPolicy(std::string rule_text, const std::string& scope_text, std::optional<double> chosen = {});

  /// Refuses a model that cannot use it, and warns of exits at depths whose means were not trained.
  void check(const Settings& model, const Notify& notify) const;
  /// From the one that exits soonest to one that never does; or the chosen one and that.
  [[nodiscard]] std::vector<float> thresholds() const;
  /// The depth for the rest of a row, from the means of its prompt's facts.
  [[nodiscard]] int depth_of_row(std::span<const float> prompt_facts, float at, int deepest) const;
  [[nodiscard]] const char* scope_name() const { return by_token ? "token" : "row"; }

  std::string rule_name;
  ops::ExitRule rule;
  bool by_token;
  std::optional<double> threshold;
};

}  // namespace rondo
