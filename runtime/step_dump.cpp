#include "runtime/step_dump.hpp"

#include "runtime/dataset.hpp"
#include "runtime/schedule.hpp"

namespace rondo {

StepDump dump_step(const Start& start, const Corpus& corpus, const Device& device, Launch launch) {
  const Settings& settings = start.settings;
  const RowOrder rows(corpus, settings);
  const int depth = settings.deepest();
  const int shortcut = shortcut_at(settings, 1);
  WorkloadSpec spec = settings.workload();
  spec.depths = {depth};
  spec.keep_logits = true;
  Engine engine(spec, device, settings.executor_options(launch));
  start.fill_weights(engine);

  StepDump dump{.settings = settings, .backend = device.backend};
  const auto keep = [&](const std::string& section, Tensor Parameter::* member) {
    for (const Parameter& p : engine.workload().parameters().all()) {
      dump.tensors[section + p.spec.name] = {p.spec.shape, engine.executor().read(p.unpadded(p.*member))};
    }
  };
  keep("weights.", &Parameter::value);
  const Job& job = engine.workload().step(depth, shortcut);
  const Outcome outcome = engine.run(job, static_cast<float>(settings.lr), [&](std::span<int> ids) {
    rows.fill(1, ids);
    dump.tokens.assign(ids.begin(), ids.end());
  });
  keep("grads.", &Parameter::gradient);
  keep("updated.", &Parameter::value);
  dump.tensors["loss"] = {
      {}, {static_cast<float>(engine.workload().step_result(depth, outcome.values, shortcut).objective)}};
  dump.tensors["logits"] = {{settings.rows_per_step(), settings.seq_len, settings.model.vocab},
                            engine.executor().read(job.logits)};
  return dump;
}

void StepDump::write(const std::filesystem::path& file) const {
  Json config = settings.to_json();
  config["shortcut"] = settings.model.dual_trajectory ? shortcut_at(settings, 1) : 0;
  Safetensors content{.metadata = {{"config", config.dump()},
                                   {"depth", std::to_string(settings.deepest())},
                                   {"lr", Json(settings.lr).dump()},
                                   {"device", backend == Backend::cuda ? "cuda" : "cpu"}}};
  content.tensors["tokens"] = {
      "I32", {settings.rows_per_step(), settings.seq_len + 1}, std::as_bytes(std::span(tokens))};
  for (const auto& [name, tensor] : tensors)
    content.tensors[name] = {"F32", tensor.shape, std::as_bytes(std::span(tensor.values))};
  AtomicFile out(file);
  write_safetensors(content, out);
  out.commit();
}

}  // namespace rondo
