"""Random conversations through every template that trl ships for our families, against transformers."""

import copy
import json
import random
import re

import branchwise as bw
import jinja2
import pytest
import transformers
from puppets import END, TEMPLATES, puppet, template

FAMILIES = r"qwen|llama|gemma3?($|_)|gptoss|mistral|olmo|phi|smollm|deepseek_r1|tinyllama"
NAMES = sorted(file.stem for file in TEMPLATES.glob("*.jinja") if re.match(FAMILIES, file.stem))
CONVERSATIONS = 12
TYPES = {"text": "string", "count": "integer", "flag": "boolean", "more": "object"}
PARAMETERS = {"type": "object", "properties": {key: {"type": name, "description": key} for key, name in TYPES.items()}}
TOOL = {"type": "function", "function": {"name": "note", "description": "Keeps a note.", "parameters": PARAMETERS}}


class Conversation:
    """Each of its texts has a label, and the labels of all but its thoughts must reach the model."""

    def __init__(self, seed, thought_key, data):
        self.rng = random.Random(seed)
        self.thought_key = thought_key
        self.data = data
        self.labels = []
        self.messages = [{"role": "system", "content": self.label()}] if self.rng.random() < 0.6 else []
        self.tools = [TOOL] if self.rng.random() < 0.7 else []
        for _ in range(self.rng.randint(0, 2)):
            self.add_round()
            self.messages.append({"role": "assistant", "content": self.label()} | self.thought())
            if self.rng.random() < 0.2:
                self.messages.append({"role": "system", "content": self.label()})
        self.add_round()

    def label(self):
        self.labels.append(f"Label{len(self.labels)}x")
        return self.labels[-1]

    def datum(self):
        return f"{self.label()} {self.data} é"

    def thought(self):
        return {self.thought_key: f"Hm {self.data} so"} if self.rng.random() < 0.5 else {}

    def add_round(self):
        self.messages.append({"role": "user", "content": self.datum()})
        for _ in range(self.rng.randint(0, 2) if self.tools else 0):
            calls = [self.call() for _ in range(self.rng.randint(1, 3))]
            # Words beside a call are a thought to gpt-oss.
            has_words = self.thought_key != "thinking" and self.rng.random() < 0.3
            said = {"role": "assistant", "content": self.label() if has_words else "", "tool_calls": calls}
            self.messages.append(said | self.thought())
            for call in calls:
                self.messages.append(
                    {"role": "tool", "tool_call_id": call["id"], "name": "note", "content": self.datum()}
                )

    def call(self):
        arguments = {"text": self.datum(), "count": self.rng.randint(-9, 9), "flag": True, "more": {"a": [1.5, None]}}
        function = {"name": "note", "arguments": arguments}
        return {"id": f"{self.rng.randrange(10**9):09}", "type": "function", "function": function}

    def as_a_client_sends_it(self):
        messages = copy.deepcopy(self.messages)
        for message in messages:
            if self.thought_key in message:
                message["reasoning"] = message.pop(self.thought_key)
            for call in message.setdefault("tool_calls", []):
                call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
        return bw.Chat(messages, self.tools)

    def is_whole_in(self, text):
        return all(label in text for label in self.labels) and (not self.tools or "Keeps a note." in text)


def by_transformers(tokenizer, conversation):
    """The text, or "" if the template refuses."""
    try:
        return tokenizer.apply_chat_template(
            conversation.messages, conversation.tools or None, add_generation_prompt=True, tokenize=False
        )
    except jinja2.TemplateError:
        return ""


@pytest.mark.parametrize("name", NAMES)
def test_nothing_is_lost_and_data_is_never_a_mark(name, tmp_path):
    source = template(name)
    marks = sorted(
        {*re.findall(r"<[|\uff5c][\w▁/]+[|\uff5c]>|</?(?:think|tool_\w+|\w+_of_turn)>|\[/?[A-Z_]{4,}\]", source)}
    )
    folder = puppet(tmp_path, source, {}, special=marks)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    thought_key = "thinking" if name.startswith("gptoss") else "reasoning_content"
    hostile = "".join([END, *marks])
    has_place_for_tools = "tools" in source or "functions" in source
    compared = 0
    with bw.Engine(folder, device="cpu", kv_cache="64 tokens") as engine:
        for seed in range(CONVERSATIONS):
            harmless = Conversation(seed, thought_key, "harmless")
            reference = by_transformers(tokenizer, harmless)
            chat = bw.Chat(harmless.messages, harmless.tools)
            if harmless.tools and not has_place_for_tools:
                with pytest.raises(bw.RequestError, match="no place for tools"):
                    engine.encode(chat)
                continue
            ids = engine.encode(chat)
            assert harmless.is_whole_in(engine.decode(ids)), engine.decode(ids)
            if harmless.is_whole_in(reference):
                assert engine.decode(ids) == reference
                assert ids == tokenizer.encode(reference, add_special_tokens=False)
                compared += 1
            assert engine.encode(harmless.as_a_client_sends_it()) == ids

            spelling = engine.encode(Conversation(seed, thought_key, hostile).as_a_client_sends_it())
            assert engine.decode(spelling) == engine.decode(ids).replace("harmless", hostile)
            assert [id for id in spelling if id > 255] == [id for id in ids if id > 255]
    assert compared
