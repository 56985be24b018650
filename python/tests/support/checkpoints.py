"""Tiny random checkpoints made by transformers, and its answers as the reference."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peft
import tokenizers
import torch
import transformers
from tokenizers import decoders, normalizers, pre_tokenizers, processors

TEXT = (
    "The red block is on the blue block.\nThe blue block is on the table.\nStep 1: pick up the red block. ки\n"
    'Step 2: put it down, then stop. ки + - \nAnswer: yes\nAnswer: no\n{"name": "Ada", "age": 36, "tags": [true, null]}'
)
SPECIAL = ["<s>", "</s>", "<pad>", "<extra_0>"]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}\n"
    "  {% if m.role in ['tool', 'critic'] %}{{ raise_exception('bad role') }}{% endif %}\n"
    "[{{ m.role.upper() }}] {{ m.content | trim }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}[ASSISTANT]{% endif %}"
)
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 1024}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.3],
    "long_factor": [1.5, 3.0, 9.0],
}
SLIDING_THEN_FULL = ["sliding_attention", "full_attention"]
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 24, "sliding_window": 29, "layer_types": SLIDING_THEN_FULL}
GEMMA_3 = GEMMA | {
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e3},
        "full_attention": {"rope_type": "linear", "rope_theta": 1e5, "factor": 8.0},
    }
}
GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.4, "attention_multiplier": 0.2, "logits_scaling": 2.0}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
HYBRID = {
    "head_dim": 32,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 12,
}
FAMILIES = {
    "llama2": ("llama", {"num_key_value_heads": 6}),
    "llama3": ("llama", {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True}),
    "llama-biased": (
        "llama",
        {"attention_bias": True, "mlp_bias": True, "rope_parameters": {"rope_type": "linear", "factor": 2.0}},
    ),
    "mistral": ("mistral", {"sliding_window": None, "head_dim": 16}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 16}),
    "mistral-window": ("mistral", {"sliding_window": 37}),
    "qwen2-window-yarn": (
        "qwen2",
        {"use_sliding_window": True, "max_window_layers": 1, "sliding_window": 21, "rope_parameters": YARN},
    ),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 5.0}),
    "gemma3": ("gemma3_text", GEMMA_3),
    "gemma3-multimodal": ("gemma3", GEMMA_3),
    "phi3": ("phi3", {"sliding_window": 50}),
    "phi4-longrope": ("phi3", {"rope_parameters": LONGROPE, "original_max_position_embeddings": 64}),
    "olmo2": ("olmo2", {}),
    "olmo3": ("olmo3", {"sliding_window": 19, "layer_types": SLIDING_THEN_FULL}),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2}),
    "granite": ("granite", GRANITE),
    "granite4": (
        "granitemoehybrid",
        GRANITE
        | {"layer_types": ["attention"] * 2, "num_local_experts": 0, "num_experts_per_tok": 0}
        | {"shared_intermediate_size": 80, "position_embedding_type": "rope", "mamba_n_heads": 6},
    ),
    "mixtral": ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "qwen3-moe": ("qwen3_moe", EXPERTS | {"num_hidden_layers": 3, "mlp_only_layers": [1]}),
    "gpt-oss": ("gpt_oss", {"head_dim": 16, "num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 17}),
    "qwen3.5": ("qwen3_5_text", HYBRID),
    "qwen3.5-multimodal": ("qwen3_5", HYBRID),
    "qwen3.5-moe": ("qwen3_5_moe_text", HYBRID | EXPERTS | {"shared_expert_intermediate_size": 40}),
}
# The vision parts of multimodal checkpoints, which the engine leaves alone.
VISION = {
    "gemma3": {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1},
    "qwen3_5": {"hidden_size": 8, "intermediate_size": 8, "depth": 1, "num_heads": 1, "out_hidden_size": 48},
}


def make_tokenizer(sentencepiece):
    """Llama 2's kind (a leading space, byte fallback) or Llama 3's (byte-level). Both add a start token."""
    if sentencepiece:
        pieces = ["▁", *sorted(set(TEXT) - {" ", "\n"})]
        merges = [("▁", "t"), ("h", "e"), ("▁t", "he"), ("▁", "+"), ("▁", "-"), ("▁", "y"), ("e", "s"), ("к", "и")]
        names = SPECIAL + [f"<0x{byte:02X}>" for byte in range(256)] + pieces + ["".join(pair) for pair in merges]
        vocabulary = {name: index for index, name in enumerate(names)}
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, byte_fallback=True))
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
        tokenizer.add_special_tokens(SPECIAL)
    else:
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = tokenizers.trainers.BpeTrainer(vocab_size=331, special_tokens=SPECIAL, initial_alphabet=alphabet)
        tokenizer.train_from_iterator([TEXT], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", pad_token="<pad>", chat_template=TEMPLATE
    )


@dataclass
class Reference:
    folder: Path | str
    model: Any
    tokenizer: Any

    def logprobs(self, ids):
        with torch.no_grad():
            return self.model(torch.tensor([ids])).logits[0].float().log_softmax(-1)

    def score(self, prompt, continuation):
        ids = self.tokenizer.encode(prompt + continuation)
        stem = self.tokenizer.encode(prompt.rstrip(" "))
        start = next((at for at, pair in enumerate(zip(ids, stem, strict=False)) if pair[0] != pair[1]), len(stem))
        logprobs = self.logprobs(ids)
        return sum(logprobs[at - 1, ids[at]].item() for at in range(start, len(ids)))

    def greedy(self, prompt, count):
        ids = torch.tensor([self.tokenizer.encode(prompt)])
        output = self.model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False)
        return output[0, ids.shape[1] :].tolist()


def make(folder, family, auto=transformers.AutoModelForCausalLM, stored=torch.bfloat16, **settings):
    """Saves a checkpoint in shards. Its weights are large enough for every part of the model to matter."""
    model_type, own = FAMILIES[family]
    tokenizer = make_tokenizer(sentencepiece=family in ("llama2", "mistral"))
    sizes = {"hidden_size": 48, "intermediate_size": 72, "num_hidden_layers": 2, "num_attention_heads": 6}
    sizes |= {"num_key_value_heads": 2, "max_position_embeddings": 4096, "vocab_size": len(tokenizer) + 3}
    tokens = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
    keys = copy.deepcopy(sizes | tokens | own | settings)
    if model_type in VISION:
        keys = {"text_config": keys, "vision_config": VISION[model_type]}
        auto = transformers.AutoModelForImageTextToText
    config = transformers.AutoConfig.for_model(model_type, **keys)
    torch.manual_seed(0)
    model = auto.from_config(config)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(1.0 if "norm" in name else 0.0, 0.25)
    model.to(stored).save_pretrained(folder, max_shard_size="40KB")
    tokenizer.save_pretrained(folder)
    # Only the eager attention applies Gemma's soft cap.
    model = auto.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    return Reference(folder, model.eval(), tokenizer)


def make_encoder(folder, family, auto=transformers.AutoModel):
    """Saves a random encoder, whose weights are large enough for every part to matter."""
    tokenizer = make_tokenizer(sentencepiece=False)
    # MPNet takes token 1 for padding, so another one ends a text.
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A <extra_0>", "<s> $A <extra_0> $B:1 <extra_0>:1", special_tokens=[("<s>", 0), ("<extra_0>", 3)]
    )
    tokenizer.chat_template = None
    tokenizer.sep_token = "<extra_0>"
    tokenizer.model_max_length = 150
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "max_position_embeddings": 160}
    sizes |= {"hidden_dim" if family == "distilbert" else "intermediate_size": 40, "vocab_size": len(tokenizer)}
    torch.manual_seed(0)
    model = auto.from_config(transformers.AutoConfig.for_model(family, pad_token_id=2, num_labels=1, **sizes))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(1.0 if name.lower().endswith("norm.weight") else 0.0, 0.25)
    model.save_pretrained(folder)
    has_types = family in ("bert", "roberta", "xlm-roberta")
    tokenizer.init_kwargs["model_input_names"] = ["input_ids", "attention_mask"] + ["token_type_ids"] * has_types
    tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"]
    tokenizer.save_pretrained(folder)
    return str(folder)


def adapt(model, folder, **settings):
    """Saves a LoRA adapter that changes the model, and gives the model with it."""
    model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=6, **settings))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(torch.randn_like(parameter) * 0.1)
    model.save_pretrained(folder)
    return model.eval()


def from_hub(name, dtype=torch.float32):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).eval()
    return Reference(name, model, transformers.AutoTokenizer.from_pretrained(name))
