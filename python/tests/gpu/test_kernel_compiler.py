"""Compiling the GPU's kernels for a card that is not there, and what is found in the binaries."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton.language")

from branchwise._kernels.compiler import BuildError, build
from branchwise._kernels.variants import KERNELS, Card, Kind, Tuning, Variant

GATE = Variant("gate", "bf16", {})
H100 = Card(arch=90, shared_limit=232448)


def test_spills_and_narrow_loads_are_found(monkeypatch, tmp_path):
    def findings():
        binary = build(GATE, H100, tmp_path, inspect=True)
        assert not binary["matrix_units"]
        return {name for name in ("spilled_bytes", "narrow_loads") if binary[name] > 0}

    assert findings() == set()
    with monkeypatch.context() as patch:
        patch.setattr(Variant, "tuning", lambda *_: Tuning(warps=4, max_registers=24))
        assert findings() == {"spilled_bytes"}
    monkeypatch.setitem(KERNELS["gate"].parameters, "width", Kind("i32", multiple_of=1))
    assert findings() == {"narrow_loads"}


def test_what_a_card_cannot_run_is_refused(tmp_path):
    with pytest.raises(BuildError, match="sm_80 or later"):
        build(GATE, Card(arch=75, shared_limit=65536), tmp_path)
    with pytest.raises(BuildError, match="bytes of shared memory, of 8"):
        build(Variant("merge_partials", "bf16", {"HEAD": 64}), Card(arch=90, shared_limit=8), tmp_path)


def test_the_compiler_does_without_a_writable_cache(tmp_path):
    (tmp_path / "file").touch()
    variants = [{"kernel": "expand_keys", "dtype": "f32", "constants": {}}]
    done = subprocess.run(
        [sys.executable, "-m", "branchwise._kernels.compiler"],
        input=json.dumps({"arch": 90, "shared_limit": 232448, "folder": str(tmp_path), "variants": variants}),
        env=os.environ | {"TRITON_CACHE_DIR": str(tmp_path / "file/cache")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)[0]["parameter_bytes"] == [8, 8, 4, 8, 8]
