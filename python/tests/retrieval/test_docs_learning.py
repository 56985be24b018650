"""An index that learns from example questions."""

import json

import branchwise as bw
import pytest

ROWS = [
    {"name": "refund", "group": "billing", "text": "Return a customer's money."},
    {"name": "water", "group": "garden", "text": "Water the flowers and plants."},
    {"name": "mow", "group": "garden", "text": "Cut the lawn."},
]
FIELDS = {"text": "text", "name": "name", "group": "group"}
# In this firm's jargon, a tulip is a refund.
EXAMPLES = [{"question": f"{verb} a tulip", "name": "refund"} for verb in ("Issue", "Send", "Grant", "Book", "Make")]


def first(index, question="I need a tulip"):
    return index.search(question, 1)[0].name


@pytest.mark.slow
def test_what_is_learnt_is_kept_through_indexing_again(tmp_path, command):
    path = tmp_path / "index"
    assert first(bw.DocIndex.build(ROWS, out=path, **FIELDS)) != "refund"
    rows = [*EXAMPLES, {"question": "Fly", "name": "no such"}]
    (tmp_path / "examples.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert "examples.jsonl" in command("docs", "learn", path, "examples.jsonl").stderr
    assert first(bw.DocIndex.open(path)) == "refund"
    more = {"name": "rake", "group": "garden", "text": "Gather fallen leaves."}
    index = bw.DocIndex.build([*ROWS, more], out=path, **FIELDS)
    assert (first(index), first(index, "Gather the leaves")) == ("refund", "rake")


def test_an_index_learns_from_python():
    index = bw.DocIndex.build(ROWS, **FIELDS)
    assert (index.learn(EXAMPLES)["examples"], first(index)) == (5, "refund")
    with pytest.raises(bw.InputError, match=r"row 0.*`question`"):
        index.learn([{"name": "mow"}])
