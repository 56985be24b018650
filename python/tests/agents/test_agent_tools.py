"""Python functions as an agent's tools."""

import asyncio
import enum
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Annotated, TypedDict

import branchwise as bw
import jsonschema
import pydantic
import pytest
from agent_project import BUG, FIX, FIXED, LOOK, VERIFY, told
from scripted_server import call, in_order, scripted
from typing_extensions import NotRequired


class Unit(enum.Enum):
    METRE = "m"
    FOOT = "ft"


@dataclass
class Box:
    sides: list[float]
    unit: Unit = Unit.METRE


@dataclass
class Part:
    title: Annotated[str, "as on its label"]
    parts: "list[Part]" = field(default_factory=list)
    maker: "Unknown" = None  # noqa: F821


class Shelf(TypedDict):
    unit: Unit
    above: "NotRequired[Shelf]"


class Order(pydantic.BaseModel):
    count: int = pydantic.Field(gt=0)
    due: date | None = None

    @pydantic.field_validator("count")
    @classmethod
    def even(cls, count):
        assert count % 2 == 0, "they come in pairs"
        return count


class Upload(pydantic.BaseModel):
    file: Path


def declared(function):
    """A tool's schema, and a function that calls the tool as the agent does."""
    declaration, begin = bw.Tool(function)._native()
    return json.loads(declaration)["parameters"], lambda arguments, folder=None: begin(
        json.dumps(arguments), folder
    ).result(60)


@pytest.mark.parametrize(
    ("hint", "written", "value", "wrong"),
    [
        (tuple[int, str], [1, "a"], (1, "a"), [1]),
        (tuple[Unit, ...], ["m"], (Unit.METRE,), ["yard"]),
        (dict[str, Unit], {"a": "m"}, {"a": Unit.METRE}, {"a": 1}),
        (set[int] | None, [1], {1}, 1),
        (Iterable[float], [1], [1.0], ["a"]),
        (int | str, "1", "1", 1.5),
        (int, 2**200 + 1, 2**200 + 1, 1.5),
        (list[int | float], [2**64 + 1, 0.5], [2**64 + 1, 0.5], [None]),
        (Annotated[int, "a digit", pydantic.Field(le=9)], 9, 9, 10),
        (Box | Unit, {"sides": [1]}, Box([1.0]), {"sides": [1], "colour": "red"}),
        (Part, {"title": "a", "parts": [{"title": "b", "maker": 1}]}, Part("a", [Part("b", [], 1)]), {"parts": []}),
        (Shelf, {"unit": "m", "above": {"unit": "ft"}}, {"unit": Unit.METRE, "above": {"unit": Unit.FOOT}}, {}),
        (Order, {"count": 2, "due": "2025-01-31"}, Order(count=2, due=date(2025, 1, 31)), {"count": 0}),
        (list[threading.Thread], [{"a": 1}], [{"a": 1}], 1),
    ],
)
def test_type_hints_give_schemas_and_values(hint, written, value, wrong):
    def function(it: hint):
        return repr(it)

    schema, run = declared(function)
    validator = jsonschema.Draft202012Validator(schema)
    assert (validator.is_valid({"it": written}), validator.is_valid({"it": wrong})) == (True, False)
    assert run({"it": written}) == repr(value)


def test_a_hint_that_says_nothing_of_json_takes_anything():
    def function(_a, json: "Unknown", model_config: Callable[[], int], d: threading.Thread, e=1, *f, **g):  # noqa: F821
        return [_a, json, model_config, d, e]

    schema, run = declared(function)
    assert schema["properties"] == {"_a": {}, "json": {}, "model_config": {}, "d": {}, "e": {"type": "integer"}}
    assert schema["required"] == ["_a", "json", "model_config", "d"]
    assert run({"_a": 2**70 + 1, "json": [], "model_config": "c", "d": None}) == str([2**70 + 1, [], "c", None, 1])


def test_a_schema_has_its_notes_and_no_titles():
    def function(part: Part, order: Order, unit: Annotated[Unit, "of length"]): ...

    schema, _ = declared(function)
    assert json.dumps(schema).count('"title":') == 1
    assert schema["$defs"]["Part"]["properties"]["title"] == {"type": "string", "description": "as on its label"}
    assert schema["properties"]["unit"]["description"] == "of length"


def test_what_a_validator_refuses_is_not_called():
    def function(order: Order):
        pytest.fail("it was called")

    with pytest.raises(bw.InputError, match=r"arguments/order/count: .*in pairs"):
        declared(function)[1]({"order": {"count": 3}})


@pytest.mark.parametrize("hint", [Path, Path | None, str | Path, Annotated[Path, "a file"], pydantic.FilePath])
def test_every_kind_of_path_is_shown_to_the_scope_check(hint, tmp_path):
    def function(path: hint):
        return path

    (tmp_path / "notes").touch()
    schema, run = declared(function)
    assert (schema["properties"]["path"]["format"], run({"path": "notes"}, tmp_path)) == ("path", f"{tmp_path}/notes")


def test_the_package_imports_without_pydantic():
    subprocess.run([sys.executable, "-c", "import sys; sys.modules['pydantic'] = None; import branchwise"], check=True)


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
        functions=[bw.Tool(function, effect="read_only") for function in (measure, divide)],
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
        functions=[
            *(bw.Tool(function, effect="read_only") for function in (show, scribble)),
            bw.Tool(put, effect="reversible"),
        ],
    )
    assert (result.stop, (project / "shapes.py").read_text()) == ("verified", BUG)
    outside = "outside the workspace"
    for text, part in zip(told(result), [BUG, "Done.", outside, outside, "Done.", "check", "Done."], strict=True):
        assert part in text


def test_a_slow_tool_is_given_up_and_a_long_result_is_cut(act):
    over = threading.Event()
    cancelled = threading.Event()

    def hang():
        over.wait()

    async def sleep():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    slow = [bw.Tool(function, effect="read_only", timeout=0.3) for function in (hang, sleep)]
    flood = bw.Tool(lambda: "start" + "é" * 9000 + "end", name="flood", effect="read_only", shown_bytes=101)
    hung, slept, flooded, _ = told(act(call("hang"), call("sleep"), call("flood"), FIX, functions=[*slow, flood]))
    over.set()
    assert ("given up" in hung, "given up" in slept, cancelled.wait(60)) == (True, True, True)
    assert (flooded[:5], flooded[-3:], len(flooded.encode()) < 150) == ("start", "end", True)


def test_what_cannot_be_a_tool_is_refused(act):
    def view(): ...
    def many(paths: list[Path]): ...
    def nested(upload: Upload | None): ...

    with pytest.raises(bw.InputError, match="is taken"):
        act(FIX, functions=[view, view])
    refused = [(lambda: 1, "with a name"), (many, "Path inside"), (nested, "`upload` has a Path")]
    for function, message in refused:
        with pytest.raises(bw.InputError, match=message):
            act(FIX, functions=[function])


# Irreversible tools.


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("took_effect", [True, False])
def test_after_a_kill_during_a_call_the_user_says_whether_it_took_effect(took_effect, act, project, tmp_path):
    calls = [LOOK, call("send"), FIX]
    sent = []
    asked = []
    with scripted(in_order(*calls)) as server:
        program = [sys.executable, "-c", KILLED, server.url, project, VERIFY]
        assert subprocess.run(program, env=os.environ | {"TMPDIR": str(tmp_path)}).returncode == -signal.SIGKILL

    def send():
        sent.append(1)

    unknown = act(*calls, functions=[send])
    assert (unknown.stop, unknown.question.kind, unknown.prompts, sent) == ("unknown_outcome", "outcome", [], [])
    result = act(*calls, functions=[send], supervisor=lambda question: asked.append(question.kind) or took_effect)
    assert (result.stop, asked, len(sent)) == ("verified", ["outcome"], 0 if took_effect else 1)


@pytest.mark.slow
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


@pytest.mark.slow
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
