"""`/v1/responses`, through OpenAI's client."""

import json

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from puppets import THINKERS, puppet, template
from serving import serving

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {"type": "function", "name": "weather", "parameters": PARAMETERS, "strict": False}
CALL = [
    "<tool_call>\n<function=weather>\n<parameter=city>\n",
    "New",
    " York",
    "\n</parameter>\n</function>\n</tool_call>",
]


class Verdict(pydantic.BaseModel):
    is_wet: bool


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = THINKERS[0].puppet(tmp_path_factory.mktemp("responses"), ["I must", " look."], ["One moment.", *CALL])
    with serving(folder) as served:
        yield served.client


def create(client, **keys):
    return client.responses.create(**{"model": "m", "input": "Is it wet?", "temperature": 0} | keys)


def summary(response):
    Response.model_validate(response.model_dump(by_alias=True, warnings=False))
    return [
        (item.type, (item.name, json.loads(item.arguments)) if item.type == "function_call" else item.content[0].text)
        for item in response.output
    ]


def test_a_response_has_its_thought_its_words_and_its_call(client):
    response = create(client, tools=[TOOL])
    wanted = [
        ("reasoning", "I must look."),
        ("message", "One moment."),
        ("function_call", ("weather", {"city": "New York"})),
    ]
    assert (response.status, summary(response)) == ("completed", wanted)
    assert response.usage.output_tokens_details.reasoning_tokens == 3

    events = list(create(client, tools=[TOOL], stream=True))
    for event in events:
        pydantic.TypeAdapter(ResponseStreamEvent).validate_python(event.model_dump(by_alias=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert summary(events[-1].response) == wanted
    pieces = [event.delta for event in events if event.type == "response.function_call_arguments.delta"]
    assert ("".join(pieces), pieces[-2]) == ('{"city": "New York"}', " York")
    with client.responses.stream(model="m", input="Is it wet?", temperature=0, tools=[TOOL]) as stream:
        assert stream.get_final_response().output_text == "One moment."


def test_its_output_comes_back_as_the_same_prompt_as_in_a_chat(client):
    question = {"role": "user", "content": "Is it wet?"}
    first = create(client, tools=[TOOL])
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "rain"}
    second = create(client, tools=[TOOL], instructions="Be brief.", input=[question, *first.output, result])

    function = {key: value for key, value in TOOL.items() if key != "type"}
    chat = {"model": "m", "temperature": 0, "tools": [{"type": "function", "function": function}]}
    said = client.chat.completions.create(messages=[question], **chat).choices[0].message
    result = {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "rain"}
    messages = [{"role": "developer", "content": "Be brief."}, question, said, result]
    usage = client.chat.completions.create(messages=messages, **chat).usage
    assert usage.prompt_tokens == usage.prompt_tokens_details.cached_tokens == second.usage.input_tokens


def test_a_format_holds_the_answer_after_the_thought(client):
    response = client.responses.parse(model="m", input="Is it wet?", temperature=0, text_format=Verdict)
    assert isinstance(response.output_parsed, Verdict)
    assert response.output[0].content[0].text == "I must look."


def test_a_response_that_is_cut_off_says_so(client):
    response = create(client, max_output_tokens=1)
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert summary(response) == [("reasoning", "I must")]


def test_a_search_chooses_the_response(tmp_path):
    with serving(
        puppet(tmp_path, template("qwen2_5"), {"assistant\n": {"It is 4.": 0.4, "It is 5.": 0.3, "So 5.": 0.3}})
    ) as served:
        search = {"algorithm": "self_consistency", "iterations": 200}
        response = create(served.client, temperature=1, extra_body={"search": search, "seed": 0})
    assert response.output_text.endswith("5.")
    assert set(response.search["votes"]) == {"4", "5"}


@pytest.mark.parametrize(
    ("keys", "field"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"tools": [{"type": "web_search"}]}, "tools"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "1"}]}]}, "input[0]"),
        ({"input": [{"type": "item_reference", "id": "1"}]}, "input[0]"),
        ({"input": []}, "input"),
    ],
)
def test_what_cannot_be_honoured_is_refused(client, keys, field):
    with pytest.raises(openai.BadRequestError) as refusal:
        create(client, **keys)
    assert refusal.value.param == field
