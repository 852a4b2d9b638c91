#include <fmt/core.h>

#include "runtime/settings_text.hpp"
#include "tools/options.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

class SettingsList final : public Command {
 public:
  explicit SettingsList(CLI::App& parent)
      : Command(parent, "settings", "List every setting of an architecture with its value, as a TOML file",
                "rondo settings --preset nano > mine.toml") {
    takes_settings({});
  }

  int run() override {
    const Json values = as_template(layers());
    if (json) {
      print_json(values);
      return 0;
    }
    Table table{"<<"};
    for (const Key& key : keys()) {
      if (!values.contains(key.name)) continue;
      table.rows.push_back({fmt::format("{} = {}", key.name, to_toml(values[key.name])),
                            fmt::format("# {} ({})", key.help, key.allowed)});
    }
    print_table(table);
    return 0;
  }
};

}  // namespace

std::unique_ptr<Command> make_settings_list(CLI::App& parent) { return std::make_unique<SettingsList>(parent); }

}  // namespace rondo::cli
