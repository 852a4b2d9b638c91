// --detach and --guard: the processes that stand between the user and the one that trains.
#pragma once

#include <filesystem>
#include <optional>

namespace rondo::cli {

class Supervision {
 public:
  static constexpr int kMostRestarts = 5;

  /// A detached run writes to `log`.
  Supervision(bool detach, bool guard, std::filesystem::path log)
      : detach_(detach), guard_(guard), log_(std::move(log)) {}

  /// Forks as needed, so it must come before any thread or GPU. Returns nothing in the process that is to train, and an
  /// exit status in the others.
  std::optional<int> begin();
  /// Once training has started.
  void started();
  /// The status of a run that a signal has paused, which is no crash.
  [[nodiscard]] int paused_status() const;

 private:
  struct Child {
    int id;  ///< 0 in the child itself
    bool started;
  };
  /// The parent waits until the child has started or ended.
  Child spawn();
  std::optional<int> keep_guard();

  bool detach_, guard_;
  std::filesystem::path log_;
  int to_parent_ = -1;
};

}  // namespace rondo::cli
