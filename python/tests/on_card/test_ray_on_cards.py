"""Ray, with a worker for each card."""

import branchwise as bw
import pytest
from isolating import run_isolated


def test_each_card_has_a_worker_and_the_rows_are_the_cpus(tiny_llama, tmp_path):
    run_isolated("ray_cards.py", tmp_path, tiny_llama.folder)
    launches = {note.name: int(note.read_text()) for note in (tmp_path / "notes").iterdir()}
    assert launches.keys() == {"0", "1"}
    assert min(launches.values()) > 0

    def rewards(name):
        return {row["problem"]: row["reward"] for row in bw.load_run(tmp_path / name).rows}

    assert len(rewards("cpu")) == 8
    assert rewards("cards") == pytest.approx(rewards("cpu"), abs=1e-3)
    assert bw.load_run(tmp_path / "cards").info["models"]["model"]["kernels"] == "triton"
