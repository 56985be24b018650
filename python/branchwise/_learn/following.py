"""Keeping an engine at a trainer's weights and sampling settings."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from typing import Any

from .._engine.engine import Engine
from .._errors import InputError

# In the names of a PEFT model's tensors: what marks the adapter's own, and what wraps the base model's.
_OF_ADAPTER = ("lora_", "modules_to_save.", "trainable_tokens_")
_WRAPPERS = (".base_layer", ".original_module", ".token_adapter")
# Those of `generation_kwargs` that change no sample.
_HARMLESS = {"bos_token_id", "pad_token_id", "use_cache", "cache_implementation", "disable_compile"}


class Follower:
    """Loads a trainer's weights into an engine whenever they differ from those that it has."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._base: list[int] | None = None
        self._adapter: list[int] = []
        self._digest = None

    def follow(self, trainer: Any) -> None:
        from transformers.core_model_loading import revert_weight_conversion

        if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
            raise InputError("rollouts need the whole model in each process, so FSDP and DeepSpeed cannot be used")
        model = trainer.accelerator.unwrap_model(trainer.model)
        base_model = model.get_base_model() if hasattr(model, "peft_config") else model
        base = {}
        adapter = {}
        for name, tensor in base_model.state_dict().items():
            if any(mark in name for mark in _OF_ADAPTER):
                adapter[name] = tensor
            else:
                base[_unwrapped(name)] = tensor
        base_sums = _checksums(base)
        adapter_sums = _checksums(adapter)
        if base_sums != self._base or self._engine.info["digest"] != self._digest:
            # transformers renames and stacks some of a checkpoint's tensors as it loads them.
            self._engine.load_weights(revert_weight_conversion(base_model, base))
            self._adapter = []
        if adapter_sums != self._adapter:
            self._load_adapter(model)
        self._base = base_sums
        self._adapter = adapter_sums
        self._digest = self._engine.info["digest"]

    def _load_adapter(self, model: Any) -> None:
        if not hasattr(model, "peft_config"):
            self._engine.load_adapter(None)
            return
        if len(model.active_adapters) != 1:
            raise InputError("rollouts need one active adapter")
        [name] = model.active_adapters
        with tempfile.TemporaryDirectory(prefix="branchwise-adapter-") as folder:
            model.save_pretrained(folder, save_embedding_layers=False, selected_adapters=[name])
            self._engine.load_adapter(folder if name == "default" else f"{folder}/{name}")


def _unwrapped(name: str) -> str:
    for wrapper in _WRAPPERS:
        name = name.replace(wrapper, "")
    return name


def _checksums(tensors: dict[str, Any]) -> list[int]:
    """The sum of each tensor's bits. Counts of steps or of versions would miss a checkpoint that is loaded."""
    import torch

    def bits(tensor: Any) -> Any:
        return tensor.detach().reshape(-1).view(torch.int16 if tensor.element_size() > 1 else torch.uint8)

    return [int(bits(tensor).sum()) for tensor in tensors.values()]


@dataclass(frozen=True)
class Decoding:
    """How a trainer wants its completions written.

    Attributes:
        sampling: The keywords of `Engine.generate`.
    """

    max_tokens: int | None
    sampling: dict[str, Any]


def decoding_of(trainer: Any) -> Decoding:
    """Fails if one of the trainer's `generation_kwargs` cannot be honoured."""
    config = trainer.args
    given = {key: value for key, value in (config.generation_kwargs or {}).items() if key not in _HARMLESS}
    keys = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
    sampling = {key: given.pop(key, getattr(config, key)) for key in keys}
    sampling["top_k"] = max(sampling["top_k"] or 0, 0) or None
    if not given.pop("do_sample", True):
        sampling["temperature"] = 0.0
    ends = given.pop("eos_token_id", given.pop("stop_token_ids", trainer.eos_token_ids))
    sampling |= {"ignore_eos": True, "stop_token_ids": [ends] if isinstance(ends, int) else list(ends or [])}
    max_tokens = given.pop("max_new_tokens", given.pop("max_tokens", config.max_completion_length))
    if given:
        raise InputError(f"rollouts cannot honour `{min(given)}` in the trainer's generation_kwargs")
    return Decoding(max_tokens, {key: value for key, value in sampling.items() if value is not None})
