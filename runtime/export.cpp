#include "runtime/export.hpp"

#include "graphs/models/moe.hpp"

namespace rondo {
namespace {

namespace fs = std::filesystem;

Json qwen_config(const Settings& s) {
  const ModelConfig& c = s.model;
  return {{"architectures", {"Qwen3MoeForCausalLM"}},
          {"model_type", "qwen3_moe"},
          {"torch_dtype", "float32"},
          {"vocab_size", c.vocab},
          {"hidden_size", c.d_model},
          {"num_hidden_layers", c.layers},
          {"num_attention_heads", c.attn_heads},
          {"num_key_value_heads", c.kv_heads},
          {"head_dim", c.head_dim},
          {"num_experts", c.experts},
          {"num_experts_per_tok", c.active_experts},
          {"moe_intermediate_size", c.d_expert},
          {"intermediate_size", c.active_experts * c.d_expert},
          {"norm_topk_prob", true},
          {"decoder_sparse_step", 1},
          {"router_aux_loss_coef", c.balance_weight},
          {"hidden_act", "silu"},
          {"attention_bias", false},
          {"rms_norm_eps", 1e-6},
          {"rope_theta", layers::kRopeBase},
          {"max_position_embeddings", s.seq_len},
          {"tie_word_embeddings", false}};
}

/// Every tensor there is some rows of one here, so none is copied.
Safetensors qwen_tensors(const Checkpoint& model) {
  const ModelConfig& c = model.settings().model;
  std::map<std::string, StoredTensor> left;
  for (const ParameterSpec& spec : moe_parameters(c, false))
    left[spec.name] = model.tensor("weights." + spec.name, spec.shape);
  Safetensors content{.metadata = {{"format", "pt"}}};
  // The next `rows` rows of ours, or else all of it.
  const auto take = [&](const std::string& ours, const std::string& theirs, int rows = 0) {
    StoredTensor& from = left.at(ours);
    StoredTensor& to = content.tensors[theirs + ".weight"] = from;
    if (rows == 0) return;
    to.shape = {rows, from.shape.back()};
    to.bytes = from.bytes.first(sizeof(float) * rows * from.shape.back());
    from.bytes = from.bytes.subspan(to.bytes.size());
  };
  take("embed", "model.embed_tokens");
  take("final_norm", "model.norm");
  take("head", "lm_head");
  for (int i = 0; i < c.layers; ++i) {
    const std::string ours = fmt::format("layers.{}.", i), theirs = "model." + ours;
    take(ours + "attn.norm", theirs + "input_layernorm");
    take(ours + "attn.qkv", theirs + "self_attn.q_proj", c.attn_heads * c.head_dim);
    take(ours + "attn.qkv", theirs + "self_attn.k_proj", c.kv_heads * c.head_dim);
    take(ours + "attn.qkv", theirs + "self_attn.v_proj", c.kv_heads * c.head_dim);
    take(ours + "attn.q_norm", theirs + "self_attn.q_norm");
    take(ours + "attn.k_norm", theirs + "self_attn.k_norm");
    take(ours + "attn.out", theirs + "self_attn.o_proj");
    take(ours + "attn.moe_norm", theirs + "post_attention_layernorm");
    take(ours + "moe.router", theirs + "mlp.gate");
    for (int e = 0; e < c.experts; ++e) {
      const std::string expert = fmt::format("{}mlp.experts.{}.", theirs, e);
      take(ours + "moe.ffn_in", expert + "gate_proj", c.d_expert);
      take(ours + "moe.ffn_in", expert + "up_proj", c.d_expert);
      take(ours + "moe.ffn_out", expert + "down_proj", c.d_model);
    }
  }
  return content;
}

}  // namespace

void export_qwen3_moe(const Checkpoint& model, const fs::path& folder) {
  if (const std::string& arch = model.settings().model.arch; arch != "moe-base")
    refuse("only moe-base is Qwen3-MoE, and {} is {}", model.path().string(), arch);
  if (fs::exists(folder) && !(fs::is_directory(folder) && fs::is_empty(folder)))
    refuse("{} already holds something; name a new or empty folder", folder.string());
  const Safetensors content = qwen_tensors(model);
  make_folder(folder);
  AtomicFile weights(folder / "model.safetensors");
  write_safetensors(content, weights);
  weights.commit();
  write_file(folder / "config.json", qwen_config(model.settings()).dump(2) + "\n");
}

}  // namespace rondo
