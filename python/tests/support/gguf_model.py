"""SmolLM2-135M-Instruct as a GGUF file, for tests against a real llama-server."""

import json
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_gguf(path):
    """Write the model to `path` and return it. Matrices are f16, which holds their bf16 values all but exactly."""
    config = _read_json("config.json")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    _add_tokenizer(writer, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in _weights():
        if count := heads.get(name.split(".")[-2]):
            # transformers rotates the two halves of a head against each other, llama.cpp neighbouring rows.
            weight = weight.reshape(count, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        stored = weight.astype(np.float16) if weight.ndim == 2 else weight
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_tokenizer(writer, config):
    tokenizer = _read_json("tokenizer.json")
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(_read_json("tokenizer_config.json")["chat_template"])


def _weights():
    """The checkpoint's bf16 tensors as f32, without the seconds that importing torch takes."""
    data = np.memmap(hf_hub_download(MODEL, "model.safetensors"), mode="r")
    start = 8 + int.from_bytes(data[:8], "little")
    for name, tensor in json.loads(bytes(data[8:start])).items():
        if name != "__metadata__":
            first, last = tensor["data_offsets"]
            halves = np.asarray(data[start + first : start + last]).view(np.uint16)
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])


def _read_json(name):
    return json.loads(Path(hf_hub_download(MODEL, name)).read_text(encoding="utf-8"))
