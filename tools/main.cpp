#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "runtime/build_info.hpp"
#include "runtime/refusal.hpp"
#include "tools/options.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadInput = 2;

int run(int argc, char** argv) {
  CLI::App app("Trains small looped language models, a step to one replay of a CUDA graph.", "rondo");
  app.set_version_flag("--version", fmt::format("rondo {} ({})", kVersion, kCommit));
  app.require_subcommand(0, 1);
  std::vector<std::unique_ptr<Command>> commands;
  for (MakeCommand* make :
       {make_train, make_eval, make_generate, make_score, make_ab, make_match, make_fit, make_export, make_report,
        make_bench, make_history, make_profile, make_selftest, make_plan, make_settings_list, make_dump_step}) {
    commands.push_back(make(app));
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    refuse("{} (see --help)", error.what());
  }
  for (const auto& command : commands) {
    if (command->chosen()) return command->run();
  }
  fmt::print(stderr, "{}", app.help());
  return kBadInput;
}

}  // namespace
}  // namespace rondo::cli

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only if standard error itself is gone
  using namespace rondo::cli;
  std::signal(SIGXFSZ, SIG_IGN);  // so that a limit on file sizes is an error like a full disk
  try {
    return run(argc, argv);
  } catch (const std::invalid_argument& error) {
    say_error(error.what());
    return kBadInput;
  } catch (const std::exception& error) {
    say_error(error.what());
    return kFailed;
  }
}
