"""Builds the folder that `gpu_host.py` runs from. `make gpu-kit` calls it as `gpu_kit.py WHEEL FOLDER`.

Whatever needs transformers is done here, so that the host can do without it.
"""

import importlib
import importlib.metadata
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import torch
import transformers
from harness import HERE, ROOT, read_toml

MOST_BYTES = 30_000_000
SCRIPTS = ["gpu_host.py", "harness.py", "kit_serve.py", "kit_training.py", "parity.py", "parts.py", "peer_engines.py"]
# What the wheel depends on besides torch and numpy. They must be pure Python.
CARRIED_PACKAGES = ["tqdm"]

# Quick enough for every workload on two cores.
SMALL_SHAPE = {
    "model_type": "llama",
    "vocab_size": 1024,
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 16384,
}
SMALL_SHAPES = {
    "small": SMALL_SHAPE,
    "small-experts": SMALL_SHAPE | {"model_type": "qwen3_moe", "num_experts": 16, "moe_intermediate_size": 48},
    "small-recurrent": SMALL_SHAPE
    | {"model_type": "qwen3_5_text", "head_dim": 32, "full_attention_interval": 2}
    | {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 32, "linear_value_head_dim": 32},
}

# Between them, these take each size of head that the kernels are compiled for, and a size that they must pad.
# The last three have experts and recurrent layers.
PARITY_MODELS = {
    "llama3": {"head_dim": 128, "num_attention_heads": 8, "num_key_value_heads": 2},
    "mistral": {"head_dim": 80, "num_attention_heads": 6, "num_key_value_heads": 2},
    "qwen2": {"head_dim": 64, "num_attention_heads": 6, "num_key_value_heads": 1},
    "qwen3": {"head_dim": 256, "num_attention_heads": 4, "num_key_value_heads": 2},
    "llama-biased": {"head_dim": 16, "num_attention_heads": 6, "num_key_value_heads": 6},
    "mixtral": {"head_dim": 64, "num_local_experts": 4, "num_experts_per_tok": 4, "intermediate_size": 136},
    "qwen3-moe": {"head_dim": 64, "num_experts": 16, "num_experts_per_tok": 4, "moe_intermediate_size": 136},
    "qwen3.5": {"head_dim": 64, "linear_key_head_dim": 128, "linear_value_head_dim": 32},
}
# In 16 bits, rounding sends the odd token to another expert, which moves a score by far more than rounding does. So
# there the experts are checked on the model whose tokens go to all of them.
ONLY_IN_F32 = ["qwen3-moe"]
ANSWERS = [" block is on the table.", " block.", "\nAnswer: yes"]
F32_TOLERANCE = 1e-3


def pack(package: str, folder: Path) -> None:
    """Zips an installed package, with its metadata and licence, as a wheel holds them."""
    distribution = importlib.metadata.distribution(package)
    file = folder / f"{package}-{distribution.version}-py3-none-any.whl"
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as wheel:
        for path in distribution.files or []:
            if ".." not in path.parts and path.suffix != ".pyc":
                wheel.write(path.locate(), path)


def copy_stripped(wheel: Path, folder: Path) -> None:
    """Copies a wheel without its native module's symbols, which are a sixth of it."""
    with tempfile.TemporaryDirectory() as contents:
        shutil.unpack_archive(wheel, contents, "zip")
        subprocess.run(["strip", *Path(contents).rglob("*.so")], check=True)
        Path(shutil.make_archive(str(folder / wheel.stem), "zip", contents)).rename(folder / wheel.name)


def write_shape(shape: dict[str, Any], folder: Path) -> None:
    config_class = type(transformers.AutoConfig.for_model(**shape))
    architectures = [config_class.__name__.replace("Config", "ForCausalLM")]
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(shape | {"architectures": architectures}, indent=2))


def write_parity_model(family: str, folder: Path) -> None:
    """Saves a tiny checkpoint, and what transformers says of a branching text in f32 on the CPU."""
    checkpoints = importlib.import_module("checkpoints")
    exact = checkpoints.make(folder, family, **PARITY_MODELS[family])
    text = checkpoints.TEXT * 6
    prompts = [text[:length] + ending for length in (40, 300, len(text)) for ending in (" red", " blue")]

    def scores(reference: Any) -> Any:
        return torch.tensor([reference.score(prompt, answer) for prompt in prompts for answer in ANSWERS])

    wanted = scores(exact)
    tolerances = {"f32": F32_TOLERANCE}
    narrow_types = {} if family in ONLY_IN_F32 else {"bf16": torch.bfloat16, "f16": torch.float16}
    for name, dtype in narrow_types.items():
        # AutoTokenizer would put Qwen2's own splitting rules in place of the saved ones.
        rounded = checkpoints.Reference("", checkpoints.from_hub(folder, dtype).model, exact.tokenizer)
        tolerances[name] = 2 * float((scores(rounded) - wanted).abs().max())
    reference = {
        "prompts": prompts,
        "answers": ANSWERS,
        "scores": wanted.tolist(),
        "greedy": exact.greedy(prompts[-1], 12),
        "tolerances": tolerances,
    }
    (folder / "reference.json").write_text(json.dumps(reference))


def main(wheel: Path, kit: Path) -> None:
    transformers.logging.disable_progress_bar()
    sys.path.insert(0, str(ROOT / "python/tests/support"))
    shutil.rmtree(kit, ignore_errors=True)
    (kit / "wheels").mkdir(parents=True)

    copy_stripped(wheel, kit / "wheels")
    for package in CARRIED_PACKAGES:
        pack(package, kit / "wheels")
    for script in SCRIPTS:
        shutil.copy(HERE / script, kit)
    for preset in (ROOT / "models").glob("*.toml"):
        write_shape(read_toml(preset)["shape"], kit / "shapes" / preset.stem)
    for name, shape in SMALL_SHAPES.items():
        write_shape(shape, kit / "shapes" / name)
    for family in PARITY_MODELS:
        write_parity_model(family, kit / "checkpoints" / family)

    size = sum(file.stat().st_size for file in kit.rglob("*") if file.is_file())
    if size >= MOST_BYTES:
        sys.exit(f"{kit} has {size / 1e6:.1f} MB, and must have less than {MOST_BYTES / 1e6:.0f}")
    print(f"{kit} has {size / 1e6:.1f} MB. Copy it to the host, and there run `python {kit.name}/gpu_host.py`")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
