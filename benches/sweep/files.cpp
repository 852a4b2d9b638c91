// Unpacking, and the commands that only read and write files.
#include <fstream>

#include "benches/sweep/sweep.hpp"
#include "runtime/run_folder.hpp"

namespace rondo::sweep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTiny = "preset=nano batch=1 seq_len=1 depths=4";

/// `prepare` makes what the command reads, and returns its path.
void add_command(Sweep& sweep, const std::string& name, const std::function<std::string()>& prepare,
                 const std::string& arguments) {
  sweep.add(name, [=, &sweep] {
    const Floors& floors = sweep.floors();
    const std::string input = prepare ? prepare() : "";
    Timed timed{shell("rondo " + fmt::format(fmt::runtime(arguments), input)), floors.empty_process};
    if (prepare) timed.floor += floors.reading(input);
    if (fs::exists("out")) timed.floor += floors.writing("out");
    return timed;
  });
}

/// Beside the format's own program, which writes what it unpacks to the disk too.
void add_unpacking(Sweep& sweep, const std::string& packer, int files, int megabytes) {
  sweep.add(fmt::format("unpack/{} files={} MB={}", packer, files, megabytes), [=, &sweep] {
    shell(
        fmt::format("rm -rf packed; mkdir packed; cd packed; while cat ../other.txt; do :; done | head -c {0}MB | "
                    "split -a 4 -b {1} --filter '{2} -1 >$FILE'",
                    megabytes, Index{megabytes} * 1'000'000 / files, packer));
    const double twin = shell(fmt::format("cat packed/* | {} -dc >out; sync out; rm out", packer));
    return Timed{sweep.rondo("bench --steps 1 --data packed " + flags_of(kTiny)), sweep.floors().start + twin};
  });
}

void add_json_lines(Sweep& sweep, int megabytes) {
  sweep.add(fmt::format("unpack/jsonl MB={}", megabytes), [=, &sweep] {
    const std::string line = Json{{"id", 1}, {"text", std::string(970, 'a') + "\n\"b\""}}.dump();
    write_file("line", line);
    shell(fmt::format("yes \"$(cat line)\" | head -n {} >texts.jsonl", 1000 * megabytes));
    const Floors& floors = sweep.floors();
    return Timed{sweep.rondo("bench --steps 1 --data texts.jsonl --text-field text " + flags_of(kTiny)),
                 floors.start + floors.reading("texts.jsonl") + floors.writing("texts.jsonl")};
  });
}

/// The records of a real run of one step.
std::pair<Json, Json> training_and_scores(const Sweep& sweep) {
  std::ifstream log(RunFolder(sweep.model(kTiny)).metrics());
  std::pair<Json, Json> records;
  log >> records.first >> records.second;
  return records;
}

std::string million_steps(const Sweep& sweep, int log_every) {
  auto [training, scores] = training_and_scores(sweep);
  shell(fmt::format("rm -rf long; cp -r {} long", sweep.model(kTiny)));
  std::ofstream log(RunFolder("long").metrics());
  for (int step = log_every; step <= 1'000'000; step += log_every) {
    training["step"] = scores["step"] = step;
    log << training << '\n';
    if (step % 500 == 0) log << scores << '\n';
  }
  return "long";
}

/// Finished runs, whose losses follow a scaling law.
std::string ladder(const Sweep& sweep, int runs) {
  Json scores = training_and_scores(sweep).second;
  fs::remove_all("ladder");
  for (int i = 0; i < runs; ++i) {
    const int size = 1 + i % 3, steps = 100 * (1 + i / 3);
    const RunFolder run(fmt::format("ladder/{}", i));
    make_folder(run.path());
    write_file(run.config(), to_toml_file(make_settings({Json{{"d_ffn", 2048 * size}, {"steps", steps}}}).to_json()));
    scores["step"] = steps;
    scores["depths"].back()["bpb"] = 1 + std::pow(size + 1, -0.5) + std::pow(steps, -0.3) + 1e-4 * Random(1).normal(i);
    write_file(run.metrics(), scores.dump() + "\n");
  }
  return "ladder";
}

/// A run of four rows, after others like it.
std::string history_of(const Sweep& sweep, int rows) {
  made("four.tsv", "rondo bench --preset nano --batch 1 --seq-len 1 --device cpu --history four.tsv");
  shell(fmt::format(
      "cp {}/history.tsv rows.tsv; yes \"$(tail -n 4 four.tsv | sed 's/\\tr/\\tq/')\" | head -n {} >>rows.tsv; "
      "cat four.tsv >>rows.tsv",
      sweep.model(kTiny), rows));
  return "rows.tsv";
}

}  // namespace

void add_files(Sweep& sweep) {
  for (const int megabytes : {1, 10, 100}) {
    for (const char* packer : {"gzip", "xz", "zstd"}) add_unpacking(sweep, packer, 1, megabytes);
    add_unpacking(sweep, "gzip", 50 * megabytes, megabytes);
    add_json_lines(sweep, megabytes);
  }
  for (const int every : {100, 10, 1}) {
    add_command(
        sweep, fmt::format("report/steps=1000000 log_every={}", every),
        [=, &sweep] { return million_steps(sweep, every); }, "report {} --out out");
  }
  for (const int runs : {9, 30, 300})
    add_command(sweep, fmt::format("fit/runs={}", runs), [=, &sweep] { return ladder(sweep, runs); }, "fit {}/*");
  for (const int rows : {1000, 10'000, 100'000}) {
    add_command(
        sweep, fmt::format("history/rows={}", rows), [=, &sweep] { return history_of(sweep, rows); },
        "history {} --check");
  }
  for (const std::string preset : {"moe-base-nano", "moe-base"}) {
    add_command(
        sweep, "export/" + preset,
        [=, &sweep] { return RunFolder(sweep.model("batch=1 seq_len=1 preset=" + preset)).checkpoint("latest"); },
        "export {} --out out");
  }
  for (const std::string preset : {"nano", "moe-base", "moe-base-7b"}) {
    add_command(sweep, "plan/" + preset, {}, "plan --preset " + preset);
    if (preset != "nano") add_command(sweep, "match/" + preset, {}, "match --arch latent-loop --preset " + preset);
  }
  add_command(sweep, "settings", {}, "settings");
}

}  // namespace rondo::sweep
