"""Each kernel's signature, and how each of its variants is tuned for a card."""

import re
from dataclasses import dataclass, field
from typing import Any

from . import attention, experts, layer, recurrence, sampling

# The engine's names for types, and Triton's.
TRITON_TYPES = {"f32": "fp32", "bf16": "bf16", "f16": "fp16", "f64": "fp64", "i32": "i32"}
MODEL_DTYPES = ("f32", "bf16", "f16")
CONSTANT_VALUES = {"HEAD": (32, 64, 128, 256), "LINES": (16, 32, 64, 128), "COLUMNS": (64, 128, 1024, 4096)}
# Data-centre cards give a program at least this many bytes. Others give about 100 KB.
LARGE_SHARED_MEMORY = 160 * 1024


@dataclass(frozen=True)
class Kind:
    """What is known of a parameter before the launch."""

    # "T" stands for the model's dtype.
    type: str
    # Promised to the compiler, which cannot load 16 bytes at a time without it. Of a pointer, this is in bytes.
    multiple_of: int = 1
    # Whether it points to so much data that the width of its loads matters.
    is_bulk: bool = False


VALUES = Kind("*T", multiple_of=16, is_bulk=True)
F32_VALUES = Kind("*f32", multiple_of=16, is_bulk=True)
TABLE = Kind("*T", multiple_of=16)
I32_TABLE = Kind("*i32", multiple_of=16)
F32_TABLE = Kind("*f32", multiple_of=16)
F64_TABLE = Kind("*f64", multiple_of=16)
I32 = Kind("i32")
F32 = Kind("f32")
SIZE = Kind("i32", multiple_of=8)
F32_SIZE = Kind("i32", multiple_of=4)
KEY_COUNT = Kind("i32", multiple_of=16)


@dataclass(frozen=True)
class Kernel:
    function: Any
    parameters: dict[str, Kind]
    # The constexprs by which the engine selects a variant.
    constants: tuple[str, ...] = ()


KERNELS = {
    "expand_keys": Kernel(attention.expand_keys, {"runs": I32_TABLE, "keys": I32_TABLE, "key_count": KEY_COUNT}),
    "tree_attention": Kernel(
        attention.tree_attention,
        {
            "queries": VALUES,
            "pool": VALUES,
            "keys": I32_TABLE,
            "positions": I32_TABLE,
            "items": I32_TABLE,
            "spans": I32_TABLE,
            "partials": F32_VALUES,
            "log_sums": F32_TABLE,
            "key_count": KEY_COUNT,
            "heads": I32,
            "kv_heads": I32,
            "head_size": SIZE,
            "window": I32,
            "scale": F32,
            "cap": F32,
        },
        constants=("HEAD", "LINES"),
    ),
    "merge_partials": Kernel(
        attention.merge_partials,
        {
            "partials": F32_VALUES,
            "log_sums": F32_TABLE,
            "starts": I32_TABLE,
            "members": I32_TABLE,
            "sinks": F32_TABLE,
            "output": VALUES,
            "rows": I32,
            "heads": I32,
            "head_size": SIZE,
            "has_sinks": I32,
        },
        constants=("HEAD",),
    ),
    "add_and_norm": Kernel(
        layer.add_and_norm,
        {
            "state": VALUES,
            "addend": VALUES,
            "addend_weight": VALUES,
            "weight": VALUES,
            "output": VALUES,
            "output_rows": I32_TABLE,
            "rows": I32,
            "width": SIZE,
            "adding": I32,
            "scatter": I32,
            "epsilon": F32,
            "weight_offset": F32,
        },
        constants=("COLUMNS",),
    ),
    "rotate_and_store": Kernel(
        layer.rotate_and_store,
        {
            "qkv": VALUES,
            "queries": VALUES,
            "pool": VALUES,
            "slots": I32_TABLE,
            "positions": I32_TABLE,
            "turns": F32_VALUES,
            "query_weight": VALUES,
            "key_weight": VALUES,
            "rows": I32,
            "heads": I32,
            "kv_heads": I32,
            "head_size": SIZE,
            "rotary_size": SIZE,
            "norm": I32,
            "epsilon": F32,
            "weight_offset": F32,
        },
        constants=("HEAD",),
    ),
    "gate": Kernel(
        layer.gate,
        {
            "gate_up": VALUES,
            "output": VALUES,
            "rows": I32,
            "width": SIZE,
            "activation": I32,
            "slope": F32,
            "limit": F32,
            "up_offset": F32,
        },
    ),
    "route_rows": Kernel(
        experts.route_rows,
        {
            "logits": F32_TABLE,
            "choices": I32_TABLE,
            "weights": F32_TABLE,
            "rows": I32,
            "stride": SIZE,
            "experts": I32,
            "chosen": I32,
            "is_normalised": I32,
        },
    ),
    "group_choices": Kernel(
        experts.group_choices, {"choices": I32_TABLE, "order": I32_TABLE, "groups": I32_TABLE, "choice_count": I32}
    ),
    "expert_product": Kernel(
        experts.expert_product,
        {
            "inputs": VALUES,
            "matrices": VALUES,
            "biases": TABLE,
            "order": I32_TABLE,
            "groups": I32_TABLE,
            "products": VALUES,
            "experts": I32,
            "choices_per_input": I32,
            "width": SIZE,
            "outputs": SIZE,
            "has_bias": I32,
        },
        constants=("LINES", "COLUMNS"),
    ),
    "mix_experts": Kernel(
        experts.mix_experts,
        {
            "products": VALUES,
            "weights": F32_TABLE,
            "shared": VALUES,
            "logits": F32_TABLE,
            "output": VALUES,
            "rows": I32,
            "chosen": I32,
            "width": SIZE,
            "stride": SIZE,
            "shared_column": I32,
        },
    ),
    "convolve": Kernel(
        recurrence.convolve,
        {
            "inputs": VALUES,
            "sources": I32_TABLE,
            "weights": F32_VALUES,
            "mixed": F32_VALUES,
            "tokens": I32,
            "taps": I32,
            "width": SIZE,
            "channels": SIZE,
        },
    ),
    "delta_rule": Kernel(
        recurrence.delta_rule,
        {
            "mixed": F32_VALUES,
            "few_mixed": F32_TABLE,
            "chains": I32_TABLE,
            "stretches": I32_TABLE,
            "rates": F32_TABLE,
            "rate_biases": F32_TABLE,
            "states": F32_VALUES,
            "outputs": F32_TABLE,
            "width": SIZE,
            "key_heads": I32,
            "heads": I32,
            "key_size": F32_SIZE,
            "value_size": I32,
        },
    ),
    "norm_and_gate": Kernel(
        recurrence.norm_and_gate,
        {
            "outputs": F32_VALUES,
            "gates": F32_VALUES,
            "weight": TABLE,
            "gated": VALUES,
            "lines": I32,
            "value_size": F32_SIZE,
            "epsilon": F32,
        },
    ),
    "read_logits": Kernel(
        sampling.read_logits,
        {
            "logits": F32_VALUES,
            "few_logits": F32_TABLE,
            "questions": I32_TABLE,
            "numbers": F64_TABLE,
            "masks": I32_TABLE,
            "penalised": I32_TABLE,
            "penalties": F32_TABLE,
            "answers": F32_TABLE,
            "vocab_size": I32,
            "stride": SIZE,
            "mask_words": I32,
        },
    ),
}


@dataclass(frozen=True)
class Card:
    # The compute capability, such as 90.
    arch: int
    # The bytes of shared memory that one program may use.
    shared_limit: int


@dataclass(frozen=True)
class Tuning:
    warps: int = 4
    # The depth of the software pipeline in loops that multiply matrices.
    stages: int = 1
    constexprs: dict[str, int] = field(default_factory=dict)
    # Without a stated limit, the assembler may spill registers to fit more programs on the card.
    max_registers: int | None = None


@dataclass(frozen=True)
class Variant:
    """A kernel for one dtype and one value of each of its constants."""

    kernel: str
    dtype: str
    constants: dict[str, int]

    def __post_init__(self) -> None:
        if self.kernel not in KERNELS:
            raise ValueError(f"there is no kernel named {self.kernel!r}")
        if self.dtype not in MODEL_DTYPES:
            raise ValueError(f"{self.kernel} takes the dtypes {list(MODEL_DTYPES)}, not {self.dtype!r}")
        expected = KERNELS[self.kernel].constants
        if set(self.constants) != set(expected):
            raise ValueError(f"{self.kernel} takes the constants {list(expected)}, not {list(self.constants)}")
        for name, value in self.constants.items():
            if value not in CONSTANT_VALUES[name]:
                raise ValueError(f"{name} of {self.kernel} is one of {list(CONSTANT_VALUES[name])}, not {value!r}")

    def __str__(self) -> str:
        """The name of its binary's entry, which is what a profiler shows."""
        return "__".join([self.kernel, self.dtype, *(f"{name}{value}" for name, value in self.constants.items())])

    @staticmethod
    def named(name: str) -> "Variant":
        kernel, dtype, *_ = name.split("__")
        constants = {constant: int(value) for constant, value in re.findall(r"__([A-Z]+)(\d+)", name)}
        return Variant(kernel, dtype, constants)

    def signature(self) -> list[tuple[str, str]]:
        """The name and type of each argument of a launch."""
        return [(name, kind.type.replace("T", self.dtype)) for name, kind in KERNELS[self.kernel].parameters.items()]

    def tuning(self, card: Card) -> Tuning:
        # A thread must have 8 values of a block to itself to load 16 bytes of them, which limits the warps.
        match self.kernel:
            case "expand_keys":
                return Tuning(constexprs={"BLOCK": 512})
            case "tree_attention":
                return _tune_attention(self.dtype, self.constants["HEAD"], self.constants["LINES"], card)
            case "merge_partials":
                return Tuning(warps=min(self.constants["HEAD"] // 16, 8))
            case "add_and_norm":
                return Tuning(warps=4 if self.constants["COLUMNS"] == 1024 else 8)
            case "rotate_and_store":
                return Tuning(warps=max(self.constants["HEAD"] // 16, 4), max_registers=128)
            case "gate" | "mix_experts" | "convolve" | "norm_and_gate":
                return Tuning(warps=8)
            case "expert_product":
                return _tune_expert_product(self.dtype, self.constants["LINES"])
            case "delta_rule":
                # In a single warp, the sums of each token need neither shared memory nor a barrier.
                return Tuning(warps=1, max_registers=255)
            case _:
                return Tuning(warps=8, max_registers=255)


def _tune_expert_product(dtype: str, lines: int) -> Tuning:
    """Few lines leave only the weights to stream, in long pieces. All of these fit 100 KB of shared memory."""
    if dtype == "f32":
        return Tuning(warps=4, stages=3, constexprs={"BLOCK": 32 if lines == 16 else 16}, max_registers=255)
    return Tuning(warps=4, stages=4, constexprs={"BLOCK": 128 if lines == 16 else 64}, max_registers=255)


def _tune_attention(dtype: str, head: int, lines: int, card: Card) -> Tuning:
    """Takes the largest blocks of keys that neither spill registers nor overflow shared memory.

    A block's slots are loaded before its keys, and the two share the pipeline's stages. So 5 stages load keys two
    blocks ahead, and 3 stages one block ahead.
    """
    is_wide = lines > 16
    skip_masks = False
    if dtype == "f32":
        # Exact f32 products do not use the matrix units, and their operands take many registers.
        warps = 8 if is_wide and head > 32 else 4
        block = 16
        stages = 3 if head <= 64 else 1
    elif not is_wide:
        # Memory sets the pace, so blocks are small enough for two programs to share a multiprocessor.
        warps = 2 if head == 32 else 4
        block = 32 if head == 256 else 64
        stages = 5
    elif head == 256:
        # Four warps of an H100 multiply 64 lines at once.
        warps = 4 if card.arch == 90 else 8
        block = 32
        stages = 3
    else:
        warps = 8
        # With blocks of 64, heads of 128 overflow a small shared memory, and spill on cards after the H100.
        has_room = card.shared_limit >= LARGE_SHARED_MEMORY and card.arch <= 90
        block = 64 if head < 128 or has_room else 32
        stages = 5
        skip_masks = True
    return Tuning(warps, stages, {"BLOCK": block, "SKIP_MASKS": skip_masks}, max_registers=255)
