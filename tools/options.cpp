#include "tools/options.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "runtime/refusal.hpp"
#include "runtime/settings_text.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

std::string trimmed(std::string_view text) { return CLI::detail::trim_copy(std::string(text)); }

}  // namespace

Command::Command(CLI::App& parent, const char* name, const char* summary, const char* example)
    : app_(*parent.add_subcommand(name, summary)) {
  app_.footer(fmt::format("Example:\n  {}", example));
  app_.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  flag("--json", json, "print JSON, one object a line");
}

void Command::flag(const char* name, bool& value, const char* help) { app_.add_flag(name, value, help); }

void Command::option(const char* name, std::string& value, const char* type, const char* help, bool required) {
  const auto not_empty = [](const std::string& text) { return std::string(text.empty() ? "it is empty" : ""); };
  app_.add_option(name, value, help)->type_name(type)->required(required)->check(not_empty);
}

void Command::option(const char* name, std::vector<std::string>& values, const char* type, const char* help) {
  app_.add_option(name, values, help)->type_name(type)->take_all();
}

void Command::option(const char* name, std::optional<Index>& value, const char* type, const char* help) {
  const auto keep = [&value, name](const std::string& text) {
    const Json number = parse_value("steps", text);
    Settings scratch;
    const Key& steps = find_key("steps");
    if (!steps.set(scratch, number)) refuse("{} is \"{}\"; it must be {}", name, text, steps.allowed);
    value = scratch.steps;
  };
  app_.add_option_function<std::string>(name, keep, help)->type_name(type);
}

void Command::option(const char* name, std::optional<double>& value, const char* type, const char* help) {
  app_.add_option_function<double>(name, [&value](double number) { value = number; }, help)->type_name(type);
}

void Command::option(const char* name, std::vector<int>& values, const char* type, const char* help) {
  app_.add_option(name, values, help)->type_name(type)->delimiter(',')->allow_extra_args(false)->take_all();
}

void Command::takes_settings(std::initializer_list<const char*> flags) {
  option("--preset", preset_, "NAME", find_key("preset").allowed.c_str());
  app_.add_option("--config", configs_, "settings in a file")
      ->type_name("FILE.toml")
      ->allow_extra_args(false)
      ->take_all();
  app_.add_option("--set", assignments_, "any setting; `rondo settings` lists them")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false)
      ->take_all();
  for (const std::string name : flags) {
    const Key& key = find_key(name);
    const std::string flag = "--" + CLI::detail::find_and_replace(name, "_", "-");
    if (name == "data" || name == "eval") {
      const auto keep = [this, name](const std::vector<std::string>& files) { flags_[name] = files; };
      app_.add_option_function<std::vector<std::string>>(flag, keep, key.help)->type_name("PATH")->take_all();
      continue;
    }
    const auto keep = [this, name](const std::string& text) {
      flags_[name] = name == "init" || name == "text_field" ? Json(text) : parse_value(name, text);
    };
    CLI::Option* added = app_.add_option_function<std::string>(flag, keep, key.help)->type_name("VALUE");
    if (name != "depths") continue;
    app_.add_flag_callback(
            "--rand-depth", [this] { flags_["depths"] = "all"; }, "draw each step's depth from 1 to max_depth")
        ->excludes(added);
  }
}

void Command::takes_depth() {
  const auto keep = [this](const std::string& text) { flags_["depths"] = parse_value("max_depth", text); };
  app_.add_option_function<std::string>("--depth", keep, "iterations of the block; max_depth by default")
      ->type_name("T");
}

void Command::takes_exit() {
  option("--exit", exit_rule_, "RULE", "stop early by margin, settled or decider");
  option("--exit-scope", exit_scope_, "SCOPE", "row, the default: one depth after the prompt; token: each for itself");
  option("--threshold", threshold_, "TAU", "of the exit rule");
}

std::optional<ExitPolicy> Command::exit_policy() const {
  if (!exit_rule_.empty()) return ExitPolicy(exit_rule_, exit_scope_.empty() ? "row" : exit_scope_, threshold_);
  if (!exit_scope_.empty() || threshold_)
    throw std::invalid_argument("--exit-scope and --threshold need an --exit rule");
  return std::nullopt;
}

void Command::takes_model() { option("MODEL", model, "PATH", "a checkpoint, or a run folder for its latest", true); }

void Command::takes_device() { option("--device", device_, "NAME", "auto, cpu, cuda or cuda:N"); }

void Command::takes_launch() {
  app_.add_option("--launch", launch_, "replay a graph, or launch the same ops one by one")
      ->check(CLI::IsMember({"graph", "stream"}));
}

void Command::takes_note() {
  const auto fits = [](const std::string& note) {
    return note.size() > profiling::kLongestNote ? fmt::format("it is over {} bytes long", profiling::kLongestNote)
                                                 : "";
  };
  app_.add_option("--note", note_, "goes into the history's rows")->check(fits);
}

Layers Command::layers() const {
  Layers all;
  if (!preset_.empty()) all.push_back({{"preset", preset_}});
  for (const std::string& file : configs_) all.push_back(read_toml(file));
  Json assigned = Json::object();
  for (const std::string_view assignment : assignments_) {
    const auto equals = assignment.find('=');
    if (equals == std::string_view::npos) refuse("--set {} must have the form key=value", assignment);
    const std::string name = trimmed(assignment.substr(0, equals));
    assigned[name] = parse_value(name, trimmed(assignment.substr(equals + 1)));
  }
  if (assigned.contains("ranks")) refuse("ranks is not for --set: start that many processes, with mpirun or srun");
  all.insert(all.end(), {assigned, flags_, Json{{"ranks", 1}}});
  return all;
}

Device Command::device() const {
  Device device = choose_device(device_);
  const std::string where = device.backend == Backend::cuda ? fmt::format("cuda:{}", device.index) : "cpu";
  say_first(fmt::format("device: {}, {}{}", where, device.name, device.no_gpu.empty() ? "" : "; " + device.no_gpu));
  return device;
}

bool Command::chosen() const { return app_.parsed(); }

void check_overwritable(const std::filesystem::path& out, std::string_view extension) {
  if (std::filesystem::is_regular_file(out) && !out.extension().string().starts_with(extension))
    refuse("--out would overwrite {}, which is not a {} file", out.string(), extension);
}

const std::atomic<bool>* pause_on_signals() {
  static std::atomic<bool> interrupted = false;
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { interrupted = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  action.sa_flags = SA_RESTART;
  sigaction(SIGUSR1, &action, nullptr);
  return &interrupted;
}

}  // namespace rondo::cli
