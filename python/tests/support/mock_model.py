"""A deterministic model for the mock server: byte tokens, and log-probabilities from a hash of the prefix."""

import functools
import itertools
import json
import math
import random
import re
import string
import sys
import zlib
from dataclasses import dataclass

if sys.version_info >= (3, 11):
    from re import _parser as regex_parser
else:
    import sre_parse as regex_parser

MODEL = "mock-model"
BOS = 256
EOS = 257
VOCABULARY = 258

_SPECIAL = {"<s>": BOS, "</s>": EOS}
_PIECES = [*(bytes([byte]) for byte in range(256)), b"<s>", b"</s>"]
_PACKED = [token.to_bytes(2, "little") for token in range(VOCABULARY)]
_LIKELY = {*(string.ascii_lowercase + string.digits + " .\n").encode(), EOS}


# The model: a hash of the prefix picks one of some hundred fixed distributions.


class Refusal(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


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


def rows_along(tokens, start):
    """Each of `tokens[start:]` behind the row from which it came."""
    state = _hash(tokens[:start])
    for token in tokens[start:]:
        yield _row(state), token
        state = zlib.crc32(_PACKED[token], state)


@functools.cache
def tempered(row, temperature):
    return row if temperature in (0, 1) else _Row([value / temperature for value in row.logprobs])


@functools.cache
def _choices(row, temperature, top_k, top_p):
    """The tokens that sampling may pick, and their cumulative weights."""
    tokens = row.ranking[: 1 if temperature == 0 else top_k if top_k > 0 else None]
    logprobs = tempered(row, temperature).logprobs
    weights = list(itertools.accumulate(math.exp(logprobs[token]) for token in tokens))
    kept = 1 + sum(weight < top_p * weights[-1] for weight in weights)
    return tokens[:kept], weights[:kept]


@dataclass
class _Output:
    tokens: list
    text: str
    finish: str
    matched: str | int | None


def sample(prompt, max_tokens, seed, options, constraint=None):
    """`options` has the keys that all servers share. `constraint` makes a text that fits from random numbers."""
    temperature = options.get("temperature", 1)
    top_k = options.get("top_k", -1)
    top_p = options.get("top_p", 1)
    stops = stops_of(options)
    specials = not options.get("skip_special_tokens", True)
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


def stops_of(options):
    stop = options.get("stop", [])
    return [stop] if isinstance(stop, str) else stop


def regex_constraint(pattern):
    try:
        parsed = regex_parser.parse(pattern)
    except re.error as error:
        raise Refusal(f"Failed to compile the regex: {error}") from None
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
    plain = set(string.ascii_lowercase + string.digits + " .")
    found = set()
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


def schema_constraint(schema):
    try:
        schema = json.loads(schema) if isinstance(schema, str) else schema
    except ValueError as error:
        raise Refusal(f"Invalid JSON schema: {error}") from None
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
            return regex_constraint(schema.get("pattern", "[a-z]+"))(rng)
        case "integer" | "number":
            least = schema.get("minimum", min(0, schema.get("maximum", 0)))
            return rng.randint(least, schema.get("maximum", least + 99))
        case "boolean":
            return rng.random() < 0.5
    return None


# The protocols. Like the real servers, they ignore fields that they do not know.
