#include "tools/supervision.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <system_error>
#include <utility>

#include "runtime/files.hpp"
#include "tools/output.hpp"

namespace rondo::cli {
namespace {

constexpr int kBadInput = 2;
constexpr int kPaused = 3;  // only a guard sees this

volatile std::sig_atomic_t guarded = 0;
volatile std::sig_atomic_t asked_to_stop = 0;

int checked(int result) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  return result;
}

/// As a shell gives it.
int status_of(int child) {
  int status = 0;
  checked(waitpid(child, &status, 0));
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/// Ctrl-C reaches the child too, and a second SIGINT would end it unsaved, so it is passed on as another signal.
void pass_signals_on() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) {
    asked_to_stop = 1;
    if (guarded > 0) kill(guarded, SIGUSR1);
  };
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

}  // namespace

Supervision::Child Supervision::spawn() {
  std::array<int, 2> ends{};
  checked(pipe(ends.data()));
  const int id = checked(fork());
  close(ends[id == 0 ? 0 : 1]);
  if (id == 0) {
    if (to_parent_ >= 0) close(to_parent_);
    to_parent_ = ends[1];
    return {0, false};
  }
  guarded = id;
  char sign = 0;
  const bool heard = read(ends[0], &sign, 1) == 1;
  close(ends[0]);
  return {id, heard};
}

std::optional<int> Supervision::begin() {
  if (detach_) {
    const Child child = spawn();
    if (child.started) {
      say(fmt::format("training goes on as process {}; its log is {}", child.id, log_.string()));
      return 0;
    }
    if (child.id != 0) return status_of(child.id);
  }
  return guard_ ? keep_guard() : std::nullopt;
}

std::optional<int> Supervision::keep_guard() {
  pass_signals_on();
  for (int restarts = 0;; ++restarts) {
    const Child child = spawn();
    if (child.id == 0) {
      guarded = 0;
      prctl(PR_SET_PDEATHSIG, SIGUSR1);  // it saves and pauses if its guard is killed
      return std::nullopt;
    }
    if (child.started) started();
    const int status = status_of(child.id);
    guarded = 0;
    if (status == 0 || status == kBadInput) return status;
    if (status == kPaused || asked_to_stop != 0) return 1;
    const std::string how = status > 128 ? strsignal(status - 128) : fmt::format("exit status {}", status);
    if (restarts == kMostRestarts) {
      say(fmt::format("the run crashed again ({}); giving up after {} restarts", how, restarts));
      return 1;
    }
    say(fmt::format("the run crashed ({}); restart {} of {}, from its checkpoint", how, restarts + 1, kMostRestarts));
  }
}

void Supervision::started() {
  if (std::exchange(detach_, false)) {
    const File log(log_, O_WRONLY | O_CREAT | O_APPEND), nothing("/dev/null", O_RDONLY);
    end_log();
    setsid();
    dup2(nothing.descriptor(), STDIN_FILENO);
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(log.descriptor(), stream);
  }
  if (to_parent_ < 0) return;
  checked(static_cast<int>(write(to_parent_, "", 1)));
  close(std::exchange(to_parent_, -1));
}

int Supervision::paused_status() const { return guard_ ? kPaused : 1; }

}  // namespace rondo::cli
