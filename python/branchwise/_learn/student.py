"""A model with a LoRA adapter and a value head, and its loss on packed lessons."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import peft
import safetensors.torch
import torch
import torch.utils.checkpoint
import transformers

from .._errors import BranchwiseError
from .folder import VALUE_HEAD
from .lessons import Lesson, Tokens
from .packing import Pack, inputs_of, split

# On a CPU each new shape of a product is compiled, so sizes are rounded up to multiples of this.
_ROUND_SIZE = 32
_ATTENTION_LAYERS = {"attention", "full_attention", "sliding_attention"}


@dataclass
class Losses:
    """The mean losses of a batch, and the tokens that were computed for them."""

    policy: float = 0.0
    value: float = 0.0
    tokens: int = 0


class Student:
    """What is trained.

    Args:
        base: A language model of transformers, on its device.
        rank: The rank of the adapter, which is on every linear layer of the text model but its output.
        value_range: The mean and the spread of the value's targets, or `None` for no value head.
        say: Is told when training has to do with less memory.
    """

    def __init__(
        self,
        base: Any,
        rank: int,
        value_range: tuple[float, float] | None,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._say = say
        self._recomputes_layers = False
        self._most_pack_tokens = sys.maxsize
        self._config, self._decoder = base.config.get_text_config(), base.get_decoder()
        self.device, self._dtype = base.device, base.dtype
        settings = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=_targets(base), task_type="CAUSAL_LM")
        self.model = peft.get_peft_model(base, settings).eval()
        self._value_range = value_range
        self._head = torch.nn.Linear(self._config.hidden_size, 1, device=self.device)
        torch.nn.init.zeros_(self._head.weight)
        torch.nn.init.zeros_(self._head.bias)
        # The head is trained on scaled inputs and targets, so that one learning rate suits any model and reward.
        self._head_scale = 1 / math.sqrt(self._config.hidden_size)

    def parameters(self) -> dict[str, torch.Tensor]:
        """All that is trained, by name."""
        trained = {name: it for name, it in self.model.named_parameters() if it.requires_grad}
        return trained | {f"value_head.{name}": it for name, it in self._head.named_parameters() if self._value_range}

    def save(self, folder: Path) -> None:
        """Writes a PEFT adapter, with the value head beside it in the rewards' own unit."""
        self.model.save_pretrained(folder, save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)
        if self._value_range:
            mean, spread = self._value_range
            head = {"weight": self._head.weight * self._head_scale * spread, "bias": self._head.bias * spread + mean}
            safetensors.torch.save_file({name: it.detach().cpu() for name, it in head.items()}, folder / VALUE_HEAD)

    def backward(self, lessons: list[Lesson], value_weight: float, pack_tokens: int | None) -> Losses:
        """Adds a batch's gradients. Without `pack_tokens`, each sequence is computed on its own.

        If the device runs out of memory, all gradients are cleared, and this batch and later ones use less of it.
        """
        while True:
            if pack_tokens is not None:
                pack_tokens = min(pack_tokens, self._most_pack_tokens)
            try:
                return self._backward(lessons, value_weight, pack_tokens)
            except torch.OutOfMemoryError:
                # The exception holds the tensors of the failed pass until this block ends.
                pass
            for parameter in self.parameters().values():
                parameter.grad = None
            torch.cuda.empty_cache()
            self._use_less_memory(lessons, pack_tokens)

    def _use_less_memory(self, lessons: list[Lesson], pack_tokens: int | None) -> None:
        if not self._recomputes_layers:
            self._recomputes_layers = True
            # transformers' own switch for this works only in training mode, which would turn dropout on.
            for layer in self._decoder.layers:
                layer.forward = functools.partial(torch.utils.checkpoint.checkpoint, layer.forward, use_reentrant=False)
            self._say(f"{self.device} is full, so each layer is computed again for its gradients")
        elif pack_tokens is not None and len(list(split(lessons, pack_tokens))) < len(list(split(lessons, 0))):
            self._most_pack_tokens = pack_tokens // 2
            self._say(f"{self.device} is full, so packs have at most {self._most_pack_tokens} tokens")
        else:
            longest = max(len(Pack(inputs_of(lesson))) for lesson in lessons)
            advice = "use shorter prompts or a smaller model, or free the device"
            raise BranchwiseError(f"{self.device} has no memory to train on a lesson of {longest} tokens: {advice}")

    def _backward(self, lessons: list[Lesson], value_weight: float, pack_tokens: int | None) -> Losses:
        decisions = sum(1 if it.others else sum(map(len, it.good)) for it in lessons) or 1
        valued = sum(it.value is not None for it in lessons) or 1
        parts = list(split(lessons, pack_tokens)) if pack_tokens else [[lesson] for lesson in lessons]
        losses = Losses()
        # Otherwise PEFT widens each layer's input, which autocast then narrows again.
        with peft.helpers.disable_input_dtype_casting(self.model):
            for part in parts:
                is_packed = pack_tokens is not None and self._can_pack(part)
                for some in [part] if is_packed else [[lesson] for lesson in part]:
                    policy, value, tokens = self._summed_losses(some, is_packed)
                    (policy / decisions + value_weight * value / valued).backward()
                    losses.policy += policy.item() / decisions
                    losses.value += value.item() / valued
                    losses.tokens += tokens
        return losses

    def _can_pack(self, lessons: list[Lesson]) -> bool:
        """A recurrent layer heeds no mask, and LongRoPE turns all positions by the longest sequence's length."""
        if not set(getattr(self._config, "layer_types", None) or ()) <= _ATTENTION_LAYERS:
            return False
        rope = getattr(self._config, "rope_parameters", None) or {}
        longest = max(len(sequence) for lesson in lessons for sequence in inputs_of(lesson))
        return bool(rope.get("rope_type") != "longrope" or longest <= rope["original_max_position_embeddings"])

    def _summed_losses(self, lessons: list[Lesson], is_packed: bool) -> tuple[torch.Tensor, torch.Tensor, int]:
        asked = [request for lesson in lessons for request in lesson.requests()]
        reads = [self._read(some) for some in ([asked] if is_packed else [[one] for one in asked])]
        logprobs, values = (torch.cat([read[index] for read in reads]) for index in (0, 1))
        policy, value, first = logprobs[:0].sum(), logprobs[:0].sum(), 0
        for lesson in lessons:
            own = logprobs[first : first + len(lesson.good) + len(lesson.others)]
            good = own[: len(lesson.good)]
            policy = policy + (own.logsumexp(0) - good.logsumexp(0) if lesson.others else -good.sum())
            if lesson.value is not None and self._value_range:
                mean, spread = self._value_range
                value = value + (values[first] - (lesson.value - mean) / spread) ** 2
            first += max(len(own), 1)
        return policy, value, sum(read[2] for read in reads)

    def _read(self, asked: list[tuple[Tokens, Tokens]]) -> tuple[torch.Tensor, torch.Tensor, int]:
        """One forward pass. For each prompt and step: the step's log-probability, and the head's output before it."""
        pack, prompt_ends = Pack(), []
        rows: dict[int, int] = {}
        token_rows, tokens, owners = [], [], []
        for index, (prompt, tail) in enumerate(asked):
            places = pack.add(prompt + tail[:-1])[len(prompt) - 1 :]
            prompt_ends.append(places[0])
            token_rows += [rows.setdefault(place, len(rows)) for place in places[: len(tail)]]
            tokens += tail
            owners += [index] * len(tail)
        unpadded = len(pack)
        logits, hidden = self._forward(pack, list(rows), is_one_sequence=len(asked) == 1)
        chosen = logits.float().log_softmax(-1)[self._indices(token_rows), self._indices(tokens)]
        logprobs = chosen.new_zeros(len(asked)).index_add(0, self._indices(owners), chosen)
        values = self._head(hidden[self._indices(prompt_ends)].float() * self._head_scale)[:, 0]
        return logprobs, values, unpadded

    def _forward(self, pack: Pack, places: list[int], is_one_sequence: bool) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits at some places, and every token's final hidden state."""
        is_chain = pack.is_chain()
        if not is_one_sequence:
            pack.pad(_ROUND_SIZE)
        # Under a plain causal mask, attention skips half of its work.
        masks = self._indices([1] * len(pack))[None] if is_chain else self._masks(pack)
        places = places + [0] * (-len(places) % _ROUND_SIZE)
        hidden = []
        is_narrow = self._dtype != torch.float32
        with (
            self._decoder.register_forward_hook(lambda _module, _inputs, output: hidden.append(output[0])),
            torch.autocast(self.device.type, self._dtype) if is_narrow else contextlib.nullcontext(),
        ):
            output = self.model(
                input_ids=self._indices(pack.tokens)[None],
                position_ids=self._indices(pack.positions)[None],
                attention_mask=masks,
                logits_to_keep=self._indices(places),
                use_cache=False,
            )
        return output.logits[0], hidden[0][0]

    def _masks(self, pack: Pack) -> Any:
        """The tree mask, or where layers differ in their windows, one for each kind of layer."""
        sees = np.eye(len(pack), dtype=bool)
        for place, parent in enumerate(pack.parents):
            if parent >= 0:
                sees[place] |= sees[parent]
        window = getattr(self._config, "sliding_window", None)
        if window is None:
            return self._additive(sees)
        positions = np.array(pack.positions)
        near = self._additive(sees & (positions[:, None] - positions[None, :] < window))
        if getattr(self._config, "layer_types", None) is None:
            return near
        return {"full_attention": self._additive(sees), "sliding_attention": near}

    def _additive(self, sees: Any) -> torch.Tensor:
        mask = torch.zeros(sees.shape, dtype=self._dtype, device=self.device)
        return mask.masked_fill_(torch.from_numpy(~sees).to(self.device), torch.finfo(self._dtype).min)[None, None]

    def _indices(self, numbers: list[int]) -> torch.Tensor:
        return torch.tensor(numbers, dtype=torch.long, device=self.device)


def load_base(name: str, revision: str | None, device: str, dtype: str | None) -> Any:
    """A checkpoint for training. The default is bf16 where the device has instructions for it."""
    if dtype is None:
        if device.startswith("cuda"):
            has_bf16 = torch.cuda.get_device_capability(device) >= (8, 0)
        else:
            has_bf16 = torch.cpu._is_avx512_bf16_supported()
        dtype = "bf16" if has_bf16 else "f32"
    config = transformers.AutoConfig.from_pretrained(name, revision=revision)
    text = config.get_text_config()
    # An adapter's names must be those of the checkpoint, which has its text model within another.
    auto = transformers.AutoModelForCausalLM if text is config else transformers.AutoModelForImageTextToText
    # Only the eager attention applies a soft cap.
    attention = "eager" if getattr(text, "attn_logit_softcapping", None) else None
    number_type = {"f32": torch.float32, "bf16": torch.bfloat16}[dtype]
    return auto.from_pretrained(name, revision=revision, dtype=number_type, attn_implementation=attention).to(device)


def _targets(base: Any) -> list[str]:
    """The linear layers of the text model, by their last names unless a vision model has layers of those names."""
    linear = {name: module for name, module in base.named_modules() if type(module) is torch.nn.Linear}
    of_decoder = set(base.get_decoder().modules())
    own = [name for name, module in linear.items() if module in of_decoder]
    last_names = {name.rpartition(".")[2] for name in own}
    is_shared = any(name.rpartition(".")[2] in last_names for name in linear.keys() - own)
    return own if is_shared else sorted(last_names)
