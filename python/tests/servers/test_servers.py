"""Models on servers: a mock of vLLM and SGLang with a deterministic model, and a real llama-server."""

import contextlib
import json
import math
import re
import shutil
import socket
import subprocess
import threading
import time

import branchwise as bw
import pytest
from conftest import ROOT
from mock_model import BOS, EOS, VOCABULARY, chat, encode, logprob
from mock_server import FAULTS, MockServer
from small_runs import SCORED, blocks, contents, lines, questions

KEY = "sk-0123456789-secret"
TURNS = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Héllo"}]


def reference(prompt, tokens):
    return [logprob(prompt + tokens[:at], token) for at, token in enumerate(tokens)]


@pytest.fixture(params=["vllm", "sglang"])
def server(request):
    with MockServer(request.param) as server:
        yield server


@pytest.fixture
def lm(server):
    return bw.Engine.connect(server.url)


def test_scores_equal_the_reference(lm):
    opened = [*TURNS, {"role": "assistant", "content": "Well,"}]
    for prompt, continuation, start, scored in [
        ("The sky is", " blue", encode("The sky is"), " blue"),
        ("The sky is ", "blue", encode("The sky is"), " blue"),
        ("", "café", [BOS], "café"),
        ("ab", [99, 100], encode("ab"), "cd"),
        ([BOS, 97], "bc", encode("a"), "bc"),
        (TURNS, "Hi", encode(chat(TURNS), bos=False), "Hi"),
        (opened, " hi", encode(chat(TURNS) + "Well,", bos=False), " hi"),
    ]:
        [score] = lm.score(prompt, [continuation])
        assert score.token_ids == list(scored.encode())
        assert score.token_logprobs == pytest.approx(reference(start, score.token_ids), abs=1e-5)
        assert score.logprob == pytest.approx(sum(score.token_logprobs))


def test_next_tokens_and_a_judges_labels_equal_the_reference(lm):
    row = [logprob(encode("Good?"), token) for token in range(VOCABULARY)]
    top = lm.next_token_logprobs("Good?", top_k=3)
    assert top.logprobs == pytest.approx([row[token] for token in top.token_ids])
    assert top.logprobs == pytest.approx(sorted(row, reverse=True)[:3])
    assert lm.next_token_logprobs("Good?", token_ids=[122, 7]).logprobs == pytest.approx([row[122], row[7]])
    [verdict] = lm.reward("Good?", labels=("y", "n"))
    assert verdict.value == pytest.approx(1 / (1 + math.exp(row[ord("n")] - row[ord("y")])), abs=1e-5)


def test_an_experiments_scores_equal_the_reference_on_both_kinds(tmp_path):
    for flavour in ("vllm", "sglang"):
        with MockServer(flavour) as server:
            bw.run(blocks(server.url), out=tmp_path / flavour, overrides={"task.limit": 1})
    assert contents(tmp_path / "vllm") == contents(tmp_path / "sglang")

    stored = {line["id"]: line for line in lines(tmp_path / "vllm/prompts.jsonl")}

    def text(id):
        return text(stored[id]["after"]) + stored[id]["text"] if id else ""

    calls = [
        call for tree in contents(tmp_path / "vllm")[1] for node in tree["nodes"] for call in node.get("calls", [])
    ]
    assert calls
    for call in calls:
        start = encode(text(call["prompt"]).rstrip(" "))
        for reply in call["replies"]:
            expected = sum(reference(start, encode(text(call["prompt"]) + reply["text"])[len(start) :]))
            assert reply["logprob"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("prompt", ["Once", TURNS])
def test_greedy_text_is_the_references(lm, prompt):
    start = encode(chat(prompt), bos=False) if prompt is TURNS else encode(prompt)
    tokens = []
    for _ in range(8):
        tokens.append(max(range(VOCABULARY), key=lambda token: logprob(start + tokens, token)))
    [reply] = lm.generate([prompt], max_tokens=8, ignore_eos=True)
    assert (reply.token_ids, reply.finish_reason) == (tokens, "length")
    assert reply.text == bytes(token for token in tokens if token != EOS).decode()
    assert reply.token_logprobs == pytest.approx(reference(start, tokens))


def test_stops(lm):
    def generate(**options):
        [reply] = lm.generate("Once", max_tokens=24, ignore_eos=True, **options)
        return reply.text, reply.finish_reason

    whole, _ = generate()
    stop = whole[9:11]
    assert generate(stop=stop) == (whole[: whole.index(stop)], "stop")
    # vLLM takes only four.
    assert generate(stop=[*"ABCDE", stop]) == generate(stop=stop)
    assert generate(stop_token_ids=[ord(stop[0])]) == (whole[: whole.index(stop[0])], "stop")


def test_a_seed_repeats_its_samples(lm):
    def sample(seed, **options):
        replies = lm.generate("Once", max_tokens=8, temperature=1, n=3, seed=seed, ignore_eos=True, **options)
        return [reply.text for reply in replies]

    assert sample(2**64 - 1) == sample(2**64 - 1)
    assert len({*sample(0), *sample(7), *sample(None), *sample(None)}) == 12
    assert len({*sample(0, top_k=1), *sample(0, top_p=1e-6)}) == 1


def test_neighbouring_seeds_share_no_samples(lm):
    first, second = (
        lm.generate("Once", max_tokens=8, temperature=1, n=3, seed=seed, ignore_eos=True) for seed in (0, 1)
    )
    assert not {reply.text for reply in first} & {reply.text for reply in second}


def test_constraints(lm):
    def sample(**constraint):
        return [reply.text for reply in lm.generate("Pick", temperature=1, n=8, seed=0, **constraint)]

    assert set(sample(choices=["a+b (c)", "né."])) == {"a+b (c)", "né."}
    assert all(re.fullmatch(r"\d{2}-[xy]", text) for text in sample(regex=r"\d{2}-[xy]"))
    schema = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 3}}, "required": ["n"]}
    assert all(json.loads(text)["n"] <= 3 for text in sample(json_schema=schema))


def test_the_servers_context_ends_a_reply_and_refuses_a_longer_prompt(server):
    server._protocol.context = 32
    lm = bw.Engine.connect(server.url)
    [reply] = lm.generate("a" * 20, ignore_eos=True)
    assert (len(reply.token_ids), reply.finish_reason) == (11, "length")
    with pytest.raises(bw.BranchwiseError, match="has 41 tokens, but the server's context holds 32"):
        lm.generate("a" * 40)


@pytest.mark.slow
def test_faults_do_not_change_the_rows(server, tmp_path):
    bw.run(blocks(server.url), out=tmp_path / "calm")
    # A stall ends when the mock hangs up. The timeout has its own test.
    server.stall_seconds = 0.05
    server.fault_rate = 0.1
    server.faults.extend(fault for kind in FAULTS for fault in (kind, None))
    bw.run(blocks(server.url, retries=20), out=tmp_path / "rough")
    assert {request.fault for request in server.requests} == {None, *FAULTS}
    assert contents(tmp_path / "rough") == contents(tmp_path / "calm")


@pytest.mark.slow
def test_a_stall_times_out_and_retry_after_is_honoured():
    with MockServer(faults=["stall", "429"], retry_after=1, stall_seconds=3600) as server:
        bw.Engine.connect(server.url, timeout=0.5)
    _, refused, repeated, *_ = server.requests
    assert repeated.time - refused.time >= 1


def test_retries_end_and_a_refusal_is_not_repeated():
    with MockServer(retry_after=86400) as server:
        lm = bw.Engine.connect(server.url, retries=1)
        for faults, message in [(["500"] * 2, "failed 2 times.*Internal server error"), (["429"], "Too many")]:
            server.faults.extend(faults)
            with pytest.raises(bw.BranchwiseError, match=message):
                lm.generate("a")
        server.requests.clear()
        with pytest.raises(bw.BranchwiseError, match=r"400.*temperature must be in"):
            lm.generate("a", temperature=3)
        assert [request.path for request in server.requests] == ["/tokenize", "/v1/completions"]


def test_requests_in_flight_are_bounded():
    with MockServer() as server:
        lm = bw.Engine.connect(server.url, connections=3)
        server.gate.clear()
        caller = threading.Thread(target=lm.generate, args=([str(n) for n in range(24)],), kwargs={"max_tokens": 2})
        caller.start()
        while server.peak_in_flight < 3 and caller.is_alive():
            time.sleep(0.01)
        server.delay_seconds = 0.005
        server.gate.set()
        caller.join()
        assert (server.peak_in_flight, len(server.requests)) == (3, 1 + 2 * 24)


def test_the_key_reaches_the_server_and_no_file(command, tmp_path, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_API_KEY", "wrong")
    monkeypatch.setenv("OUR_KEY", KEY)
    with MockServer(key=KEY) as server:
        arguments = ["run", questions(tmp_path, server.url, 2), "--out", "out"]
        with pytest.raises(bw.BranchwiseError, match="put its key in BRANCHWISE_API_KEY"):
            bw.Engine.connect(server.url)
        bw.Engine.connect(server.url, key_variable="OUR_KEY")
        monkeypatch.setenv("BRANCHWISE_API_KEY", KEY)
        server.requests.clear()
        # An error that repeats the key becomes part of a row.
        server._protocol.error = lambda *_: {"error": {"message": f"{KEY} is over its quota"}}
        server.faults.extend([None, "500"])
        done = command(*arguments, "--set", "model.retries=0", status=2)
    assert {request.authorization for request in server.requests} == {f"Bearer {KEY}"}
    assert "[key] is over its quota" in (tmp_path / "out/results.jsonl").read_text()
    assert KEY not in done.stdout + done.stderr
    assert not [file for file in (tmp_path / "out").rglob("*.*") if KEY in file.read_text()]


def test_a_key_in_the_url_is_refused(server, tmp_path):
    for url in (server.url.replace("//", f"//me:{KEY}@"), f"{server.url}?key={KEY}"):
        with pytest.raises(bw.BranchwiseError, match="key in BRANCHWISE_API_KEY") as caught:
            bw.run(blocks(url), out=tmp_path / "out")
        assert KEY not in str(caught.value)
    assert (server.requests, list(tmp_path.iterdir())) == ([], [])


def test_a_server_that_cannot_score_runs_the_other_arms(command, tmp_path):
    with MockServer("plain") as server:
        sampled = bw.run(questions(tmp_path, server.url, 2), out=tmp_path / "sampled")
        done = command("run", "game24", "--out", "out", "--set", f'model={{url="{server.url}"}}', status=2)
        with pytest.raises(bw.InputError, match="every arm needs scores"):
            bw.run(blocks(server.url) | {"arm": [SCORED]}, out=tmp_path / "none")
    assert [row["error"] for row in sampled.rows] == [None] * 8
    assert "the arm `beam` needs scores and did not run" in done.stderr
    assert "gives no log-probabilities for a prompt" in done.stderr
    run = bw.load_run(tmp_path / "out")
    assert {(row["arm"], row["error"]) for row in run.rows} == {("beam-uniform", None), ("mcts-uniform", None)}
    assert set(run.info["refused"]) == {"greedy", "beam", "mcts"}


def test_a_server_of_no_known_kind_chooses_a_call(tmp_path):
    tools = [{"name": name, "description": "Tells the time.", "parameters": {}} for name in ("clock", "watch")]
    index = bw.DocIndex.from_vectors([[1.0], [1.0]], tools)
    with MockServer("plain") as server:
        assert index.call("time", bw.Engine.connect(server.url), ranking="bm25").text in ("clock()", "watch()")


def test_a_model_without_a_chat_template_is_sent_a_transcript(tmp_path):
    task = {"kind": "humaneval", "limit": 1}
    arm = {"algorithm": "greedy", "depth": 1, "reply_tokens": 4}
    with MockServer("plain") as server:
        runs = [{"model": {"url": server.url, "chat": chat}, "task": task, "arm": [arm]} for chat in (True, False)]
        refused, sent = (bw.run(run, out=tmp_path / str(number)).rows[0] for number, run in enumerate(runs))
    assert ("`chat = false`" in refused["error"], sent["error"], sent["tokens_generated"] > 0) == (True, None, True)


@pytest.mark.slow
def test_a_command_names_the_servers_model_and_shortens_its_context(server, command, tmp_path):
    (tmp_path / "work").mkdir()
    agent = ["agent", "Go.", "--workspace", "work", "--verify", "false", "--out", "out", "--model", server.url]
    assert "one of the models of" in command(*agent, "--model-name", "other", status=2).stderr
    shortened = command(*agent, "--model-name", "mock-model", "--context-tokens", 60, status=2)
    assert "a prompt has room for 30" in shortened.stderr


def test_a_server_that_dies_stops_the_run_which_resumes_on_another(tmp_path):
    with MockServer(faults=[None] * 30 + ["stall"] * 1000, stall_seconds=0) as dying, MockServer() as other:
        with pytest.raises(bw.BranchwiseError, match="the same command resumes the run"):
            bw.run(questions(tmp_path, dying.url), out=tmp_path / "out", overrides={"model.retries": 1})
        kept = bw.load_run(tmp_path / "out")
        assert 0 < len(kept.rows) < 24
        assert (kept.summary, {row["error"] for row in kept.rows}) == (None, {None})
        for out in ("out", "unbroken"):
            bw.run(questions(tmp_path, other.url), out=tmp_path / out)
    assert contents(tmp_path / "out") == contents(tmp_path / "unbroken")


@contextlib.contextmanager
def llama_server(folder):
    program = shutil.which("llama-server") or shutil.which("llama-server", path=ROOT / "target/tools/bin")
    if program is None:
        pytest.skip("llama-server is neither on the PATH nor in target/tools/bin")
    from gguf_model import write_gguf

    model = write_gguf(folder / "smol.gguf")
    log = folder / "llama-server.log"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --ctx-size 2048 --parallel 2 --threads 1 --no-warmup".split()
    with log.open("w") as output, subprocess.Popen([program, "-m", model, *options], stderr=output) as process:
        try:
            while True:
                assert process.poll() is None, log.read_text()
                with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
            model.unlink()


class Capital(bw.Problem):
    def initial(self):
        return "The capital of France is"

    async def actions(self, state, ctx):
        return [reply.text for reply in await ctx.lm.generate(state, choices=[" Paris", " Rome"], max_tokens=4)]

    def step(self, state, action, ctx):
        return bw.Step(state + action, goal=action == " Paris", terminal=True)


@pytest.mark.slow
def test_a_real_llama_server(tmp_path):
    with llama_server(tmp_path) as url:
        lm = bw.Engine.connect(url, retries=10)
        [result] = bw.search([Capital()], bw.Greedy(depth=1), lm)
        assert (result.solved, result.plan) == (True, [" Paris"])
        [reply] = lm.generate("1, 2, 3,", max_tokens=12, stop=" 6")
        assert (reply.text, reply.finish_reason) == (" 4, 5,", "stop")
        [reply] = lm.generate([[{"role": "user", "content": "What is the capital of France?"}]], max_tokens=10)
        assert "Paris" in reply.text
        with pytest.raises(bw.BranchwiseError, match="gives no log-probabilities for a prompt"):
            lm.score("a", "b")
        run = bw.run(questions(tmp_path, url, 1), out=tmp_path / "out", overrides={"seeds": [0]})
    assert [(row["error"], row["tokens_generated"] > 0) for row in run.rows] == [(None, True)] * 2
