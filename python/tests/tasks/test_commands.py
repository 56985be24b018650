"""`plan`, `validate`, `bench` and `doctor`, and our plans before an independent validator."""

import json

import branchwise as bw
import pytest
from conftest import ROOT
from unified_planning.engines import SequentialPlanValidator, ValidationResultStatus
from unified_planning.environment import get_environment
from unified_planning.io import PDDLReader

DOMAIN = ROOT / "crates/benchmarks/assets/pddl/blocksworld.pddl"
PROBLEM = """(define (problem two) (:domain blocksworld) (:objects a b)
    (:init (handempty) (on a b) (ontable b) (clear a)) (:goal (on b a)))"""
PLAN = "(unstack a b)\n(put-down a)\n(pick-up b)\n(stack b a)\n"


@pytest.fixture(autouse=True)
def _problem(tmp_path):
    (tmp_path / "p.pddl").write_text(PROBLEM, encoding="utf-16")


@pytest.mark.parametrize("model", ["none", "smollm2-135m"])
def test_plan_prints_one_action_a_line(command, model):
    assert command("plan", DOMAIN, "p.pddl", "--model", model).stdout == PLAN


def test_exit_statuses(command, tmp_path):
    done = command("plan", DOMAIN, "p.pddl", "--model", "none", "--depth", 3, status=1)
    assert (done.stdout, "none has at most 3 actions" in done.stderr) == ("", True)
    (tmp_path / "good").write_text(PLAN)
    (tmp_path / "bad").write_text(PLAN.replace("(put-down a)\n", ""))
    assert command("validate", DOMAIN, "p.pddl", "good").stdout == "valid, with cost 4\n"
    verdict = command("validate", DOMAIN, "p.pddl", "bad", status=1).stdout
    assert verdict == "invalid: step 2, (pick-up b): (handempty) does not hold\n"
    assert "cannot read missing" in command("validate", DOMAIN, "p.pddl", "missing", status=2).stderr
    assert "p.pddl:1:9: expected a domain" in command("plan", "p.pddl", DOMAIN, status=2).stderr
    assert "cuda:99" in command("plan", DOMAIN, "p.pddl", "--device", "cuda:99", status=2).stderr


@pytest.mark.slow
def test_doctor(command):
    report = json.loads(command("doctor", "--json").stdout)
    assert [check["dtype"] for check in report["devices"][0]["checks"]] == ["f32", "bf16", "f16"]
    assert all(check["error"] > 0 for check in report["devices"][0]["checks"]), "the two paths must differ"
    import torch

    assert report["cuda_linked"] == (torch.version.cuda is not None)


@pytest.mark.slow
def test_bench_runs_every_workload(command, tiny_llama, tmp_path):
    command("bench", "--model", tiny_llama.folder, "--random-weights", "--repeats", 1)
    report = json.loads((tmp_path / "bench.json").read_text())
    results = {workload["workload"]: workload for workload in report["workloads"]}
    assert len(results) == 13
    assert report["host_step"]["size"] == "256 traces of 3839 tokens"
    assert (results["traces-3000"]["size"], results["traces-3000"]["tokens_computed"]) == (
        "4 traces of 375 tokens",
        128,
    )
    assert results["beam"]["tokens_generated"] == 2 * 3 * 8 * 8
    assert results["prefill"]["tokens_computed"] == 1024
    decode = results["decode-32"]
    assert (decode["tokens_generated"], decode["tokens_computed"], decode["tokens_drafted"]) == (1024, 1024, 0)
    assert results["siblings"]["tokens_computed"] == 32 * (48 + 5 * 7)


@pytest.mark.slow
def test_every_workload_takes_at_most_twelve_launches_a_layer(command, tmp_path):
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 16, "max_position_embeddings": 8192}
    shape |= {"model_type": "llama", "num_attention_heads": 4, "num_key_value_heads": 1, "vocab_size": 300}
    (tmp_path / "config.json").write_text(json.dumps(shape))
    workloads = ["prefill", "decode-1", "siblings", "deep-tree", "traces-4200", "forest", "beam"]
    command("bench", *workloads, "--model", tmp_path, "--random-weights", "--repeats", 1)
    for result in json.loads((tmp_path / "bench.json").read_text())["workloads"]:
        assert 10 <= result["launches_per_layer"] <= 12, result


def independent_verdict(domain, problem, plan):
    get_environment().error_used_name = False
    reader = PDDLReader()
    validator = SequentialPlanValidator()
    validator.skip_checks = True
    parsed = reader.parse_problem(str(domain), str(problem))
    return (
        validator.validate(parsed, reader.parse_plan_string(parsed, "\n".join(plan))).status
        == ValidationResultStatus.VALID
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "planbench/mystery",
        "planbench/logistics",
        "planbench/blocksworld_hard",
        "ipc/blocks-strips-typed",
        "ipc/elevator-adl-simple-typed",
        "ipc/elevator-sequential-optimal-strips",
        "ipc/gripper-round-1-strips",
        "ipc/logistics-strips-typed",
        "ipc/satellite-strips-automatic",
        "ipc/zenotravel-strips-automatic",
    ],
)
def test_unified_planning_agrees(data, name, tmp_path):
    domain = data / name / "domain.pddl"
    # unified-planning cannot read `either`. In a predicate's declaration it only documents.
    readable = tmp_path / "domain.pddl"
    readable.write_text(domain.read_text().replace("(either person aircraft)", "object"))
    for problem in sorted((data / name).glob("*/*.pddl"))[:2]:
        plan = bw.pddl.plan(domain, problem)
        for candidate, valid in [(plan, True), (plan[1:], None), (plan[:-1], False), (plan[::-1], None)]:
            ours = bool(bw.pddl.validate(domain, problem, candidate))
            assert ours == independent_verdict(readable, problem, candidate)
            assert valid in (None, ours)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "problems", "depth"), [("mystery", "step_6", 6), ("logistics", "problems", 8)])
def test_the_plans_of_mcts_pass_the_independent_validator(data, name, problems, depth, tmp_path):
    folder = data / "planbench" / name
    task = {"kind": "pddl", "domain": folder / "domain.pddl", "problems": folder / problems, "limit": 5}
    rows = bw.run({"task": task, "arm": [{"iterations": 300, "depth": depth, "policy": "uniform"}]}, out=tmp_path).rows
    assert any(row["solved"] for row in rows)
    for row in rows:
        problem = folder / problems / f"{row['problem']}.pddl"
        assert row["solved"] == independent_verdict(folder / "domain.pddl", problem, row["plan"])


def test_what_is_not_classical_or_has_no_plan(data):
    for name, feature in [
        ("depots-numeric-automatic", "numeric fluents"),
        ("rovers-time-simple-automatic", "durative"),
    ]:
        with pytest.raises(bw.InputError, match=rf"domain.pddl:\d+:\d+: {feature}"):
            bw.pddl.plan(data / "ipc" / name / "domain.pddl", data / "ipc" / name / "problems/instance-1.pddl")
    folder = data / "planbench/unsolvable_blocksworld"
    assert bw.pddl.plan(folder / "domain.pddl", min(folder.glob("problems/*"))) is None
