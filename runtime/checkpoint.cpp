#include "runtime/checkpoint.hpp"

#include <fmt/format.h>

#include "runtime/refusal.hpp"

namespace rondo {
namespace {

/// Of every tensor, and of the rest of the metadata.
nlohmann::json checksums(const Safetensors& content) {
  auto metadata = content.metadata;
  metadata.erase("checksums");
  nlohmann::json sums{{"metadata", hash_of(bytes_of(nlohmann::json(metadata).dump()))}};
  const std::vector<std::pair<std::string, StoredTensor>> tensors(content.tensors.begin(), content.tensors.end());
#pragma omp parallel for schedule(dynamic)
  for (const auto& named : tensors) {
    const std::string hash = hash_of(named.second.bytes);
#pragma omp critical
    sums[named.first] = hash;
  }
  return sums;
}

}  // namespace

void Snapshot::take(const Engine& engine, const Settings& settings, const Progress& progress) {
  const std::vector<StateTensor> all = engine.workload().state();
  values_.resize(all.size());
#pragma omp parallel for schedule(dynamic)
  for (std::size_t i = 0; i < all.size(); ++i) values_[i].resize(all[i].tensor.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    engine.executor().read_into(all[i].tensor, values_[i]);
    content_.tensors[all[i].name] = {"F32", all[i].shape, std::as_bytes(std::span(values_[i]))};
  }
  const Json rest{{"data_digest", progress.data_digest},
                  {"eval_digest", progress.eval_digest},
                  {"metrics_bytes", progress.metrics_bytes},
                  {"interval", progress.interval},
                  {"best_bpb", progress.best_bpb ? Json(*progress.best_bpb) : Json()},
                  {"tokens", progress.unit.tokens}};
  content_.metadata = {{"format_version", std::to_string(Checkpoint::kFormatVersion)},
                       {"config", settings.to_json().dump()},
                       {"step", std::to_string(progress.step)},
                       {"progress", rest.dump()}};
}

void Snapshot::seal() {
  for (const auto& [name, tensor] : content_.tensors) {
    const std::span values(reinterpret_cast<const float*>(tensor.bytes.data()), tensor.bytes.size() / sizeof(float));
    if (!std::ranges::all_of(values, [](float x) { return std::isfinite(x); }))
      throw std::runtime_error(
          fmt::format("{} is not finite at step {}, so nothing is saved; the earlier checkpoints are whole", name,
                      content_.metadata["step"]));
  }
  const std::string sums = checksums(content_).dump();
  content_.metadata["checksums"] = sums;
}

void Snapshot::write(const std::filesystem::path& file, const std::filesystem::path& keep_old_as) const {
  AtomicFile out(file);
  write_safetensors(content_, out);
  out.commit(keep_old_as);
}

Checkpoint::Checkpoint(std::filesystem::path file) : path_(std::move(file)), file_(path_) {
  const auto damaged = [&](const char* why) {
    return DamagedCheckpoint(fmt::format("{} is not a whole rondo checkpoint: {}", path_.string(), why));
  };
  const auto field = [&](const char* name) {
    if (!content_.metadata.contains(name)) refuse("it has no {}", name);
    return Json::parse(content_.metadata.at(name));
  };
  int version = 0;
  try {
    content_ = parse_safetensors(file_.bytes());
    version = field("format_version");
    if (version == kFormatVersion) {
      const Json stored = field("checksums");
      for (const auto& sum : checksums(content_).get<std::map<std::string, std::string>>()) {
        if (stored.value(sum.first, "") != sum.second) refuse("{} fails its checksum", sum.first);
      }
      if (stored.size() != content_.tensors.size() + 1) throw std::invalid_argument("a tensor is missing");
      settings_ = make_settings({field("config")});
      const Json rest = field("progress");
      progress_ = {field("step"), rest.at("data_digest"), rest.at("eval_digest"), rest.at("metrics_bytes"),
                   rest.at("interval")};
      if (!rest.at("best_bpb").is_null()) progress_.best_bpb = rest["best_bpb"].get<double>();
      progress_.unit = {rest.value("tokens", false)};
      return;
    }
  } catch (const std::invalid_argument& error) {
    throw damaged(error.what());
  } catch (const Json::exception&) {
    throw damaged("its metadata cannot be read");
  }
  refuse("{} has format version {}, and this rondo reads version {}", path_.string(), version, kFormatVersion);
}

const StoredTensor& Checkpoint::tensor(const std::string& name, const std::vector<int>& shape) const {
  const auto found = content_.tensors.find(name);
  if (found == content_.tensors.end() || found->second.shape != shape || found->second.dtype != "F32")
    refuse("{} has no float32 {} of shape {}", path_.string(), name, fmt::join(shape, " x "));
  return found->second;
}

void Checkpoint::load(Engine& engine, const std::vector<StateTensor>& state) const {
  std::vector<float> values;
  for (const StateTensor& wanted : state) {
    values = tensor(wanted.name, wanted.shape).floats(std::move(values));
    engine.write(wanted, values);
  }
}

}  // namespace rondo
