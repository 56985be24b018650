"""A model goes on from what it wrote, and the border of a prompt does not change what is likely."""

import datetime
import json
import math
import shutil

import branchwise as bw
import pytest
import transformers
from checkpoints import make

TURNS = (
    "{% for m in messages %}[{{ m.role }}]BODY{{ eos_token }}{% endfor %}{% if add_generation_prompt %}OPEN{% endif %}"
)
# Each changes an assistant's turn as a published template does.
REWRITING = {
    "trims": TURNS.replace("BODY", "{{ m.content | trim }}").replace("OPEN", "[assistant]\n\n"),
    "adds a thought": TURNS.replace("BODY", "{{ '<think></think>' if m.role == 'assistant' }}{{ m.content }}"),
    "drops reasoning": TURNS.replace("BODY", "{{ m.content.split('</think>')[-1] }}").replace(
        "OPEN", "[assistant]<think>"
    ),
}
ASKED = [{"role": "user", "content": "Is é <b>?"}]


@pytest.fixture
def with_template(tiny_llama, tmp_path):
    def load(template, **settings):
        folder = shutil.copytree(tiny_llama.folder, tmp_path / "model", dirs_exist_ok=True)
        (folder / "chat_template.jinja").write_bytes(template.encode())
        return bw.Engine(folder, device="cpu", kv_cache="4096 tokens", **settings)

    return load


@pytest.mark.parametrize(
    "template",
    [
        "{% for m in messages %}\r\n[{{ m.role }}]\r\n{{ m.content }}\r\n{% endfor %}\r\n",
        "{% if tools is iterable and tools | length > 0 %}tools{% endif %}{{ messages[0].content is sequence }}",
        "{{ messages | tojson }}{{ messages | tojson(indent=2, sort_keys=true) }}{{ 'é' | tojson(ensure_ascii=true) }}",
        "{{ none }} {{ true }} {{ missing }} {{ missing is iterable }} {{ pad_token }} {{ 7 / 2 }} {{ 4 / 2 }}",
        "{% if enable_thinking is defined and enable_thinking is false %}fast{% endif %}{{ strftime_now('%d %b %Y') }}",
    ],
)
def test_a_template_renders_as_in_transformers(template, with_template, tmp_path):
    engine = with_template(template, chat_template_kwargs={"enable_thinking": False})
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    wanted = tokenizer.apply_chat_template(ASKED, tokenize=False, add_generation_prompt=True, enable_thinking=False)
    assert engine.decode(engine.encode(ASKED)) == wanted


@pytest.mark.parametrize("template", REWRITING.values(), ids=REWRITING)
def test_a_template_never_rewrites_the_turn_being_continued(template, with_template):
    engine = with_template(template)
    begun = "a</think> Step 1.\n"
    opening = engine.decode(engine.encode(ASKED))
    assert engine.decode(engine.encode([*ASKED, {"role": "assistant", "content": begun}])) == opening + begun

    [whole] = engine.generate(ASKED, max_tokens=40, ignore_eos=True)
    steps = []
    while sum(len(step.token_ids) for step in steps) < 40:
        steps += engine.generate(bw.Continued(ASKED, steps), step="e", max_tokens=7, ignore_eos=True)
    assert [token for step in steps for token in step.token_ids][:40] == whole.token_ids


@pytest.mark.slow
def test_greedy_by_lines_writes_what_greedy_as_a_whole_writes(tmp_path):
    (tmp_path / "q.csv").write_text(
        "question,answer\nTom has 40 apples and gives away a quarter. How many are left?,30\n"
    )
    task = {
        "kind": "questions",
        "problems": tmp_path / "q.csv",
        "chat": True,
        "template": "{question} Think step by step.",
    }
    arms = [{"name": "whole", "reply_tokens": 100}, {"name": "lines", "method": "lines", "depth": 4}]
    experiment = {
        "model": {"name": "smollm2-135m-instruct"},
        "task": task,
        "arm": [{"algorithm": "greedy"} | arm for arm in arms],
    }
    plans = {row["arm"]: row["plan"] for row in bw.run(experiment, out=tmp_path / "out").rows}
    whole = [line.strip() for line in plans["whole"][0].splitlines() if line.strip()]
    assert "\n\n" in plans["whole"][0]
    count = min(len(whole), len(plans["lines"])) - 1
    assert count > 1
    assert plans["lines"][:count] == whole[:count]


def test_another_model_is_given_the_text(smol, tiny):
    [reply] = smol.generate("1, 2,", max_tokens=4)
    assert smol.encode(bw.Continued("1, 2,", [reply])) == smol.encode("1, 2,") + reply.token_ids
    assert tiny.encode(bw.Continued("1, 2,", [reply])) == tiny.encode("1, 2," + reply.text)


def test_a_resumed_run_keeps_its_date(with_template, tmp_path):
    with_template("{{ strftime_now('%Y') }}{{ messages[0].content }}")
    arm = {"algorithm": "greedy", "reply_tokens": 2}
    experiment = {"model": {"name": tmp_path / "model"}, "task": {"kind": "questions", "chat": True}, "arm": [arm]}

    def date_of_run(out, **overrides):
        bw.run(
            experiment, out=tmp_path / out, overrides={key.replace("_", "."): value for key, value in overrides.items()}
        )
        return json.loads((tmp_path / out / "run.json").read_text())["models"]["model"]["date"]

    assert date_of_run("old", task_limit=1, model_date="2001-02-03") == date_of_run("old", task_limit=2) == "2001-02-03"
    assert datetime.date.fromisoformat(date_of_run("new", task_limit=1)).year > 2001


@pytest.mark.parametrize(
    ("prompt", "options"),
    [
        ("The sky is", [" blue", " green", " red"]),
        ("The sky is ", ["blue", "green", "red"]),
        ("Q: Is ice cold?\nA:", [" yes", " no"]),
        ("The capital of France is Par", ["is", "ma"]),
    ],
)
def test_a_constraint_picks_the_likeliest_text_wherever_the_border_is(prompt, options, smol):
    scores = smol.score(prompt, options)
    best = max(zip(scores, options, strict=True), key=lambda pair: pair[0].logprob)[1]
    for constraint in ({"choices": options}, {"regex": "|".join(options)}):
        [reply] = smol.generate(prompt, **constraint)
        assert (reply.text, smol.encode(bw.Continued(prompt, [reply]))) == (best, smol.encode(prompt + best))


def test_choices_are_ranked_and_drawn_by_their_whole_likelihoods(tiny):
    options = [
        f" {first} {second}." for first in ("the", "red", "blue", "on", "is") for second in ("block", "up", "it")
    ]
    logprobs = [score.logprob for score in tiny.score("The", options)]
    assert tiny.generate("The", choices=options)[0].text == options[logprobs.index(max(logprobs))]
    weights = [math.exp((logprob - max(logprobs)) / 5) for logprob in logprobs]
    drawn = [reply.text for reply in tiny.generate("The", choices=options, temperature=5, n=4000, seed=0)]
    assert [drawn.count(option) / 4000 for option in options] == pytest.approx(
        [weight / sum(weights) for weight in weights], abs=0.03
    )


def test_a_choice_that_starts_another_does_not_hide_it(smol):
    assert smol.generate("The United States of", choices=[" North", " North America"])[0].text == " North America"


def test_labels_are_read_in_the_assistants_turn(tiny):
    yes, no = (score.logprob for score in tiny.score(ASKED, [" yes", " no"]))
    assert tiny.reward(ASKED, labels=(" yes", " no"))[0].logits == pytest.approx([no, yes], abs=1e-4)


def test_candidates_that_start_with_a_bare_space_do_not_tie(tmp_path):
    reference = make(tmp_path, "llama2")
    [logits] = bw.ReasonersModel(bw.Engine(tmp_path)).get_next_token_logits("Answer:", [" yes", " no"])
    assert list(logits) == pytest.approx([reference.score("Answer:", word) for word in (" yes", " no")], abs=1e-3)


def test_an_adapter_brings_its_template_and_must_leave_the_base_alone(tiny_llama, tmp_path):
    import peft

    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_llama.folder)
    peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"])).save_pretrained(tmp_path)
    (tmp_path / "chat_template.jinja").write_text("own")
    engine = bw.Engine(tiny_llama.folder, adapter=tmp_path)
    assert engine.decode(engine.encode(ASKED)) == "own"
    config = json.loads((tmp_path / "adapter_config.json").read_text())
    for init in ("OLoRA", "astra", "pissa_niter_4", "yet_unknown"):
        (tmp_path / "adapter_config.json").write_text(json.dumps(config | {"init_lora_weights": init}))
        with pytest.raises(bw.LoadError, match="init_lora_weights"):
            bw.Engine(tiny_llama.folder, adapter=tmp_path)
