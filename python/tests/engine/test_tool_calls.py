"""Tools in a chat, on the template of a published model."""

import json

import branchwise as bw
import pytest
import transformers
from checkpoints import make
from weather import GRANITE, QUESTION, WEATHER


def calling(arguments):
    call = {"id": "123456789", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


@pytest.fixture(scope="module")
def granite_template(tmp_path_factory):
    """A tiny model with Granite's template."""
    folder = tmp_path_factory.mktemp("tools")
    tokenizer = make(folder, "llama3").tokenizer
    tokenizer.chat_template = transformers.AutoTokenizer.from_pretrained(GRANITE).chat_template
    tokenizer.save_pretrained(folder)
    return bw.Engine(folder, device="cpu"), tokenizer


def test_definitions_calls_and_results_render_as_in_transformers(granite_template):
    engine, tokenizer = granite_template
    result = {"role": "tool", "tool_call_id": "123456789", "content": "rain"}
    turns = [QUESTION, calling({"city": "Oslo"}), result]
    for count in (1, 2, 3):
        wanted = tokenizer.apply_chat_template(turns[:count], [WEATHER], add_generation_prompt=True, tokenize=False)
        assert engine.decode(engine.encode(bw.Chat(turns[:count], [WEATHER]))) == wanted
    as_openai_gives_it = calling(json.dumps({"city": "Oslo"})) | {"content": None}
    assert engine.decode(engine.encode(bw.Chat([QUESTION, as_openai_gives_it, result], [WEATHER]))) == wanted


def test_a_function_is_a_definition(granite_template):
    def weather(city: str, days: int = 1):
        """The forecast."""

    engine, _ = granite_template
    text = engine.decode(engine.encode(bw.Chat([QUESTION], [weather])))
    [tool] = [json.loads(line)["function"] for line in text.splitlines() if line.startswith('{"type": "function"')]
    assert (tool["name"], tool["description"], tool["parameters"]["required"]) == ("weather", "The forecast.", ["city"])


def test_a_call_is_read_although_its_marks_are_special_tokens(tmp_path):
    reference = make(tmp_path, "llama3")
    tokenizer = reference.tokenizer
    tokenizer.add_special_tokens({"additional_special_tokens": ["[TOOL_CALLS]", "[ARGS]"]})
    tokenizer.save_pretrained(tmp_path)
    written = '[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}'
    [reply] = bw.Engine(tmp_path, device="cpu").generate("Go", choices=[written])
    assert tokenizer.convert_tokens_to_ids("[ARGS]") in reply.token_ids
    [call] = bw.Chat([QUESTION], [WEATHER]).read(reply)["tool_calls"]
    assert call["function"] == {"name": "weather", "arguments": {"city": "Oslo"}}


def test_tools_are_never_dropped_in_silence(tiny):
    with pytest.raises(bw.RequestError, match="no place for tools"):
        tiny.generate(bw.Chat([QUESTION], [WEATHER]))


def test_a_base_model_that_ships_a_template(tiny_llama):
    with bw.Engine(tiny_llama.folder, chat=False) as engine:
        assert not engine.info["chat"]
        with pytest.raises(bw.RequestError, match="`chat` is false"):
            engine.encode([QUESTION])
