// Scoring and generation.
#include "benches/sweep/sweep.hpp"
#include "graphs/models/moe.hpp"
#include "runtime/generation.hpp"

namespace rondo::sweep {
namespace {

/// A saved model, and the floor of a process that only loads it.
struct Model {
  Model(Sweep& sweep, const std::string& shape)
      : folder(sweep.model(shape)),
        settings(make_settings({layer_of(shape)})),
        loading(sweep.floors().start + sweep.floors().reading(RunFolder(folder).checkpoint("latest"))) {}

  std::string folder;
  Settings settings;
  double loading;
};

/// Of one position of `rows` rows, on average over `length`: the weights that any row uses are read once, and so is
/// each row's memory. KDA's is also written.
double floor_of_position(const Floors& floors, Settings settings, int rows, int length) {
  const ModelConfig& c = settings.model;
  settings.seq_len = c.latent_group;  // attention is bound by its memory, not by its FLOPs
  auto weights = static_cast<double>(Workload(settings.workload(), Backend::cpu).parameters().count());
  double memory = 2.0 * settings.deepest() * c.head_dim * (4 * c.kda_heads * c.head_dim + c.kv_heads * length);
  if (!c.looped()) {
    weights *= std::min(1.0, 1.0 * rows * c.active_experts / c.experts);
    memory = Budget(c, length).kv * length;
  }
  return floors.scoring(settings, rows) + floors.moving(2 * weights + rows * memory);
}

void add_position(Sweep& sweep, const std::string& shape, int rows, int length) {
  sweep.add(fmt::format("position/{} prompts={} length={}", shape, rows, length), [=, &sweep] {
    const Model model(sweep, shape);
    const Generation result = generate({.model = model.folder,
                                        .prompts = {static_cast<std::size_t>(rows), "It"},
                                        .length = length,
                                        .device = sweep.device},
                                       [](const std::string&) {});
    return Timed{result.seconds / static_cast<double>(result.positions),
                 floor_of_position(sweep.floors(), model.settings, rows, length)};
  });
}

void add_generate(Sweep& sweep, const std::string& shape, int rows, int length, const std::string& options = "") {
  sweep.add(fmt::format("generate/{} prompts={} length={}{}", shape, rows, length, options), [=, &sweep] {
    const Model model(sweep, shape);
    shell(fmt::format("seq {} >prompts.txt", rows));
    return Timed{
        sweep.rondo(fmt::format("generate {} --prompts prompts.txt --length {}{}", model.folder, length, options)),
        model.loading + length * floor_of_position(sweep.floors(), model.settings, rows, length)};
  });
}

void add_eval(Sweep& sweep, const std::string& shape, int bytes, const std::string& options = "") {
  sweep.add(fmt::format("eval/{} bytes={}{}", shape, bytes, options), [=, &sweep] {
    const Model model(sweep, shape);
    return Timed{sweep.rondo(fmt::format("eval {} --data other.txt --eval-bytes {}{}", model.folder, bytes, options)),
                 model.loading + sweep.floors().scoring(model.settings, 2.0 * bytes)};
  });
}

/// Of every length from 20 to 400 bytes.
void add_score(Sweep& sweep, const std::string& shape, int examples) {
  sweep.add(fmt::format("score/{} examples={}", shape, examples), [=, &sweep] {
    const Model model(sweep, shape);
    std::string lines;
    double tokens = 0;
    for (int i = 0; i < examples; ++i) {
      const std::string context(10 + Random(1).below(i, 381), 'a'), continuation(10, 'b');
      lines += Json{{"context", context}, {"continuation", continuation}}.dump() + "\n";
      tokens += static_cast<double>(context.size() + continuation.size() - 1);
    }
    write_file("examples.jsonl", lines);
    return Timed{sweep.rondo(fmt::format("score {} examples.jsonl --json", model.folder)),
                 model.loading + sweep.floors().scoring(model.settings, tokens)};
  });
}

}  // namespace

void add_inference(Sweep& sweep) {
  if (!sweep.gpu()) {
    for (const char* shape : {"preset=nano", "preset=moe-base-nano batch=1"}) {
      for (const int rows : {1, 64}) add_position(sweep, shape, rows, 100);
      add_eval(sweep, shape, 10'240);
      add_score(sweep, shape, 100);
    }
    return;
  }
  for (const char* shape : {"preset=small", "preset=moe-base", "preset=latent-loop"}) {
    for (const int rows : {1, 7, 64, 1000}) add_position(sweep, shape, rows, 480);
  }
  add_position(sweep, "preset=small", 1, 20'000);
  for (const char* shape : {"preset=base", "preset=moe-loop"}) add_position(sweep, shape, 1, 480);
  for (const char* shape : {"preset=small", "preset=latent-loop"}) {
    for (const int scale : {1, 10, 100}) {
      add_eval(sweep, shape, 10'240 * scale);
      add_score(sweep, shape, 300 * scale);
      add_generate(sweep, shape, scale, 480);
    }
  }
  add_eval(sweep, "preset=small", 102'400, " --eval-depths 8");
  for (const char* scope : {"row", "token"}) {
    const std::string exit = fmt::format(" --exit margin --exit-scope {}", scope);
    add_eval(sweep, "preset=small", 102'400, exit);
    add_generate(sweep, "preset=small", 1, 4800, exit + " --threshold 0.5");
  }
}

}  // namespace rondo::sweep
