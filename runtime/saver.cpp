#include "runtime/saver.hpp"

#include "profiling/nvtx.hpp"

namespace rondo {

void Saver::save(const Engine& engine, const Settings& settings, const Progress& progress, const RunFolder& folder,
                 const File& log, Names names) {
  const profiling::Range range("save");
  check(true);
  snapshot_.take(engine, settings, progress);
  writing_ = std::async(std::launch::async, [this, &folder, &log, names, step = progress.step] {
    snapshot_.seal();
    log.sync();
    // The latest goes last: a run resumed from it will not come by this step again.
    if (names.best) snapshot_.write(folder.checkpoint("best"));
    if (names.kept) snapshot_.write(folder.checkpoint(fmt::format("step-{}", step)));
    if (names.latest) snapshot_.write(folder.checkpoint("latest"), folder.checkpoint("previous"));
  });
}

void Saver::check(bool wait) {
  if (writing_.valid() && (wait || writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready))
    writing_.get();
}

}  // namespace rondo
