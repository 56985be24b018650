"""Agents without a folder: functions as tools, `Environment` classes, many goals, and the strategies for them."""

import json
import threading

import branchwise as bw
import gymnasium
import pytest
from agent_project import told
from pursuing import model, pursue
from scripted_server import call, in_order, scripted

CAPITALS = {"Norway": "Oslo", "Peru": "Lima"}


def search(country: str):
    """A country's capital."""
    return CAPITALS[country]


def shout(text: str):
    """The text in capitals."""
    return text.upper()


SEARCH, SHOUT = (bw.Tool(function, effect="read_only") for function in (search, shout))


class Lock(bw.Environment):
    """It opens at 1, 2, 1, and a wrong digit jams it."""

    goal = "Open the lock."
    branching = "snapshot"

    def reset(self):
        self.pressed = []
        return "It has the keys 1 and 2."

    def press(self, digit: int):
        """Press a key."""
        self.pressed.append(digit)
        if digit == 9:
            raise ValueError("there is no 9")
        self.ended = self.pressed != [1, 2, 1][: len(self.pressed)]
        return f"Pressed: {self.pressed}"

    def progress(self):
        return 0 if self.ended else len(self.pressed) / 3


def lock(branching):
    environment = Lock()
    environment.branching = branching
    return environment


PRESSES = [call("press", digit=digit) for digit in (1, 2, 1)]


# Functions alone.


def test_a_run_without_a_verifier_ends_as_answered():
    calls = call("search", country="Mars"), call("search", country="Peru"), call("finish", answer="Lima")
    result = pursue("The capital of Peru?", *calls, functions=[SEARCH])
    assert (result.stop, result.answer, result.folder) == ("answered", "Lima", None)
    assert "KeyError" in told(result)[0]
    assert told(result)[1] == "Lima"


def test_a_tool_may_be_named_finish():
    mine = bw.Tool(shout, effect="read_only", name="finish")
    result = pursue("Shout.", call("finish", text="a"), call("finish_run", answer="A"), functions=[mine])
    assert (told(result)[0], result.answer) == ("A", "A")


def test_many_goals_work_at_once_and_keep_their_order(tmp_path):
    meeting = threading.Barrier(2, timeout=30)

    def search(country: str):
        meeting.wait()
        return CAPITALS[country]

    def script(prompt):
        country = next(name for name in CAPITALS if name in prompt)
        return call("finish", answer=country) if CAPITALS[country] in prompt else call("search", country=country)

    with model(script) as (engine, _):
        tool = bw.Tool(search, effect="read_only")
        results = bw.agents(CAPITALS, engine, functions=[tool], strategy="react", out=tmp_path)
    assert [(result.answer, result.folder.name) for result in results] == [("Norway", "0"), ("Peru", "1")]


def test_rules_of_order_refuse_a_tool_that_may_not_follow():
    calls = call("shout", text="a"), call("search", country="Peru"), call("shout", text="a"), call("finish", answer="")
    result = pursue("Go.", *calls, functions=[SEARCH, SHOUT], follows={"start": ["search"], "search": ["shout"]})
    assert "cannot come now" in told(result)[0]
    assert told(result)[1:3] == ["Lima", "A"]


def test_rewoo_fills_variables_in_and_asks_the_model_twice():
    program = [call("search", country="Peru"), call("search", country="Norway"), call("shout", text="#E1 and #E2")]

    def script(prompt):
        return call("finish", answer="done") if "LIMA AND OSLO" in prompt else f"[{','.join(program)}]"

    result = pursue("Go.", script=script, functions=[SEARCH, SHOUT], strategy="rewoo")
    assert (result.answer, len(result.prompts)) == ("done", 2)


def test_a_result_may_make_a_question_longer_than_a_model_may_write():
    program = [call("shout", text="a" * 400), call("ask", question="What is #E1?")]

    def script(prompt):
        if "Answer briefly" in prompt:
            return "A scream."
        return call("finish", answer="done") if "A" * 400 in prompt else f"[{','.join(program)}]"

    assert told(pursue("Go.", script=script, functions=[SHOUT], strategy="rewoo"))[1] == "A scream."


def test_a_worker_has_its_own_tools_model_and_budget():
    works = in_order(call("shout", text="a"), call("search", country="Peru"), call("finish", answer="It is Lima."))
    with model(works) as (engine, prompts):
        workers = {
            "clerk": bw.Worker(tools=["search"], engine=engine),
            "hasty": bw.Worker(engine=engine, max_steps=1),
        }
        calls = call("clerk", task="Look."), call("hasty", task="Look."), call("finish", answer="Lima")
        result = pursue("Go.", *calls, functions=[SEARCH, SHOUT], strategy="supervisor", workers=workers)
    assert told(result)[0] == "It is Lima."
    assert told(result)[1].startswith("It did not report")
    assert "The text in capitals" not in prompts[0]


# Environments.


@pytest.mark.parametrize("branching", ["snapshot", "replay", "never"])
def test_an_environment_is_verified_by_its_progress(branching):
    environment = lock(branching)
    result = pursue(environment, *PRESSES)
    assert (result.stop, told(result)[-1]) == ("verified", "Pressed: [1, 2, 1]")
    assert "It has the keys" in result.prompts[0]
    assert hasattr(environment, "pressed") == (branching == "never")


@pytest.mark.parametrize("branching", ["snapshot", "replay"])
def test_a_call_that_fails_changes_nothing(branching):
    result = pursue(lock(branching), PRESSES[0], call("press", digit=9), *PRESSES[1:])
    assert (result.stop, told(result)[1]) == ("verified", "ValueError: there is no 9")


@pytest.mark.parametrize("branching", ["snapshot", "replay"])
def test_a_tree_search_takes_back_what_jams_the_lock(branching, tiny):
    class Keypad(Lock):
        def choices(self):
            return {"press": {"digit": [1, 2]}}

    environment = Keypad()
    environment.branching = branching
    search = bw.MCTS(iterations=60, depth=3, samples=6, temperature=50, widening=0.5)
    result = bw.agent(environment, tiny, search=search, max_steps=60, judge=False, reflections=0, reply_tokens=600)
    assert (result.stop, told(result)[-1]) == ("verified", "Pressed: [1, 2, 1]")
    # Three states have two keys each, and no call is made twice from one state.
    assert result.steps <= 6


def test_a_tree_search_spends_one_step_on_each_call_that_is_made_for_real(tiny):
    class Corridor(bw.Environment):
        goal = "Walk."
        branching = "never"
        walked = 0

        def walk(self, foot: str):
            self.walked += 1

        def choices(self):
            return {"walk": {"foot": ["left", "right"]}}

        def progress(self):
            return self.walked / 6

    result = bw.agent(Corridor(), tiny, max_steps=8, reflections=0, reply_tokens=600)
    assert (result.stop, result.steps) == ("verified", 6)


def test_a_wrapped_tool_keeps_the_effect_of_its_environment():
    class Patient(Lock):
        def tools(self):
            return [bw.Tool(self.press, timeout=100)]

    assert pursue(Patient(), *PRESSES).stop == "verified"


def test_a_call_that_ends_a_stateless_environment_leaves_the_original():
    class Exit(bw.Environment):
        goal = "Leave."
        branching = "stateless"

        def leave(self):
            self.ended = True

    environment = Exit()
    assert len(pursue(environment, call("leave")).turns) == 1
    assert not environment.ended


def test_a_replay_that_differs_is_refused():
    class Fickle(Lock):
        branching = "replay"

        def reset(self):
            super().reset()
            return f"Lock {next(serials)}"

    serials = iter(range(100))
    with pytest.raises(bw.InputError, match="other results when replayed"):
        pursue(Fickle(), call("press", digit=9), *PRESSES)


def test_a_gymnasium_environment_is_one_too():
    def lake(slippery, **options):
        return bw.EnvProblem(lambda: gymnasium.make("FrozenLake-v1", desc=["SFG"], is_slippery=slippery), **options)

    right = call("act", action="2")
    assert pursue("Cross.", right, environment=lake(False)).stop == "verified"
    assert pursue("Cross.", right, environment=lake(True, random_steps=True), max_steps=60).steps > 1

    # On ice, whatever a search has tried, what it hands in is what the real episode gave.
    for mode, strategy in [("snapshot", "react"), ("snapshot", "tree"), ("replay", "tree")]:
        options = {"strategy": strategy, "max_steps": 60, "judge": False, "reflections": 0}
        result = pursue("Cross.", right, environment=lake(True, mode=mode), **options)
        real = gymnasium.make("FrozenLake-v1", desc=["SFG"], is_slippery=True)
        real.reset(seed=0)
        assert result.stop == "verified"
        for turn in result.turns:
            observation, *_ = real.step(int(turn["call"]["arguments"]["action"]))
            assert f"Observation: {observation}" in turn["result"]


QUIZ = """
import branchwise as bw

class Quiz(bw.Environment):
    branching = "stateless"

    def __init__(self, country, capital):
        self.id, self.goal, self._capital = country, f"The capital of {country}?", capital

    def hint(self):
        return "It has four letters."

    def grade(self, answer):
        return answer == self._capital

def quizzes():
    return [Quiz("Peru", "Lima"), Quiz("Norway", "Oslo")]
"""


def test_environments_are_an_experiments_problems_and_their_grade_is_hidden(tmp_path):
    (tmp_path / "quiz.py").write_text(QUIZ)
    with scripted(in_order(call("hint"), call("finish", answer="Lima"))) as server:
        (tmp_path / "quiz.toml").write_text(
            f'[model]\nurl = {json.dumps(server.url)}\n[task]\nkind = "python"\nentry = "quiz:quizzes"\n'
            '[[arm]]\nstrategy = ["react", "tree"]\nmax_steps = 4\n[[arm]]\nalgorithm = "beam"\n'
        )
        rows = bw.run(tmp_path / "quiz.toml", out=tmp_path / "run").rows
    solved = {(row["arm"], row["problem"]) for row in rows if row["solved"]}
    assert (len(rows), solved) == (6, {("react", "Peru"), ("tree", "Peru"), ("beam", "Peru")})
    assert "tokens" not in {row["stop"] for row in rows}
    assert not any("Oslo" in prompt for prompt in server.prompts)


@pytest.mark.slow
def test_a_models_own_call_format_is_used_where_its_template_has_one():
    with bw.Engine("ibm-granite/granite-4.0-350m", device="cpu", kv_cache="256MiB") as engine:
        result = bw.agent("Look up the capital of Peru.", engine, functions=[SEARCH], strategy="react", max_steps=3)
    assert (told(result)[0], result.stop) == ("Lima", "answered")
    assert "Lima" in result.answer
