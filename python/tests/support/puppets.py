"""Real checkpoints with hand-set weights, which write what a test tells them to."""

import itertools
import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
import tokenizers
import trl

END = "<|stop|>"
TEMPLATES = Path(trl.__file__).parent / "chat_templates"
WIDTH = 64


def template(name):
    """One of the published templates that trl ships."""
    return (TEMPLATES / f"{name}.jinja").read_text()


def chain(*pieces):
    return dict(itertools.pairwise(pieces))


def byte_tokenizer(special=(), added=()):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({letter: id for id, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens([END, *special])
    tokenizer.add_tokens([piece for piece in added if len(piece) > 1 and piece not in (END, *special)])
    return tokenizer


def puppet(folder, chat_template, follows, special=()):
    """A model whose next token depends only on its last one. `follows` gives for a token's text that of the next, or
    several with their probabilities. After any other token it ends its turn."""
    follows = {last: {then: 1} if isinstance(then, str) else then for last, then in follows.items()}
    tokenizer = byte_tokenizer(special, sorted({piece for last, then in follows.items() for piece in (last, *then)}))

    def id_of(piece):
        [id] = tokenizer.encode(piece).ids
        return id

    size = tokenizer.get_vocab_size()
    states = np.zeros(size, int)
    logits = np.full((size, WIDTH), -30.0)
    logits[id_of(END), 0] = 0
    for state, (last, then) in enumerate(follows.items(), 1):
        states[id_of(last)] = state
        for piece, probability in then.items():
            logits[id_of(piece), state] = math.log(probability)

    # The layer adds nothing, so the head reads the last token's state.
    weights = {
        "model.embed_tokens": np.eye(WIDTH)[states],
        "model.norm": np.full(WIDTH, WIDTH**-0.5),
        "lm_head": logits,
    }
    for norm in ("input_layernorm", "post_attention_layernorm"):
        weights[f"model.layers.0.{norm}"] = np.ones(WIDTH)
    for product in ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"):
        weights[f"model.layers.0.{product}_proj"] = np.zeros((WIDTH, WIDTH))
    config = {
        "model_type": "llama",
        "vocab_size": size,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 16384,
        "rms_norm_eps": 1e-9,
        "eos_token_id": id_of(END),
    }
    folder.mkdir(exist_ok=True)
    tensors = {f"{name}.weight": values.astype("float32") for name, values in weights.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps(config))
    keys = {"chat_template": chat_template, "bos_token": END, "eos_token": END}
    (folder / "tokenizer_config.json").write_text(json.dumps(keys))
    return folder


@dataclass
class Thinker:
    """A published template, and how its model begins a turn, thinks and leads into its answer."""

    name: str
    last_of_prompt: str
    opens: tuple[str, ...]
    closes: tuple[str, ...]
    special: tuple[str, ...] = ()

    def puppet(self, folder, thought, answer, more=None):
        follows = chain(self.last_of_prompt, *self.opens, *thought, *self.closes, *answer) | (more or {})
        return puppet(folder, template(self.name), follows, self.special)


THINKERS = [
    Thinker("qwen3_5_think", "<think>\n", (), ("</think>", "\n\n")),
    Thinker("smollm3", "assistant\n", ("<think>",), ("</think>", "\n\n")),
    Thinker("mistral_medium_3_5", "[/INST]", ("[THINK]",), ("[/THINK]",), ("[THINK]", "[/THINK]")),
    # Each header is one token here, since a puppet knows only its last.
    Thinker(
        "gptoss",
        "<|start|>assistant",
        ("<|channel|>analysis<|message|>",),
        ("<|end|>", "<|start|>assistant<|channel|>final<|message|>"),
    ),
]
