"""Stored trees, as Python reads them."""

import branchwise as bw
import pytest
from conftest import ROOT


def test_a_node_names_the_reply_that_made_it_with_its_messages_and_tokens(tiny, tiny_llama, tmp_path):
    task = {"kind": "gsm8k", "limit": 1, "chat": True, "system": "Be [brief]\n"}
    arm = {"algorithm": "beam", "width": 2, "samples": 2, "depth": 2, "method": "lines", "reply_tokens": 5}
    [tree] = bw.run({"model": {"name": tiny_llama.folder}, "task": task, "arm": [arm]}, out=tmp_path).trees()
    assert len(tree.nodes) > 5
    for node in tree.nodes[1:]:
        call, reply = node.made_by
        assert (call.kind, reply.text) == ("generate", node.action)
        assert call.messages[0] == {"role": "system", "content": task["system"]}
        if node.parent == 0:
            assert reply.prompt_token_ids == tiny.encode(call.messages)
        else:
            before = tree.nodes[node.parent].made_by[1]
            assert reply.prompt_token_ids == before.prompt_token_ids + before.token_ids
        assert tiny.score(reply.prompt_token_ids, [reply.token_ids])[0].logprob == pytest.approx(
            reply.logprob, abs=1e-3
        )


def test_trees_of_format_1_open_whole():
    [folder] = [path.parent for path in (ROOT / "python/tests/formats").glob("**/trees.jsonl")]
    run = bw.load_run(folder)
    trees = list(run.trees())
    assert {(tree.format, tree.arm, tree.problem) for tree in trees} == {
        (1, row["arm"], row["problem"]) for row in run.rows
    }
    assert all(call.prompt for tree in trees for node in tree.nodes for call in node.calls)
