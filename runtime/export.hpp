#pragma once

#include "runtime/checkpoint.hpp"

namespace rondo {

/// Writes a moe-base as a folder that Hugging Face transformers loads as Qwen3-MoE. The folder must be new or empty.
void export_qwen3_moe(const Checkpoint& model, const std::filesystem::path& folder);

}  // namespace rondo
