// Whatever takes training steps, from its start to its end.
#include "benches/sweep/sweep.hpp"
#include "runtime/trainer.hpp"

namespace rondo::sweep {
namespace {

namespace fs = std::filesystem;

/// Of `steps` steps of the run in `folder`, without the start of its process. The best checkpoint and the latest are
/// the same at the end of a short run, and so count once.
double floor_of_run(const Floors& floors, const fs::path& folder, Index steps, Index saves = 1) {
  const RunFolder run(folder);
  const Settings settings = make_settings({read_toml(run.config())});
  return static_cast<double>(steps) * floors.step(settings) +
         floors.scoring(settings, static_cast<double>(settings.eval_bytes)) +
         static_cast<double>(saves) * floors.writing(run.checkpoint("latest"));
}

void add_run(Sweep& sweep, const std::string& shape, Index steps, Index saves = 1) {
  const std::string run = fmt::format("{} steps={} ckpt_every={}", shape, steps, steps / saves);
  sweep.add("train/" + run, [=, &sweep] {
    const double taken = sweep.rondo("train --data train.txt --out out " + flags_of(run));
    return Timed{taken, sweep.floors().start + floor_of_run(sweep.floors(), "out", steps, saves)};
  });
}

void add_run_by_api(Sweep& sweep, const std::string& shape, Index steps) {
  sweep.add(fmt::format("api/{} steps={}", shape, steps), [=, &sweep] {
    const Floors& floors = sweep.floors();
    TrainObserver nobody;
    const TrainRequest request{"out", {layer_of(shape), Json{{"data", "train.txt"}, {"steps", steps}}}, {sweep.device}};
    const double taken = seconds_of([&] { train(request, nobody); });
    return Timed{taken, floor_of_run(floors, "out", steps)};
  });
}

void add_resume(Sweep& sweep, const std::string& shape) {
  sweep.add("resume/" + shape, [=, &sweep] {
    std::ignore = sweep.rondo("train --data train.txt --out out --stop-after 1 " + flags_of(shape));
    const double taken = sweep.rondo("train --out out --stop-after 2");
    const Floors& floors = sweep.floors();
    return Timed{taken, floors.start + floors.reading("out/latest.safetensors") + floor_of_run(floors, "out", 1)};
  });
}

void add_experiment(Sweep& sweep, const std::string& protocol, const std::string& shape, Index steps) {
  sweep.add(fmt::format("ab/{} {} steps={}", protocol, shape, steps), [=, &sweep] {
    Timed timed{sweep.rondo(fmt::format("ab --protocol {} {} --steps {} --seeds 2 --data train.txt --out out", protocol,
                                        flags_of(shape), steps)),
                sweep.floors().start};
    for (const fs::path& file : fs::recursive_directory_iterator("out")) {
      if (file.filename() == "metrics.jsonl") timed.floor += floor_of_run(sweep.floors(), file.parent_path(), steps);
    }
    return timed;
  });
}

/// A command that takes about `steps` steps of `shape`.
void add_command(Sweep& sweep, const std::string& command, const std::string& options, const std::string& shape,
                 int steps) {
  sweep.add(command + "/" + shape, [=, &sweep] {
    const double taken = sweep.rondo(fmt::format("{} {} {}", command, options, flags_of(shape)));
    Timed timed{taken, sweep.floors().start + steps * sweep.floors().step(make_settings({layer_of(shape)}))};
    if (fs::exists("out")) timed.floor += sweep.floors().writing("out");
    return timed;
  });
}

}  // namespace

void add_training(Sweep& sweep) {
  if (!sweep.gpu()) {
    for (const int steps : {3, 30}) {
      add_run(sweep, "preset=nano eval_bytes=4096", steps);
      add_run_by_api(sweep, "preset=nano eval_bytes=4096", steps);
    }
    return;
  }
  for (const int steps : {10, 100, 1000}) {
    add_run(sweep, "preset=small depths=all", steps);
    add_run_by_api(sweep, "preset=small depths=all", steps);
  }
  for (const int steps : {3, 30, 300}) {
    add_run(sweep, "preset=moe-base", steps);
    add_run_by_api(sweep, "preset=latent-loop", steps);
  }
  add_run(sweep, "preset=moe-loop", 30);
  add_run(sweep, "preset=small", 200, 20);
  for (const char* shape : {"preset=nano", "preset=small", "preset=moe-base"}) {
    add_resume(sweep, shape);
    add_command(sweep, "profile", "", shape, 40);
  }
  for (const int steps : {10, 100}) add_experiment(sweep, "depth", "preset=small", steps);
  add_experiment(sweep, "latent-loop", "preset=moe-base-nano", 10);
  add_command(sweep, "bench", "--steps 100", "preset=small depths=4", 100);
  add_command(sweep, "bench", "--steps 1", "preset=moe-base-1.3b accumulate=1", 1);
  add_command(sweep, "dump-step", "--data train.txt --out out", "preset=small", 1);
  sweep.add("selftest", [&] { return Timed{sweep.rondo("selftest"), sweep.floors().start}; });
}

}  // namespace rondo::sweep
