"""The thought comes first, in every way of thinking."""

import json

import branchwise as bw
import pytest
from puppets import THINKERS, chain, puppet, template

QUESTION = [{"role": "user", "content": "Is 91 composite?"}]
STEPS = ["No, wait.", "\n \n", "Try 7.", " It", " divides."]
THOUGHT = "".join(STEPS)
ANSWER = ["Yes", ".\n\n", "Sure."]


@pytest.fixture(scope="module", params=THINKERS, ids=lambda thinker: thinker.name)
def engine(request, tmp_path_factory):
    with bw.Engine(request.param.puppet(tmp_path_factory.mktemp("thinker"), STEPS, ANSWER), device="cpu") as engine:
        yield engine


def read(engine, **sampling):
    """The thought, the answer and what ended them, which a stream must give too."""
    [reply] = engine.generate(QUESTION, **sampling)
    pieces = list(engine.stream(QUESTION, **sampling))
    assert "".join(piece.text for piece in pieces) == reply.text
    assert "".join(piece.thought for piece in pieces) == reply.thought
    assert engine.decode(reply.token_ids).startswith(reply.thought + reply.text)
    message = bw.Chat(QUESTION).read(reply)
    return message.get("reasoning_content", message.get("thinking", "")), message["content"], reply.finish_reason


@pytest.mark.parametrize("stop", ["\n", ".", ["wait", ".\n"]])
def test_a_stop_string_counts_only_in_the_answer(engine, stop):
    assert read(engine, stop=stop) == (THOUGHT, "Yes." if stop == "\n" else "Yes", "stop")


def test_a_thought_has_a_budget_of_its_own(engine):
    assert read(engine, max_tokens=5, thinking_tokens=50) == (THOUGHT, "".join(ANSWER), "stop")
    thought, answer, finish = read(engine, max_tokens=50, thinking_tokens=3)
    assert thought in ("No, wait.", "No, wait.\n \nTry 7.")
    assert (answer, finish) == ("".join(ANSWER), "stop")


def test_a_thought_that_is_cut_off_is_no_answer(engine):
    thought, answer, finish = read(engine, max_tokens=3, stop="wait")
    assert (thought[:9], answer, finish) == ("No, wait.", "", "length")


@pytest.mark.parametrize("constraint", [{"choices": ["No", "Yes"]}, {"regex": "Yes|No"}])
def test_a_constraint_holds_the_answer(engine, constraint):
    assert read(engine, **constraint) == (THOUGHT, "Yes", "stop")
    assert [reply.text for reply in engine.generate(QUESTION, n=3, temperature=1, seed=0, **constraint)] == ["Yes"] * 3
    assert read(engine, thinking_tokens=0, **constraint) == ("", "Yes", "stop")


def test_a_schema_leaves_the_thought_alone(engine):
    [reply] = engine.generate(QUESTION, json_schema={"type": "object", "additionalProperties": False})
    assert json.loads(reply.text) == {}
    assert THOUGHT in reply.thought


@pytest.mark.parametrize("thinking_tokens", [None, 0])
def test_labels_are_read_at_the_answer(engine, thinking_tokens):
    before = engine.stats()["tokens_generated"]
    [verdict] = engine.reward(QUESTION, labels=("Yes", "No"), thinking_tokens=thinking_tokens)
    assert verdict.value > 0.99
    assert (engine.stats()["tokens_generated"] - before > len(STEPS)) == (thinking_tokens is None)


def test_a_step_ends_within_a_thought_unless_that_has_a_budget(engine):
    assert read(engine, step="\n \n", stop="wait") == ("No, wait.", "", "step")
    assert read(engine, step="\n", thinking_tokens=50) == (THOUGHT, "Yes.", "step")


def test_a_stop_string_may_ask_for_the_thought_alone(tmp_path):
    with bw.Engine(THINKERS[0].puppet(tmp_path, STEPS, ANSWER), device="cpu") as engine:
        assert read(engine, stop="</think>") == (THOUGHT, "", "stop")


def test_a_model_that_ends_its_turn_within_its_thought_still_chooses(tmp_path):
    follows = chain("<think>\n", "Hm.") | chain("\n\n", "Yes")
    with bw.Engine(puppet(tmp_path, template("qwen3_5_think"), follows), device="cpu") as engine:
        assert [reply.text for reply in engine.generate(QUESTION, choices=["No", "Yes"])] == ["Yes"]


def test_a_mark_that_is_spelt_in_letters_is_text(tmp_path):
    call = '{"name": "erase", "arguments": {}}'
    follows = chain("<think>\n", "It has </th", "ink> in it.", "</think>", "It has <tool_", "call>", call)
    folder = puppet(tmp_path, template("qwen3_5_think"), follows, special=["<tool_call>"])
    with bw.Engine(folder, device="cpu") as engine:
        for sampling in ({}, {"stop": "never"}):
            message = bw.Chat(QUESTION).read(engine.generate(QUESTION, **sampling)[0])
            said = {"content": f"It has <tool_call>{call}", "reasoning_content": "It has </think> in it."}
            assert message == {"role": "assistant"} | said


def population(city: str) -> int:
    """A city's population."""
    return 717710


def pursue(folder, *more, **settings):
    with bw.Engine(folder, device="cpu") as engine:
        tools = [bw.Tool(function, effect="read_only") for function in (population, *more)]
        return bw.agent("How many live in Oslo?", engine, functions=tools, strategy="react", max_steps=2, **settings)


def test_an_agent_answers_after_its_thought_is_closed(tmp_path):
    folder = THINKERS[1].puppet(tmp_path, ["Hm. "], ["Many."], more={"Hm. ": "Hm. "})
    result = pursue(folder, thinking_tokens=20)
    assert (result.stop, result.answer) == ("answered", "Many.")


def test_an_agent_hands_in_nothing_that_was_cut_off(tmp_path):
    result = pursue(THINKERS[1].puppet(tmp_path, ["Hm."], ["So "], more={"So ": "So "}), reply_tokens=20)
    assert result.stop != "answered"
    assert result.answer is None


@pytest.mark.parametrize("order", [1, -1])
def test_an_agent_hands_in_nothing_that_it_wrote_beside_a_call(tmp_path, order):
    calls = [{"name": "population", "arguments": {"city": "Oslo"}}, {"name": "finish", "arguments": {"answer": "9"}}]
    written = [f"<tool_call>{json.dumps(call)}</tool_call>" for call in calls[::order]]
    result = pursue(THINKERS[1].puppet(tmp_path, [], written))
    # It makes its call, and is refused when it only writes the same again.
    assert (result.answer, result.steps, result.refused) == (None, 2, 1)


@pytest.mark.parametrize(("city", "made"), [("Oslo", ["Oslo"]), ("Bergen", []), ("in Oslo", [])])
def test_a_call_whose_argument_may_be_a_guess_at_anothers_result_is_not_made(tmp_path, city, made):
    asked = []

    def area(city: str) -> int:
        """A city's area."""
        asked.append(city)
        return 454

    calls = [{"name": "population", "arguments": {"city": "Oslo"}}, {"name": "area", "arguments": {"city": city}}]
    folder = THINKERS[1].puppet(tmp_path, [], [f"<tool_call>{json.dumps(call)}</tool_call>" for call in calls])
    pursue(folder, area)
    assert asked == made
