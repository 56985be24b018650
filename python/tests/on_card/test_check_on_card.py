"""The start-up check on the card: what passes it, and what must not."""

import os
import subprocess
import sys

import branchwise as bw
import pytest
import stand_in
from branchwise._kernels import interpreter
from checkpoints import make
from conftest import ROOT

REAL_LAUNCH = interpreter.launch
PRESETS = sorted(preset.stem for preset in (ROOT / "models").glob("*.toml"))


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setenv("BRANCHWISE_STAND_IN", "numbers")


@pytest.mark.parametrize("preset", PRESETS if os.environ.get("EVERY_FAMILY") else ["gemma-3-4b"])
def test_a_preset_passes_in_bf16(preset, capfd):
    """The card has room for the check's small model, and the engine's own may then be refused."""
    launches = stand_in.counts().own_launches
    with stand_in.only_free(1 << 30):
        try:
            bw.Engine(preset, random_weights=True, dtype="bf16", kv_cache="64 tokens", batch_tokens=16).close()
        except bw.LoadError as error:
            assert "free" in str(error) or "out of memory" in str(error)  # noqa: PT017
    assert "WARN" not in capfd.readouterr().err
    assert stand_in.counts().own_launches > launches


def changed(name, change):
    return lambda arguments: [(own, kind, change(value) if own == name else value) for own, kind, value in arguments]


# Each kernel gets one wrong argument. The first of each list is tried in every run of the tests.
FAULTS = {
    "llama3": [
        # It sees only its first block of the vocabulary.
        ("read_logits", changed("vocab_size", lambda size: min(size, 4096))),
        ("read_logits", changed("mask_words", lambda _: 0)),
        ("tree_attention", changed("scale", lambda scale: 30 * scale)),
        ("add_and_norm", changed("weight_offset", lambda offset: offset + 0.2)),
    ],
    "qwen3.5-moe": [
        # It never looks at the last experts.
        ("route_rows", changed("experts", lambda count: min(count, 3))),
        ("expert_product", changed("width", lambda width: width - 8)),
        ("mix_experts", changed("shared_column", lambda _: -1)),
        ("convolve", changed("channels", lambda channels: channels - 8)),
        ("delta_rule", changed("key_size", lambda size: size // 2)),
        ("norm_and_gate", changed("epsilon", lambda _: 1.0)),
    ],
}
CASES = [
    pytest.param(family, *fault, id=f"{fault[0]}-{index}")
    for family, faults in FAULTS.items()
    for index, fault in enumerate(faults if os.environ.get("EVERY_FAMILY") else faults[:1])
]


@pytest.mark.parametrize(("family", "wrong_kernel", "change"), CASES)
def test_a_kernel_that_is_wrong_on_purpose_fails_it(family, wrong_kernel, change, tmp_path, monkeypatch, capfd):
    def launch(kernel, dtype, constants, programs, arguments):
        REAL_LAUNCH(kernel, dtype, constants, programs, change(arguments) if kernel == wrong_kernel else arguments)

    make(tmp_path, family)
    monkeypatch.setattr(interpreter, "launch", launch)
    with bw.Engine(tmp_path, dtype="bf16", kv_cache="64 tokens") as engine:
        assert engine.info["kernels"] == "libtorch"
    warnings = capfd.readouterr().err
    assert "our GPU kernels are not used" in warnings
    assert "fused attention failed" not in warnings


def test_a_kernel_that_faults_is_an_error_that_says_how_to_do_without(tiny_llama):
    program = "import sys, branchwise as bw; from branchwise._kernels import interpreter"
    program += "; interpreter.launch = None; bw.Engine(sys.argv[1])"
    done = subprocess.run([sys.executable, "-c", program, tiny_llama.folder], capture_output=True, text=True)
    assert done.returncode == 1
    assert "LoadError" in done.stderr
    assert "BRANCHWISE_KERNEL=libtorch" in done.stderr
