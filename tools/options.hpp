// How a command declares its options. Only options.cpp and main.cpp see the parser itself.
#pragma once

#include <atomic>
#include <functional>
#include <initializer_list>

#include "runtime/exit_policy.hpp"
#include "runtime/stepper.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming): the library's name
class App;
class Option;
}  // namespace CLI

namespace rondo::cli {

class Command {
 public:
  Command(CLI::App& parent, const char* name, const char* summary, const char* example);
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;

  /// A name without dashes is positional.
  void flag(const char* name, bool& value, const char* help);
  void option(const char* name, std::string& value, const char* type, const char* help, bool required = false);
  void option(const char* name, std::vector<std::string>& values, const char* type, const char* help);
  void option(const char* name, std::optional<Index>& value, const char* type, const char* help);
  void option(const char* name, std::optional<double>& value, const char* type, const char* help);
  void option(const char* name, std::vector<int>& values, const char* type, const char* help);

  /// Adds --preset, --config and --set, and a flag for each of `flags`, which are keys.
  void takes_settings(std::initializer_list<const char*> flags);
  /// Adds --depth, which then stands for `depths`.
  void takes_depth();
  /// Adds --exit, --exit-scope and --threshold.
  void takes_exit();
  /// Adds MODEL, for `model`.
  void takes_model();
  void takes_device();
  void takes_launch();
  void takes_note();

  /// The settings on the command line, in the order in which they win.
  [[nodiscard]] Layers layers() const;
  /// Says on standard error which it is.
  [[nodiscard]] Device device() const;
  [[nodiscard]] Launch launch() const { return launch_ == "stream" ? Launch::stream : Launch::graph; }
  [[nodiscard]] RunOptions run_options() const { return {device(), launch(), note_}; }
  [[nodiscard]] std::optional<ExitPolicy> exit_policy() const;
  [[nodiscard]] bool chosen() const;

  virtual ~Command() = default;
  /// Returns the exit status.
  virtual int run() = 0;

 protected:
  bool json = false;
  std::string model;

 private:
  CLI::App& app_;
  std::string preset_, device_ = "auto", launch_ = "graph", note_, exit_rule_, exit_scope_;
  std::optional<double> threshold_;
  std::vector<std::string> configs_, assignments_;
  Json flags_ = Json::object();
};

/// Refuses an `out` that is already a file of another kind.
void check_overwritable(const std::filesystem::path& out, std::string_view extension);

/// From now on SIGINT and SIGTERM set this, so that a run can save. A second one ends the program at once. SIGUSR1 only
/// ever sets it.
const std::atomic<bool>* pause_on_signals();

using MakeCommand = std::unique_ptr<Command>(CLI::App&);

// A file each.
MakeCommand make_train, make_eval, make_generate, make_score, make_ab, make_match, make_fit, make_export, make_report,
    make_bench, make_history, make_profile, make_selftest, make_plan, make_settings_list, make_dump_step;

}  // namespace rondo::cli
