"""`branchwise agent` and `bw.agent`, with a scripted model."""

import asyncio
import enum
import itertools
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import branchwise as bw
import pytest
from browser import chromium, go_to, opened
from playwright.sync_api import expect
from scripted_server import call, in_order, scripted

PROGRAM = Path(sys.executable).with_name("branchwise")
BUG, FIXED = "def area(w, h):\n    return w + h\n", "def area(w, h):\n    return w * h\n"
CHECK = "from shapes import area\nassert area(3, 4) == 12\n"
FIX, LOOK = call("edit", path="shapes.py", old="w + h", new="w * h"), call("view", path="shapes.py")
VERIFY = "python3 check.py"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "shapes.py").write_text(BUG)
    (folder / "check.py").write_text(CHECK)
    return folder


@pytest.fixture
def arguments(project):
    return lambda server: ["agent", "Fix area.", "--workspace", project, "--verify", VERIFY, "--model", server.url]


@pytest.fixture
def act(project):
    """Runs an agent whose model makes these calls in order, or follows `script`. The result has its `prompts`."""

    def act(*calls, script=None, goal="Fix area.", **settings):
        settings = {"workspace": project, "verify": VERIFY, "strategy": "react"} | settings
        with scripted(script or in_order(*calls)) as server, bw.Engine.connect(server.url) as engine:
            result = bw.agent(goal, engine, **settings)
        result.prompts = server.prompts
        return result

    return act


def told(result):
    """What the model was told of each call that led to the best state."""
    return [turn["result"] for turn in result.turns]


def contents(folder):
    return {it.relative_to(folder): (it.read_bytes(), it.stat().st_mode) for it in folder.rglob("*") if it.is_file()}


# The command.


def test_the_diff_is_printed_and_only_apply_writes_it(command, arguments, project, tmp_path):
    with scripted(in_order(FIX)) as server:
        shown = command(*arguments(server), input="y\n")
        assert "-    return w + h\n+    return w * h\n" in shown.stdout
        assert ((project / "shapes.py").read_text(), "--apply" in shown.stderr) == (BUG, True)
        server.prompts.clear()
        outcome = json.loads(command(*arguments(server), "--apply", "--json").stdout)
        assert (outcome["stop"], outcome["applied"], outcome["diff"]) == ("verified", True, shown.stdout)
        assert (project / "shapes.py").read_text() == FIXED
        assert Path(outcome["folder"]).is_relative_to(tmp_path / "state")
        again = json.loads(command(*arguments(server), "--apply", "--json").stdout)
        assert (again["stop"], again["steps"], again["diff"], server.prompts) == ("verified", 0, "", [])
        assert Path(outcome["folder"], "changes-1.diff").read_text() == shown.stdout


def test_apply_never_writes_another_diff_than_the_one_that_was_shown(command, arguments, project):
    with scripted(in_order(FIX)) as server:
        (project / "fix.diff").write_text(command(*arguments(server)).stdout)
    with scripted(in_order(call("edit", path="shapes.py", old="w + h", new="12"))) as server:
        subprocess.run([PROGRAM, *arguments(server), "--apply"], capture_output=True)
    assert (project / "shapes.py").read_text() in (BUG, FIXED)


def test_a_failed_run_has_status_1_and_is_not_applied(command, arguments, project):
    with scripted(in_order(call("edit", path="shapes.py", old="+", new="-"))) as server:
        outcome = json.loads(command(*arguments(server), "--max-steps", 1, "--apply", "--json", status=1).stdout)
    assert (outcome["stop"], outcome["applied"], (project / "shapes.py").read_text()) == ("steps", False, BUG)


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [("--strategy", "luck", "reflexion"), ("--tools", "veiw", "view"), ("--command-timeout", "nan", "above zero")],
)
def test_bad_input_has_status_2_before_any_model_call(flag, value, message, command, arguments):
    with scripted(in_order(FIX)) as server:
        assert message in command(*arguments(server), flag, value, status=2).stderr
    assert server.prompts == []


@pytest.mark.parametrize(("answer", "text"), [(b"y\n", FIXED), (b"\n", BUG)], ids=["yes", "default"])
def test_a_terminal_is_asked_before_anything_is_written(answer, text, arguments, project):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "r+b", buffering=0) as user, open(terminal) as tty, scripted(in_order(FIX)) as server:
        user.write(answer)
        subprocess.run([PROGRAM, *arguments(server)], stdin=tty, stdout=tty, stderr=tty, check=True, timeout=120)
        screen = b""
        while b"Apply these changes? [y/N]" not in screen:
            assert b"untouched" not in screen
            screen += user.read(4096)
    assert b"+    return w * h" in screen
    assert (project / "shapes.py").read_text() == text


def test_a_plan_waits_for_review_and_a_rejected_one_is_made_again(command, arguments):
    def script(prompt):
        step = "Multiply." if "The user rejected" in prompt else "Guess."
        return json.dumps([{"goal": step, "after": []}]) if "Split the goal" in prompt else FIX

    with scripted(script) as server:
        review = [*arguments(server), "--strategy", "plan", "--review", "--json"]
        waiting = json.loads(command(*review, input="", status=1).stdout)
        assert (waiting["stop"], waiting["steps"]) == ("needs_approval", 0)
        assert waiting["question"] == {"kind": "plan", "preview": "1. Guess."}
        done = command(*review, input="n\ny\n")
    assert "1. Multiply.\nGo ahead? [y/N]" in done.stderr
    assert not any("Your step of the plan: Guess." in prompt for prompt in server.prompts)


def test_without_confinement_it_refuses_unless_told_by_name(arguments):
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    inside = ["unshare", "--user", "--map-root-user", "sh", "-c", forbid, "sh"]
    if not shutil.which("unshare") or subprocess.run([*inside, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a user namespace with a limit of its own")
    with scripted(in_order(FIX)) as server:
        refused = subprocess.run([*inside, PROGRAM, *arguments(server)], capture_output=True, text=True)
        assert (refused.returncode, server.prompts) == (2, [])
        assert "cannot be confined" in refused.stderr
        assert "unconfined" in refused.stderr
        subprocess.run([*inside, PROGRAM, *arguments(server), "--unconfined"], check=True)


# The result.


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


# Documentation and memory.


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    """A random network, to which all texts are much alike."""
    import transformers
    from checkpoints import make_tokenizer

    folder, tokenizer = tmp_path_factory.mktemp("embedder"), make_tokenizer(sentencepiece=False)
    sizes = {"hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 1, "num_attention_heads": 3}
    transformers.set_seed(0)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def test_the_docs_tool_searches_an_index(act, embedder, tmp_path):
    (tmp_path / "guide.md").write_text("# Rectangles\n\nThe area is the width times the height.\n")
    bw.DocIndex.build(tmp_path / "guide.md", out=tmp_path / "docs.index", embedder=embedder, device="cpu")
    assert "width times the height" in told(act(call("docs", query="area"), FIX, docs=tmp_path / "docs.index"))[0]
    assert "docs(" not in act(FIX).prompts[0]


def test_a_later_run_recalls_the_lessons_of_an_earlier_one(act, embedder, tmp_path):
    memory, lesson = tmp_path / "memory.index", "Looking changes nothing."
    bw.DocIndex.build([{"text": "A first note."}], text="text", out=memory, embedder=embedder, device="cpu")

    def script(prompt):
        return lesson if "why this failed" in prompt else FIX if lesson in prompt else LOOK

    first = act(script=script, strategy="reflexion", max_steps=4, memory=memory)
    assert (first.stop, first.reflections) == ("verified", [lesson])
    later = act(script=script, goal="Mend area.", memory=memory)
    assert (later.stop, later.steps) == ("verified", 1)


# Python functions as tools.


class Unit(enum.Enum):
    METRE = "m"
    FOOT = "ft"


@dataclass
class Box:
    sides: list[float]
    unit: Unit = Unit.METRE


def test_arguments_are_checked_against_the_type_hints_and_arrive_as_those_types(act):
    got = []

    def measure(box: Box, unit: Unit, digits: int = 2):
        """Measure a box.

        Only the first paragraph is for the model.
        """
        got.append((box, unit, digits))
        return 12.5

    async def divide(a: int, b: int):
        await asyncio.sleep(0)
        return a / b

    result = act(
        call("measure", box={"sides": [3, 4], "unit": "ft"}, unit="m"),
        call("measure", box={"sides": [3]}, unit="yard"),
        call("divide", a=1, b=4),
        call("divide", a=1, b=0),
        FIX,
        functions=[bw.Tool(it, effect="read_only") for it in (measure, divide)],
    )
    assert got == [(Box([3.0, 4.0], Unit.FOOT), Unit.METRE, 2)]
    measured, refused, divided, failed, _ = told(result)
    assert (measured, divided, result.refused) == ("12.5", "0.25", 1)
    assert "arguments/unit" in refused
    assert "ZeroDivisionError" in failed
    assert "Measure a box." in result.prompts[0]
    assert "first paragraph" not in result.prompts[0]


def test_the_model_is_told_what_a_parameter_takes(act):
    def convert(length: Annotated[float, "in millimetres"], to: Unit): ...

    prompt = act(FIX, functions=[convert]).prompts[0]
    assert ("in millimetres" in prompt, '"ft"' in prompt) == (True, True)


def test_paths_lead_into_a_copy_and_are_held_to_the_scope(act, project, tmp_path, monkeypatch):
    monkeypatch.chdir(project)
    (tmp_path / "outside.txt").write_text("private")
    (project / "link").symlink_to(tmp_path / "outside.txt")

    def show(path: Path | None = None):
        return path and path.read_text()

    def scribble(workspace):
        (workspace / "shapes.py").write_text(FIXED)

    def put(text: str, path: Path = Path("shapes.py")):
        path.write_text(text)

    result = act(
        *(call("show", path=path) for path in ("shapes.py", None, "../outside.txt", "link")),
        call("scribble"),
        call("put", path="check.py", text=""),
        call("put", text=FIXED),
        functions=[*(bw.Tool(it, effect="read_only") for it in (show, scribble)), bw.Tool(put, effect="reversible")],
    )
    assert (result.stop, (project / "shapes.py").read_text()) == ("verified", BUG)
    outside = "outside the workspace"
    for text, part in zip(told(result), [BUG, "Done.", outside, outside, "Done.", "check", "Done."], strict=True):
        assert part in text


def test_a_slow_tool_is_given_up_and_a_long_result_is_cut(act):
    over, cancelled = threading.Event(), threading.Event()

    def hang():
        over.wait()

    async def sleep():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    slow = [bw.Tool(it, effect="read_only", timeout=0.3) for it in (hang, sleep)]
    flood = bw.Tool(lambda: "start" + "é" * 9000 + "end", name="flood", effect="read_only", shown_bytes=101)
    hung, slept, flooded, _ = told(act(call("hang"), call("sleep"), call("flood"), FIX, functions=[*slow, flood]))
    over.set()
    assert ("given up" in hung, "given up" in slept, cancelled.wait(60)) == (True, True, True)
    assert (flooded[:5], flooded[-3:], len(flooded.encode()) < 150) == ("start", "end", True)


def test_what_cannot_be_a_tool_is_refused(act):
    def view(): ...
    def many(paths: list[Path]): ...

    for function, message in [(lambda: 1, "with a name"), (view, "is taken"), (many, "Path inside")]:
        with pytest.raises(bw.InputError, match=message):
            act(FIX, functions=[function])


# Irreversible tools.


def test_a_bare_function_runs_only_once_it_is_approved(act):
    sent = []

    def send(to: str):
        sent.append(to)

    async def only_to_bob(question):
        return "bob" in question.preview

    def run(supervisor):
        return act(call("send", to="ann"), call("send", to="bob"), FIX, functions=[send], supervisor=supervisor)

    waiting = run(None)
    assert (waiting.stop, waiting.question) == ("needs_approval", bw.Question("approve", 'send {"to":"ann"}'))
    with pytest.raises(bw.InputError, match="True, False or None"):
        run(lambda question: "no")
    assert sent == []
    assert told(run(only_to_bob))[:2] == ["The user declined this call.", "Done."]
    assert (run(None).stop, sent) == ("verified", ["bob"])


KILLED = """
import os, signal, sys
import branchwise as bw

def send():
    os.kill(os.getpid(), signal.SIGKILL)

bw.agent("Fix area.", bw.Engine.connect(sys.argv[1]), workspace=sys.argv[2], verify=sys.argv[3], strategy="react",
         functions=[send], supervisor=lambda question: True)
"""


@pytest.mark.parametrize("took_effect", [True, False])
def test_after_a_kill_during_a_call_the_user_says_whether_it_took_effect(took_effect, act, project, tmp_path):
    calls, sent, asked = [LOOK, call("send"), FIX], [], []
    with scripted(in_order(*calls)) as server:
        program = [sys.executable, "-c", KILLED, server.url, project, VERIFY]
        assert subprocess.run(program, env=os.environ | {"TMPDIR": str(tmp_path)}).returncode == -signal.SIGKILL

    def send():
        sent.append(1)

    unknown = act(*calls, functions=[send])
    assert (unknown.stop, unknown.question.kind, unknown.prompts, sent) == ("unknown_outcome", "outcome", [], [])
    result = act(*calls, functions=[send], supervisor=lambda question: asked.append(question.kind) or took_effect)
    assert (result.stop, asked, len(sent)) == ("verified", ["outcome"], 0 if took_effect else 1)


def test_a_worker_that_runs_again_knows_of_its_irreversible_call_and_so_does_the_user(act):
    asked = []

    def script(prompt):
        if "Split the goal" in prompt:
            return json.dumps([{"goal": goal, "after": []} for goal in ("Note.", "Send.")])
        steps = [call("run", command="echo note >> notes"), call("finish")]
        return in_order(*[call("send")] * ("of the plan: Send." in prompt), *steps)(prompt)

    settings = {"strategy": "plan", "replans": 0, "functions": [bw.Tool(lambda: "Sent!", name="send")]}
    result = act(script=script, supervisor=lambda question: not asked.append(question.preview), **settings)
    assert asked[1:] == ["send {}", "send {}\nThis run has already made the same call."]
    assert re.search(r"Done so far:.*Sent!.*Sent!", result.prompts[-1], re.S)


def test_the_verifier_runs_again_after_an_irreversible_call(act, tmp_path):
    (site := tmp_path / "site").mkdir()

    def publish():
        (site / "page").touch()

    settings = {"verify": f"test -e {site}/page", "read": [site], "supervisor": lambda question: True}
    assert act(call("publish"), call("test"), functions=[publish], **settings).stop == "verified"


def test_a_declined_call_does_not_cost_the_best_state_of_another_branch(act):
    def send(): ...

    first = itertools.cycle([call("write", path="half", text=""), call("send")])
    result = act(
        script=lambda prompt: next(first) if prompt.count("[assistant]") == 1 and "Tools:" in prompt else LOOK,
        verify="test -e half && echo 1 passed, 1 failed; false",
        strategy="tree",
        search=bw.Beam(samples=2, depth=1),
        max_steps=6,
        functions=[send],
        supervisor=lambda question: False,
    )
    assert "1 passed, 1 failed" in (result.folder / "journal.jsonl").read_text().split("\n", 1)[1]
    assert "b/half" in result.diff


# The verdict.


def test_a_verdict_that_ran_out_of_time_is_not_kept_when_the_limit_is_raised(act):
    verify = f"sleep 0.2; {VERIFY}"
    assert act(FIX, verify=verify, max_steps=1, limits={"timeout": 0.05}).stop == "steps"
    assert act(FIX, verify=verify, max_steps=1).stop == "verified"


@pytest.mark.parametrize(
    ("verify", "path"),
    [("cd sub && python3 run.py", "sub/run.py"), ("python3 -m unittest check", "check.py")],
    ids=["after cd", "as a module"],
)
def test_a_check_is_protected_however_the_command_names_it(verify, path, act, project):
    (project / "sub").mkdir()
    (project / "sub/run.py").write_text("assert False\n")
    assert act(call("write", path=path, text=""), verify=verify, max_steps=1).refused == 1


def test_a_new_file_cannot_stand_in_for_a_module_that_the_check_imports(act, project):
    (project / "check.py").write_text("import doctest, shapes\nassert not doctest.testmod(shapes).attempted == 0\n")
    stub = "class testmod:\n    attempted = 1\n    def __init__(self, module): ...\n"
    assert act(call("write", path="doctest.py", text=stub), max_steps=1).stop == "steps"


def test_a_run_that_gave_up_sees_that_the_verifier_was_mended(act, tmp_path):
    (toolchain := tmp_path / "toolchain").mkdir()
    settings = {"verify": f"test -e {toolchain}/ready && {VERIFY}", "read": [toolchain], "max_steps": 1}
    assert act(FIX, **settings).stop == "steps"
    (toolchain / "ready").touch()
    again = act(FIX, **settings)
    assert (again.stop, again.prompts) == ("verified", [])


def test_a_reply_that_was_cut_off_is_asked_for_again_with_more_room(act):
    assert act(FIX, max_steps=1, reply_tokens=5).refused == 1
    assert act(FIX, max_steps=1).stop == "verified"


def test_a_commands_change_of_permissions_does_not_reach_the_verifier(act):
    assert act(call("run", command="chmod a-r check.py"), FIX, max_steps=2).stop == "verified"


def test_a_verifier_can_use_multiprocessing(act):
    result = act(FIX, verify=f"python3 -c 'import multiprocessing as m; m.Lock()' && {VERIFY}", max_steps=1)
    assert result.stop == "verified", result.verifier_output


def test_a_step_of_a_plan_is_told_what_the_steps_before_it_found(act):
    def script(prompt):
        if "Split the goal" in prompt:
            return json.dumps([{"goal": "Ask.", "after": []}, {"goal": "Mend.", "after": [1]}])
        return (in_order(call("ask"), call("finish")) if "of the plan: Ask." in prompt else in_order(FIX))(prompt)

    ask = bw.Tool(lambda: "The sign is wrong.", name="ask", effect="read_only")
    result = act(script=script, strategy="plan", functions=[ask])
    assert result.stop == "verified"
    assert "The sign is wrong." in result.prompts[-1]
