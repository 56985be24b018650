"""A loopback server that answers as vLLM 0.35 or SGLang 1.0 does, from a deterministic model of bytes."""

import contextlib
import functools
import itertools
import json
import math
import random
import re
import string
import sys
import threading
import time
import zlib
from collections import deque
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

if sys.version_info >= (3, 11):
    from re import _parser as regex_parser
else:
    import sre_parse as regex_parser

MODEL = "mock-model"
BOS, EOS, VOCABULARY = 256, 257, 258
FAULTS = ("429", "500", "stall", "cut")

_SPECIAL = {"<s>": BOS, "</s>": EOS}
_PIECES = [*(bytes([byte]) for byte in range(256)), b"<s>", b"</s>"]
_PACKED = [token.to_bytes(2, "little") for token in range(VOCABULARY)]
_LIKELY = {*(string.ascii_lowercase + string.digits + " .\n").encode(), EOS}


# The model: a hash of the prefix picks one of some hundred fixed distributions.


def encode(text, bos=True):
    """A token for each byte, apart from `<s>` and `</s>`."""
    tokens = [BOS] if bos else []
    for part in re.split("(</?s>)", text):
        tokens += [_SPECIAL[part]] if part in _SPECIAL else part.encode()
    return tokens


def decode(tokens, specials=True):
    return b"".join(_PIECES[token] for token in tokens if specials or token < BOS).decode(errors="replace")


def chat(messages, ending="prompt"):
    """The chat template's text. It ends with an assistant's `prompt`, or with the last turn `open` or `closed`."""
    text = "<s>" + "".join(f"[{message['role']}]{message['content']}</s>" for message in messages)
    return {"prompt": text + "[assistant]", "open": text.removesuffix("</s>"), "closed": text}[ending]


def logprob(prefix, token):
    """The reference: the log-probability of a token after a list of tokens."""
    return _row(_hash(prefix)).logprobs[token]


def _hash(tokens):
    return zlib.crc32(b"".join(map(_PACKED.__getitem__, tokens)))


class _Row:
    """A distribution over the next token."""

    def __init__(self, logits):
        top = max(logits)
        total = top + math.log(sum(math.exp(logit - top) for logit in logits))
        self.logprobs = [logit - total for logit in logits]
        self.ranking = sorted(range(VOCABULARY), key=logits.__getitem__, reverse=True)


def _row(state):
    return _numbered_row(state % 251)


@functools.cache
def _numbered_row(number):
    rng = random.Random(number)
    return _Row([4 * rng.random() - (0 if token in _LIKELY else 20) for token in range(VOCABULARY)])


def _rows(tokens, start):
    """Each of `tokens[start:]` behind the row from which it came."""
    state = _hash(tokens[:start])
    for token in tokens[start:]:
        yield _row(state), token
        state = zlib.crc32(_PACKED[token], state)


@functools.cache
def _tempered(row, temperature):
    return row if temperature in (0, 1) else _Row([value / temperature for value in row.logprobs])


@functools.cache
def _choices(row, temperature, top_k, top_p):
    """The tokens that sampling may pick, and their cumulative weights."""
    tokens = row.ranking[: 1 if temperature == 0 else top_k if top_k > 0 else None]
    logprobs = _tempered(row, temperature).logprobs
    weights = list(itertools.accumulate(math.exp(logprobs[token]) for token in tokens))
    kept = 1 + sum(weight < top_p * weights[-1] for weight in weights)
    return tokens[:kept], weights[:kept]


@dataclass
class _Output:
    tokens: list
    text: str
    finish: str
    matched: str | int | None


def _generate(prompt, max_tokens, seed, options, constraint=None):
    """`options` has the keys that all servers share. `constraint` makes a text that fits from random numbers."""
    temperature, top_k, top_p = options.get("temperature", 1), options.get("top_k", -1), options.get("top_p", 1)
    stops, specials = _stops(options), not options.get("skip_special_tokens", True)
    ends = {*options.get("stop_token_ids", []), *([] if options.get("ignore_eos") else [EOS])}
    state = _hash(prompt)
    rng = random.Random(None if seed is None and temperature else f"{state} {seed if temperature else 0}")
    forced = iter(encode(constraint(rng), bos=False)) if constraint else None
    tokens = []
    while len(tokens) < max_tokens:
        choices, weights = _choices(_row(state), temperature, top_k, top_p)
        token = next(forced, EOS) if forced else rng.choices(choices, cum_weights=weights)[0]
        tokens.append(token)
        state = zlib.crc32(_PACKED[token], state)
        if token in ends:
            return _Output(tokens, decode(tokens[:-1], specials), "stop", token)
        text = decode(tokens, specials) if stops else ""
        for stop in stops:
            if stop in text:
                return _Output(tokens, text[: text.index(stop)], "stop", stop)
    return _Output(tokens, decode(tokens, specials), "length", None)


def _stops(options):
    stop = options.get("stop", [])
    return [stop] if isinstance(stop, str) else stop


def _regex_constraint(pattern):
    try:
        parsed = regex_parser.parse(pattern)
    except re.error as error:
        raise _Refusal(f"Failed to compile the regex: {error}") from None
    return functools.partial(_text_matching, parsed)


def _text_matching(parsed, rng):
    text = ""
    for operation, value in parsed:
        match str(operation):
            case "LITERAL":
                text += chr(value)
            case "ANY" | "IN" | "NOT_LITERAL":
                items = {"ANY": [("NEGATE", None)], "NOT_LITERAL": [("NEGATE", None), ("LITERAL", value)]}
                text += rng.choice(_characters(items.get(str(operation), value)))
            case "BRANCH":
                text += _text_matching(rng.choice(value[1]), rng)
            case "SUBPATTERN":
                text += _text_matching(value[3], rng)
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, item = value
                text += "".join(_text_matching(item, rng) for _ in range(rng.randint(least, min(most, least + 3))))
    return text


def _characters(items):
    classes = {"DIGIT": string.digits, "SPACE": " \n", "WORD": string.ascii_letters + string.digits + "_"}
    plain, found = set(string.ascii_lowercase + string.digits + " ."), set()
    for operation, value in items:
        match str(operation):
            case "LITERAL":
                found.add(chr(value))
            case "RANGE":
                found.update(map(chr, range(value[0], value[1] + 1)))
            case "CATEGORY":
                members = set(classes[str(value).rpartition("_")[2]])
                found |= plain - members if "_NOT_" in str(value) else members
    return sorted(plain - found if str(items[0][0]) == "NEGATE" else found)


def _schema_constraint(schema):
    try:
        schema = json.loads(schema) if isinstance(schema, str) else schema
    except ValueError as error:
        raise _Refusal(f"Invalid JSON schema: {error}") from None
    return lambda rng: json.dumps(_value_fitting(schema, rng))


def _value_fitting(schema, rng):
    if "enum" in schema or "const" in schema:
        return rng.choice(schema.get("enum") or [schema["const"]])
    if "anyOf" in schema:
        return _value_fitting(rng.choice(schema["anyOf"]), rng)
    match schema.get("type"):
        case "object":
            return {key: _value_fitting(part, rng) for key, part in schema.get("properties", {}).items()}
        case "array":
            return [_value_fitting(schema.get("items", {}), rng) for _ in range(schema.get("minItems", 1))]
        case "string":
            return _regex_constraint(schema.get("pattern", "[a-z]+"))(rng)
        case "integer" | "number":
            least = schema.get("minimum", min(0, schema.get("maximum", 0)))
            return rng.randint(least, schema.get("maximum", least + 99))
        case "boolean":
            return rng.random() < 0.5
    return None


# The protocols. Like the real servers, they ignore fields that they do not know.


class _Refusal(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def _require(condition, message, status=400):
    if not condition:
        raise _Refusal(message, status)


def _without_nulls(fields):
    return {key: value for key, value in fields.items() if value is not None}


def _check_tokens(tokens):
    _require(isinstance(tokens, list), "Input should be a valid list")
    _require(not tokens or set(map(type, tokens)) == {int}, "Input should be a valid integer")
    _require(not tokens or 0 <= min(tokens) <= max(tokens) < VOCABULARY, "A token id is out of vocabulary")
    return tokens


class _Plain:
    """Only what every OpenAI-compatible server has: text in, text out."""

    owner = "someone"

    def __init__(self, context):
        self.context = context
        self.routes = {"GET /v1/models": self.models, "POST /v1/completions": self.completions}

    def error(self, path, message, status):
        return {"error": {"message": message, "type": HTTPStatus(status).phrase, "param": None, "code": status}}

    def card(self):
        return {"id": MODEL, "object": "model", "created": 0, "owned_by": self.owner}

    def models(self, body):
        return {"object": "list", "data": [self.card()]}

    def completions(self, body):
        self.check_model(body)
        prompt, seed, max_tokens = self.prompt(body.get("prompt")), body.get("seed"), body.get("max_tokens", 16)
        self.check(prompt, max_tokens, seed, body)
        choices, generated = [], 0
        for index in range(body.get("n", 1)):
            output = _generate(prompt, max_tokens, None if seed is None else seed + index, body, self.constraint(body))
            choice = {"index": index, "text": output.text, "finish_reason": output.finish, "logprobs": None}
            choices.append(choice | self.details(body, prompt, output))
            generated += len(output.tokens)
        usage = {"prompt_tokens": len(prompt), "completion_tokens": generated, "total_tokens": len(prompt) + generated}
        return {"id": "cmpl-0", "object": "text_completion", "model": MODEL, "choices": choices, "usage": usage}

    def check_model(self, body):
        _require(body.get("model") == MODEL, f"The model `{body.get('model')}` does not exist.", 404)

    def prompt(self, prompt):
        _require(isinstance(prompt, str), "prompt must be a string")
        return encode(prompt)

    def check(self, prompt, max_tokens, seed, options):
        _require(prompt, "Prompt cannot be empty")
        _require(options.get("temperature", 1) >= 0, "temperature must be non-negative")
        _require(0 < options.get("top_p", 1) <= 1, "top_p must be in (0, 1]")
        _require(seed is None or -(2**63) <= seed < 2**63, "seed must be in [-2**63, 2**63 - 1]")
        _require(all(_stops(options)), "stop cannot contain an empty string.")
        _require(max_tokens >= 0, "max_tokens must be at least 0")
        self.check_length(len(prompt) + max_tokens)

    def check_length(self, tokens):
        _require(tokens <= self.context, f"This model's maximum context length is {self.context} tokens.")

    def constraint(self, options):
        return None

    def details(self, body, prompt, output):
        return {}


class _Tokenising(_Plain):
    """What vLLM and SGLang share."""

    def __init__(self, context):
        super().__init__(context)
        self.routes |= {"POST /tokenize": self.tokenize, "POST /detokenize": self.detokenize}

    def card(self):
        return super().card() | {"root": MODEL, "max_model_len": self.context}

    def prompt(self, prompt):
        _require(prompt, "Prompt cannot be empty")
        return encode(prompt) if isinstance(prompt, str) else _check_tokens(prompt)

    def tokenize(self, body):
        self.check_model(body)
        if "messages" in body:
            tokens = encode(self.chat(body), bos=False)
        else:
            _require(isinstance(body.get("prompt"), str), "One of 'prompt' or 'messages' must be provided.")
            tokens = encode(body["prompt"], body.get("add_special_tokens", True))
        return {"tokens": tokens, "count": len(tokens), "max_model_len": self.context}

    def logprobs(self, pairs, echoed, shown, name):
        """OpenAI's lists for pairs of a row and a token, with the alternatives that `shown(row, token)` picks."""
        values = [row.logprobs[token] for row, token in pairs]
        tops = [{name(other): row.logprobs[other] for other in shown(row, token)} for row, token in pairs]
        if echoed:
            values[0] = tops[0] = None
        return {"tokens": [name(token) for _, token in pairs], "token_logprobs": values, "top_logprobs": tops}


class _Vllm(_Tokenising):
    owner = "vllm"

    def check_model(self, body):
        super().check_model({"model": MODEL} | body)

    def chat(self, body):
        opens, continues = body.get("add_generation_prompt", True), body.get("continue_final_message")
        _require(not (opens and continues), "Cannot set both `continue_final_message` and `add_generation_prompt`.")
        return chat(body["messages"], "prompt" if opens else "open" if continues else "closed")

    def detokenize(self, body):
        self.check_model(body)
        return {"prompt": decode(_check_tokens(body.get("tokens")))}

    def check(self, prompt, max_tokens, seed, options):
        super().check(prompt, max_tokens, seed, options)
        _require(max_tokens or options.get("echo"), "max_tokens must be at least 1, got 0.")
        _require(options.get("temperature", 1) <= 2, "temperature must be in [0, 2]")
        _require(options.get("top_k", 0) >= -1, "top_k must be 0 (disable), or at least 1")
        _require(options.get("temperature", 1) or options.get("n", 1) == 1, "n must be 1 when using greedy sampling")
        _require(len(_stops(options)) <= 4, "stop: List should have at most 4 items")
        for key in ("logprobs", "prompt_logprobs"):
            _require(0 <= options.get(key, 0) <= 20, f"Requested {key} is greater than max allowed: 20")
        if chosen := _check_tokens(options.get("logprob_token_ids", [])):
            _require("logprobs" in options, "when using `logprob_token_ids`, `logprobs` must be set.")
            _require(len(chosen) <= 256, "Requested logprob_token_ids is greater than max allowed: 256")

    def constraint(self, options):
        if "structured_outputs" not in options:
            return None
        match _without_nulls(options["structured_outputs"]):
            case {"regex": pattern, **others} if not others:
                return _regex_constraint(pattern)
            case {"json": schema, **others} if not others:
                return _schema_constraint(schema)
            case {"choice": [_, *_] as texts, **others} if not others:
                return lambda rng: rng.choice(texts)
        raise _Refusal("You can only use one kind of constraints for structured outputs ('json', 'regex' or 'choice').")

    def details(self, body, prompt, output):
        def shown(row, token):
            return [token, *(body.get("logprob_token_ids") or row.ranking[: body["logprobs"]])]

        def name(token):
            return f"token_id:{token}" if body.get("return_tokens_as_token_ids") else decode([token])

        echo, ids = body.get("echo"), body.get("return_token_ids")
        details = {
            "text": decode(prompt) + output.text if echo and not ids else output.text,
            "stop_reason": None if output.matched == EOS else output.matched,
            "token_ids": output.tokens if ids else None,
            "prompt_token_ids": prompt if ids else None,
            "prompt_logprobs": None,
        }
        if "logprobs" in body:
            pairs = list(_rows(prompt + output.tokens, 0 if echo else len(prompt)))
            details["logprobs"] = self.logprobs(pairs, echo, shown, name)
        count = body.get("prompt_logprobs", body.get("logprobs") if echo else None)
        if count is not None:
            details["prompt_logprobs"] = [None, *(_prompt_entry(row, token, count) for row, token in _rows(prompt, 1))]
        return details


@functools.cache
def _prompt_entry(row, token, count):
    return {
        str(t): {"logprob": row.logprobs[t], "rank": row.ranking.index(t) + 1, "decoded_token": decode([t])}
        for t in (token, *row.ranking[:count])
    }


class _Sglang(_Tokenising):
    owner = "sglang"

    def __init__(self, context):
        super().__init__(context)
        self.routes |= {
            "POST /generate": self.generate,
            "POST /v1/tokenize": self.tokenize,
            "POST /v1/detokenize": self.detokenize,
        }

    def error(self, path, message, status):
        if path == "/generate":
            return {"error": {"message": message}}
        return {"object": "error", **super().error(path, message, status)["error"]}

    def check_model(self, body):
        pass

    def chat(self, body):
        *earlier, last = body["messages"]
        opens, continues = body.get("add_generation_prompt", True), body.get("continue_final_message")
        _require(opens or not continues, "continue_final_message needs add_generation_prompt.")
        if last["role"] == "assistant" and continues:
            return chat(earlier) + last["content"]
        if last["role"] == "assistant":
            last = last | {"role": "user"}
        return chat([*earlier, last], "prompt" if opens else "closed")

    def detokenize(self, body):
        return {"text": decode(_check_tokens(body.get("tokens")), not body.get("skip_special_tokens", True))}

    def completions(self, body):
        _require(body.get("max_tokens", 16) > 0, "max_tokens must be positive")
        return super().completions(body)

    def check(self, prompt, max_tokens, seed, options):
        super().check(prompt, max_tokens, seed, options)
        self.check_length(len(prompt) + 6)
        top_k = options.get("top_k", -1)
        _require(top_k == -1 or top_k >= 1 or not options.get("temperature", 1), "top_k must be -1 or at least 1")
        _require(len(_stops(options)) <= 32, "At most 32 stop strings are allowed")

    def constraint(self, options):
        _require(not ("regex" in options and "json_schema" in options), "Only one of json_schema and regex can be set.")
        if "json_schema" in options:
            _require(isinstance(options["json_schema"], str), "json_schema: Input should be a valid string")
            return _schema_constraint(options["json_schema"])
        return _regex_constraint(options["regex"]) if "regex" in options else None

    def details(self, body, prompt, output):
        echo, count = body.get("echo"), body.get("logprobs")
        details = {"text": (decode(prompt, False) if echo else "") + output.text, "matched_stop": output.matched}
        if body.get("return_token_ids"):
            details |= {"token_ids": output.tokens, "prompt_token_ids": prompt}
        if count is not None:
            echoed = list(_rows(prompt, 0)) if echo and count else []
            pairs = echoed + self.generated(prompt, output, body)
            details["logprobs"] = self.logprobs(
                pairs, echoed, lambda row, _: row.ranking[:count], lambda t: decode([t])
            )
        return details

    def generated(self, prompt, output, options):
        """SGLang reports generated tokens' log-probabilities after the temperature."""
        pairs = _rows(prompt + output.tokens, len(prompt))
        return [(_tempered(row, options.get("temperature", 1)), token) for row, token in pairs]

    def generate(self, body):
        prompt = self.prompt(body.get("input_ids", body.get("text")))
        options = _without_nulls(body.get("sampling_params", {}))
        # Unlike the OpenAI-compatible fields, these are the arguments of a constructor.
        _require(not (unknown := options.keys() - _SGLANG_SAMPLING), f"Unexpected sampling parameters {unknown}")
        max_tokens, seed = options.get("max_new_tokens", 128), options.get("sampling_seed")
        self.check(prompt, max_tokens, seed, options)
        output = _generate(prompt, max_tokens, seed, options, self.constraint(options))
        finish = {"length": max_tokens} if output.matched is None else {"matched": output.matched}
        meta = {
            "finish_reason": {"type": output.finish, **finish},
            "prompt_tokens": len(prompt),
            "completion_tokens": len(output.tokens),
            "cached_tokens": 0,
        }
        if body.get("return_logprob"):
            start = body.get("logprob_start_len", -1)
            _require(-1 <= start <= len(prompt), "logprob_start_len is higher than the number of input tokens")
            start = len(prompt) - 1 if start == -1 else start
            scored, pairs = enumerate(_rows(prompt, start)), self.generated(prompt, output, options)
            meta["input_token_logprobs"] = [_triple(row, t) if i else [None, t, None] for i, (row, t) in scored]
            meta["output_token_logprobs"] = [_triple(row, token) for row, token in pairs]
            if count := body.get("top_logprobs_num"):
                _require(0 < count <= VOCABULARY, f"top_logprobs must be an integer in [0, {VOCABULARY}]")
                meta["output_top_logprobs"] = [[_triple(row, t) for t in row.ranking[:count]] for row, _ in pairs]
            if chosen := _check_tokens(body.get("token_ids_logprob", [])):
                meta["output_token_ids_logprobs"] = [[_triple(row, t) for t in chosen] for row, _ in pairs]
        return {"text": output.text, "output_ids": output.tokens, "meta_info": meta}


def _triple(row, token):
    return [row.logprobs[token], token, None]


_SGLANG_SAMPLING = {
    *("max_new_tokens", "min_new_tokens", "n", "temperature", "top_p", "top_k", "min_p", "sampling_seed"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "regex", "json_schema"),
    *("stop", "stop_token_ids", "ignore_eos", "no_stop_trim", "skip_special_tokens", "spaces_between_special_tokens"),
}


# The server.


@dataclass
class Request:
    path: str
    body: dict
    authorization: str | None
    fault: str | None
    time: float


class MockServer:
    """A context manager that serves at `url`, which ends in `/v1`. Its attributes may be changed while it runs.

    Attributes:
        key: The bearer key that it requires, if any.
        faults: What befalls the next requests, in order: one of `FAULTS`, or `None` for an answer.
        fault_rate: The share of the other requests that meet a fault, drawn from `seed`.
        retry_after: The `Retry-After` of a 429, or `None` for none.
        stall_seconds: How long a stall keeps silent before it hangs up.
        delay_seconds: How long every answer takes.
        gate: Requests wait while this event is cleared.
        requests: Every `Request` so far.
        peak_in_flight: The most requests that were waiting for an answer at once, not counting stalls.
    """

    def __init__(
        self,
        flavour="vllm",
        *,
        context=32768,
        key=None,
        faults=(),
        fault_rate=0,
        seed=0,
        retry_after=0,
        stall_seconds=30,
        delay_seconds=0,
    ):
        self.key, self.faults, self.fault_rate = key, deque(faults), fault_rate
        self.retry_after, self.stall_seconds, self.delay_seconds = retry_after, stall_seconds, delay_seconds
        self.requests, self.peak_in_flight, self._in_flight = [], 0, 0
        self.gate, self._closed, self._lock = threading.Event(), threading.Event(), threading.Lock()
        self.gate.set()
        self._rng = random.Random(seed)
        self._protocol = {"vllm": _Vllm, "sglang": _Sglang, "plain": _Plain}[flavour](context)

    def __enter__(self):
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.mock = self
        self.port = self._http.server_port
        self.url = f"http://127.0.0.1:{self.port}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self.gate.set()
        self._http.shutdown()
        self._http.server_close()

    def _admit(self, path, body, authorization):
        with self._lock:
            if self.faults:
                fault = self.faults.popleft()
            else:
                fault = self._rng.choice(FAULTS) if self._rng.random() < self.fault_rate else None
            self.requests.append(Request(path, body, authorization, fault, time.monotonic()))
            return self.requests[-1]

    @contextlib.contextmanager
    def _counted(self):
        with self._lock:
            self._in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self._in_flight)
        try:
            yield
        finally:
            with self._lock:
                self._in_flight -= 1

    def _answer(self, method, request):
        self.gate.wait()
        if self.delay_seconds:
            time.sleep(self.delay_seconds)
        if self.key is not None and request.authorization != f"Bearer {self.key}":
            return 401, {"error": "Unauthorized"}
        route = self._protocol.routes.get(f"{method} {request.path}")
        if route is None:
            return 404, {"detail": "Not Found"}
        try:
            _require(request.fault != "429", "Too many requests", 429)
            _require(request.fault != "500", "Internal server error", 500)
            _require(isinstance(request.body, dict), "The body must be a JSON object, sent as application/json")
            return 200, route(_without_nulls(request.body))
        except _Refusal as refusal:
            return refusal.status, self._protocol.error(request.path, str(refusal), refusal.status)
        except (TypeError, KeyError) as error:
            return 400, self._protocol.error(request.path, f"A field is missing or of the wrong type: {error}", 400)


class _Http(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._serve({})

    def do_POST(self):
        data, body = self.rfile.read(int(self.headers.get("Content-Length", 0))), None
        if self.headers.get_content_type() == "application/json":
            with contextlib.suppress(ValueError):
                body = json.loads(data)
        self._serve(body)

    def _serve(self, body):
        mock = self.server.mock
        request = mock._admit(self.path, body, self.headers.get("Authorization"))
        if request.fault == "stall" or mock._closed.is_set():
            mock._closed.wait(mock.stall_seconds)
            self.close_connection = True
            return
        with mock._counted():
            status, reply = mock._answer(self.command, request)
        data = json.dumps(reply, check_circular=False).encode()
        head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(data)}\r\n"
        if status == 429 and mock.retry_after is not None:
            head += f"Retry-After: {mock.retry_after}\r\n"
        if request.fault == "cut":
            data, self.close_connection = data[: len(data) // 2], True
        self.wfile.write(f"{head}\r\n".encode() + data)
