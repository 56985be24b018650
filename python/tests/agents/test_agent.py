"""What a run of `bw.agent` gives back, and what it knows from documents, earlier runs and earlier steps."""

import json
import shutil
import subprocess

import branchwise as bw
import pytest
from agent_project import FIX, LOOK, VERIFY, told
from browser import chromium, go_to, opened
from playwright.sync_api import expect
from scripted_server import call, in_order


def contents(folder):
    return {
        path.relative_to(folder): (path.read_bytes(), path.stat().st_mode)
        for path in folder.rglob("*")
        if path.is_file()
    }


# The result.


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        "mkdir -p a/b && printf 'no end' > 'a/b/né w.txt' && : > empty && rm old.txt && chmod +x shapes.py",
        r"printf 'one\r\n2\r\n' > old.txt",
        r"printf 'one\rtwo\nthree\n' > old.txt",
        r"printf '\0\1\377' > blob.bin",
    ],
    ids=["files", "crlf", "carriage return", "binary"],
)
def test_git_apply_makes_of_the_diff_what_apply_writes(change, act, project, tmp_path):
    (project / "old.txt").write_bytes(b"one\r\ntwo\r\n")
    copy = shutil.copytree(project, tmp_path / "copy")
    result = act(call("run", command=change), FIX)
    subprocess.run(["git", "apply", result.folder / "changes.diff"], cwd=copy, check=True)
    assert contents(copy) != contents(project)
    result.apply()
    assert result.applied
    assert contents(copy) == contents(project)


def test_what_the_verifier_did_not_pass_cannot_be_applied(act, project):
    result = act(call("write", path="half", text=""), verify="test -e half && echo 1 passed, 1 failed; false")
    with pytest.raises(bw.InputError, match="the verifier did not pass"):
        result.apply()
    assert ("b/half" in result.diff, (project / "half").exists()) == (True, False)


def test_a_model_that_stops_working_raises_its_own_error(project, tiny):
    tiny.close()
    with pytest.raises(bw.EngineError, match="closed"):
        bw.agent("Fix area.", tiny, workspace=project, verify=VERIFY, tools=["test"])


@pytest.mark.slow
def test_the_report_shows_a_tool_call_and_its_diff(act):
    result = act(LOOK, FIX)
    assert "<iframe" in result._repr_html_()
    with chromium() as browser, opened(browser, result.folder / "report.html") as page:
        if not page.locator(".tree").count():
            go_to(page, "Problems")
            page.get_by_role("button", name=" on search:").click()
        page.locator('.tree [data-node="2"]').click()
        for text in ('"tool": "edit"', "-    return w + h", "+    return w * h"):
            expect(page.get_by_role("complementary", name="Node")).to_contain_text(text, timeout=30_000)


# What it knows.


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    """A random network, to which all texts are much alike."""
    import transformers
    from checkpoints import make_tokenizer

    folder = tmp_path_factory.mktemp("embedder")
    tokenizer = make_tokenizer(sentencepiece=False)
    sizes = {"hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 1, "num_attention_heads": 3}
    transformers.set_seed(0)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.slow
def test_the_docs_tool_searches_an_index(act, embedder, tmp_path):
    (tmp_path / "guide.md").write_text("# Rectangles\n\nThe area is the width times the height.\n")
    bw.DocIndex.build(tmp_path / "guide.md", out=tmp_path / "docs.index", embedder=embedder, device="cpu")
    assert "width times the height" in told(act(call("docs", query="area"), FIX, docs=tmp_path / "docs.index"))[0]
    assert "docs(" not in act(FIX).prompts[0]


@pytest.mark.slow
def test_a_later_run_recalls_the_lessons_of_an_earlier_one(act, embedder, tmp_path):
    memory = tmp_path / "memory.index"
    lesson = "Looking changes nothing."
    bw.DocIndex.build([{"text": "A first note."}], text="text", out=memory, embedder=embedder, device="cpu")

    def script(prompt):
        return lesson if "why this failed" in prompt else FIX if lesson in prompt else LOOK

    first = act(script=script, strategy="reflexion", max_steps=4, memory=memory)
    assert (first.stop, first.reflections) == ("verified", [lesson])
    later = act(script=script, goal="Mend area.", memory=memory)
    assert (later.stop, later.steps) == ("verified", 1)


def test_a_step_of_a_plan_is_told_what_the_steps_before_it_found(act):
    def script(prompt):
        if "Split the goal" in prompt:
            return json.dumps([{"goal": "Ask.", "after": []}, {"goal": "Mend.", "after": [1]}])
        return (in_order(call("ask"), call("finish")) if "of the plan: Ask." in prompt else in_order(FIX))(prompt)

    ask = bw.Tool(lambda: "The sign is wrong.", name="ask", effect="read_only")
    result = act(script=script, strategy="plan", functions=[ask])
    assert result.stop == "verified"
    assert "The sign is wrong." in result.prompts[-1]
