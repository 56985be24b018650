"""`branchwise ray`. Ray only ever starts inside a network that has nothing but loopback."""

import importlib.util
import json
import subprocess
import sys

import pytest
from isolating import run_isolated

pytestmark = pytest.mark.slow

SEARCHES = 24 * 2 * 2

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="the extra `ray` is not installed")


class Played:
    """What ray_cluster.py left."""

    def __init__(self, folder):
        self.folder = folder
        self.seen = json.loads((folder / "seen.json").read_text())

    def text(self, name):
        return (self.folder / name).read_text()

    def rows(self, name):
        rows = [json.loads(line) | {"seconds": None} for line in self.text(f"{name}/results.jsonl").splitlines()]
        return sorted(rows, key=lambda row: (row["arm"], row["problem"], row["seed"]))


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ray")
    run_isolated("ray_cluster.py", folder)
    return Played(folder)


def test_two_nodes_that_cannot_see_the_files_give_the_rows_of_a_single_run(played):
    assert played.seen["single"] == 0, played.text("single.stderr")
    assert played.seen["cluster"] == 0, played.text("cluster.stderr")
    assert len(played.rows("single")) == SEARCHES
    assert played.rows("cluster") == played.rows("single")
    assert "best_of_n" in played.text("cluster.stdout")


def test_a_head_lets_nobody_in_without_its_token(played):
    assert "let in {" not in played.seen["stranger"]
    assert "authenticat" in played.seen["stranger"].lower(), played.seen["stranger"]


def test_a_killed_workers_searches_run_again_and_are_recorded_once(played):
    assert played.seen["killed"] == 0, played.text("killed.stderr")
    assert "searches will run again" in played.text("killed.stderr")
    assert "raylet" not in played.text("killed.stdout")
    assert played.rows("killed") == played.rows("single")
    assert len(played.text("killed/trees.jsonl").splitlines()) == SEARCHES


def test_losing_every_worker_keeps_the_rows_and_the_run_resumes(played):
    assert played.seen["abandoned"] == 2
    assert "error: every worker was lost" in played.text("all-lost.stderr")
    assert "Traceback" not in played.text("all-lost.stderr")
    assert 0 < played.seen["rows_kept"] < SEARCHES
    assert played.seen["resumed"] == 0, played.text("abandoned.stderr")
    assert played.rows("abandoned") == played.rows("single")


def test_an_address_without_a_cluster_is_refused(played):
    assert played.seen["too-early"] == 2
    assert played.text("too-early.stderr").startswith("error: cannot connect to Ray at ")


def test_the_process_that_reports_usage_and_probes_the_cloud_never_starts(played):
    assert any("gcs_server" in process for process in played.seen["processes"])
    assert not any("dashboard.py" in process for process in played.seen["processes"])


def test_bench_reports_each_device_and_the_total(played):
    assert played.seen["bench"] == 0, played.text("bench.stderr")
    report = json.loads(played.text("bench"))
    speeds = [device["workloads"][0]["tokens_per_second"] for device in report["devices"]]
    assert len(speeds) == 2
    assert min(speeds) > 0
    assert report["total"] == {"decode-1": pytest.approx(sum(speeds))}
    labels = [line.split()[0] for line in played.text("bench.stdout").splitlines()]
    assert labels == ["tokens/s", *(device["host"] for device in report["devices"]), "total"]


@needs_ray
def test_a_slow_device_stands_out():
    from branchwise._ray.bench import table

    devices = [
        {"host": "node", "gpu": str(gpu), "workloads": [{"workload": "prefill", "tokens_per_second": speed}]}
        for gpu, speed in enumerate([1000, 500, 980])
    ]
    assert table({"devices": devices, "total": {"prefill": 2480}}).splitlines() == [
        "tokens/s    prefill",
        "node gpu 0   1000.0",
        "node gpu 1    500.0  SLOW: 51% of the median on prefill",
        "node gpu 2    980.0",
        "total        2480.0",
    ]


@needs_ray
def test_workers_go_to_each_gpu_or_else_to_each_node():
    from branchwise import InputError
    from branchwise._ray.cluster import _places

    def places(workers, **nodes):
        nodes = [{"NodeID": name, "Alive": name != "dead", "Resources": node} for name, node in nodes.items()]
        return [(node["NodeID"], *resources.values()) for node, resources in _places(nodes, workers)]

    cards = {"head": {"CPU": 8}, "a": {"CPU": 8, "GPU": 2}, "b": {"CPU": 8, "GPU": 1}, "dead": {"GPU": 8}}
    assert places(None, **cards) == [("a", 1, 1), ("b", 1, 1), ("a", 1, 1)]
    assert places(2, **cards) == [("a", 1, 1), ("b", 1, 1)]
    with pytest.raises(InputError, match="the cluster has 3"):
        places(4, **cards)
    assert places(None, head={}, a={"CPU": 8}, b={"CPU": 1}) == [("a", 8), ("b", 1)]
    assert places(4, a={"CPU": 5}, b={"CPU": 1}) == [("a", 2), ("b", 0.5), ("a", 2), ("b", 0.5)]


def test_a_missing_ray_names_the_extra():
    code = "import sys; sys.modules['ray'] = None; from branchwise.__main__ import main; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", code, "ray", "bench"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, "error: this needs Ray: run `pip install 'branchwise[ray]'`\n")
