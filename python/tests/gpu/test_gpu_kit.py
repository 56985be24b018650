"""The kit's command goes on past parts that fail or hang, and does not mistake a fallback for the kernels."""

import importlib
import json
import sys
import time

import pytest
from conftest import ROOT


@pytest.fixture
def gpu_host(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benches")
    return importlib.import_module("gpu_host")


def python(code):
    return [sys.executable, "-uc", f"import json, os, time; {code}"]


def test_failing_parts_do_not_stop_the_others(gpu_host, tmp_path, capsys):
    results = tmp_path / "results.json"
    parts = [
        gpu_host.Part("fails", python("print(json.dumps({'first': 1})); raise SystemExit('no card')"), 1),
        gpu_host.Part("crashes", python("os.kill(os.getpid(), 9)"), 1),
        gpu_host.Part("missing", [tmp_path / "absent"], 1),
        gpu_host.Part("silent", python(""), 1),
        gpu_host.Part("hangs", python("time.sleep(600)"), 0.01),
        gpu_host.Part("works", python(f"print(json.dumps({{'seen': len(json.load(open('{results}'))['parts'])}}))"), 5),
    ]
    assert not gpu_host.run(gpu_host.Plan("cpu", "small", tmp_path, tmp_path), parts, time.monotonic() + 6)

    recorded = json.loads(results.read_text())["parts"]
    assert recorded["fails"]["figures"] == {"first": 1}
    assert recorded["fails"]["faults"][0].endswith("no card")
    assert recorded["hangs"]["faults"][0].startswith("it was stopped after")
    assert recorded["works"]["figures"] == {"seen": 5}
    assert "FAILED: fails, crashes, missing, silent, hangs\n" in capsys.readouterr().out


@pytest.mark.parametrize(("kernels", "passes"), [("triton", True), ("libtorch", False)])
def test_a_fallback_on_a_card_fails_with_its_warning(gpu_host, tmp_path, capsys, kernels, passes):
    plan = gpu_host.Plan("cuda:0", "small", tmp_path, tmp_path)
    bench = plan.bench("short", [], repeats=1, seconds=1)
    report = {"model": {"kernels": kernels}, "workloads": []}
    command = python(f"print(' WARN no driver'); json.dump({report}, open('{bench.file}', 'w'))")
    part = gpu_host.Part(bench.name, command, 1, file=bench.file, faults=bench.faults)
    assert gpu_host.run(plan, [part], time.monotonic() + 60) == passes
    assert "WARN no driver" in capsys.readouterr().out
