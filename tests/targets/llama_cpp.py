"""A Llama with a byte-level tokenizer as llama.cpp reads it, and that program's logits."""

import json
import subprocess

import gguf
import numpy as np


def write_model(path, weights, config, tokenizer):
    writer, depth = gguf.GGUFWriter(path, "llama"), config["num_hidden_layers"]
    writer.add_block_count(depth)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))
    writer.add_rope_freq_base(config.get("rope_theta", 1e4))
    tokens, special = tokenizer.convert_ids_to_tokens(range(config["vocab_size"])), tokenizer.added_tokens_encoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
    writer.add_token_merges(list(map(" ".join, json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"])))
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    names, head = (
        gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, depth),
        config["hidden_size"] // config["num_attention_heads"],
    )
    for name, array in weights.items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, where transformers rotates halves.
            array = array.reshape(-1, 2, head // 2, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def last_logits(model, prompt, *flags):
    exact = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
    saving = ["--save-logits", "--logits-output-dir", model.parent]
    subprocess.run(["llama-debug", "-m", model, "-p", prompt, *exact, *saving, *flags], check=True, capture_output=True)
    return np.fromfile(model.with_name(f"llamacpp-{model.stem}.bin"), np.float32)
