"""What vLLM, SGLang and a plain OpenAI-compatible server accept and reply, over the mock model."""

import functools
from http import HTTPStatus

from mock_model import (
    EOS,
    MODEL,
    VOCABULARY,
    Refusal,
    chat,
    decode,
    encode,
    regex_constraint,
    rows_along,
    sample,
    schema_constraint,
    stops_of,
    tempered,
)


def require(condition, message, status=400):
    if not condition:
        raise Refusal(message, status)


def without_nulls(fields):
    return {key: value for key, value in fields.items() if value is not None}


def _check_tokens(tokens):
    require(isinstance(tokens, list), "Input should be a valid list")
    require(not tokens or set(map(type, tokens)) == {int}, "Input should be a valid integer")
    require(not tokens or 0 <= min(tokens) <= max(tokens) < VOCABULARY, "A token id is out of vocabulary")
    return tokens


class Plain:
    """Only what every OpenAI-compatible server has: text in, text out."""

    owner = "someone"

    def __init__(self, context):
        self.context = context
        self.routes = {"GET /v1/models": self.models, "POST /v1/completions": self.completions}
        self.routes["POST /v1/chat/completions"] = self.chat_completions

    def error(self, path, message, status):
        return {"error": {"message": message, "type": HTTPStatus(status).phrase, "param": None, "code": status}}

    def card(self):
        return {"id": MODEL, "object": "model", "created": 0, "owned_by": self.owner}

    def models(self, body):
        return {"object": "list", "data": [self.card()]}

    def completions(self, body):
        self.check_model(body)
        prompt = self.prompt(body.get("prompt"))
        seed = body.get("seed")
        max_tokens = body.get("max_tokens", 16)
        self.check(prompt, max_tokens, seed, body)
        choices = []
        generated = 0
        for index in range(body.get("n", 1)):
            output = sample(prompt, max_tokens, None if seed is None else seed + index, body, self.constraint(body))
            choice = {"index": index, "text": output.text, "finish_reason": output.finish, "logprobs": None}
            choices.append(choice | self.details(body, prompt, output))
            generated += len(output.tokens)
        usage = {"prompt_tokens": len(prompt), "completion_tokens": generated, "total_tokens": len(prompt) + generated}
        return {"id": "cmpl-0", "object": "text_completion", "model": MODEL, "choices": choices, "usage": usage}

    def chat_completions(self, body):
        self.check_model(body)
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        require(schema is None or schema.get("type") == "object", "The schema must be of the type object.")
        prompt = encode(chat(body["messages"]))
        form = schema and schema_constraint(schema)
        output = sample(prompt, body["max_tokens"], body.get("seed"), body, form)
        message = {"role": "assistant", "content": output.text}
        return {"object": "chat.completion", "choices": [{"message": message, "finish_reason": output.finish}]}

    def check_model(self, body):
        require(body.get("model") == MODEL, f"The model `{body.get('model')}` does not exist.", 404)

    def prompt(self, prompt):
        require(isinstance(prompt, str), "prompt must be a string")
        return encode(prompt)

    def check(self, prompt, max_tokens, seed, options):
        require(prompt, "Prompt cannot be empty")
        require(options.get("temperature", 1) >= 0, "temperature must be non-negative")
        require(0 < options.get("top_p", 1) <= 1, "top_p must be in (0, 1]")
        require(seed is None or -(2**63) <= seed < 2**63, "seed must be in [-2**63, 2**63 - 1]")
        require(all(stops_of(options)), "stop cannot contain an empty string.")
        require(max_tokens >= 0, "max_tokens must be at least 0")
        self.check_length(len(prompt) + max_tokens)

    def check_length(self, tokens):
        require(tokens <= self.context, f"This model's maximum context length is {self.context} tokens.")

    def constraint(self, options):
        return None

    def details(self, body, prompt, output):
        return {}


class _Tokenising(Plain):
    """What vLLM and SGLang share."""

    def __init__(self, context):
        super().__init__(context)
        self.routes |= {"POST /tokenize": self.tokenize, "POST /detokenize": self.detokenize}

    def card(self):
        return super().card() | {"root": MODEL, "max_model_len": self.context}

    def prompt(self, prompt):
        require(prompt, "Prompt cannot be empty")
        return encode(prompt) if isinstance(prompt, str) else _check_tokens(prompt)

    def tokenize(self, body):
        self.check_model(body)
        if "messages" in body:
            tokens = encode(self.chat(body), bos=False)
        else:
            require(isinstance(body.get("prompt"), str), "One of 'prompt' or 'messages' must be provided.")
            tokens = encode(body["prompt"], body.get("add_special_tokens", True))
        return {"tokens": tokens, "count": len(tokens), "max_model_len": self.context}

    def logprobs(self, pairs, echoed, shown, name):
        """OpenAI's lists for pairs of a row and a token, with the alternatives that `shown(row, token)` picks."""
        values = [row.logprobs[token] for row, token in pairs]
        tops = [{name(other): row.logprobs[other] for other in shown(row, token)} for row, token in pairs]
        if echoed:
            values[0] = tops[0] = None
        return {"tokens": [name(token) for _, token in pairs], "token_logprobs": values, "top_logprobs": tops}


class Vllm(_Tokenising):
    owner = "vllm"

    def check_model(self, body):
        super().check_model({"model": MODEL} | body)

    def chat(self, body):
        opens = body.get("add_generation_prompt", True)
        continues = body.get("continue_final_message")
        require(not (opens and continues), "Cannot set both `continue_final_message` and `add_generation_prompt`.")
        return chat(body["messages"], "prompt" if opens else "open" if continues else "closed")

    def detokenize(self, body):
        self.check_model(body)
        return {"prompt": decode(_check_tokens(body.get("tokens")))}

    def check(self, prompt, max_tokens, seed, options):
        super().check(prompt, max_tokens, seed, options)
        require(max_tokens or options.get("echo"), "max_tokens must be at least 1, got 0.")
        require(options.get("temperature", 1) <= 2, "temperature must be in [0, 2]")
        require(options.get("top_k", 0) >= -1, "top_k must be 0 (disable), or at least 1")
        require(options.get("temperature", 1) or options.get("n", 1) == 1, "n must be 1 when using greedy sampling")
        require(len(stops_of(options)) <= 4, "stop: List should have at most 4 items")
        for key in ("logprobs", "prompt_logprobs"):
            require(0 <= options.get(key, 0) <= 20, f"Requested {key} is greater than max allowed: 20")
        if chosen := _check_tokens(options.get("logprob_token_ids", [])):
            require("logprobs" in options, "when using `logprob_token_ids`, `logprobs` must be set.")
            require(len(chosen) <= 256, "Requested logprob_token_ids is greater than max allowed: 256")

    def constraint(self, options):
        if "structured_outputs" not in options:
            return None
        match without_nulls(options["structured_outputs"]):
            case {"regex": pattern, **others} if not others:
                return regex_constraint(pattern)
            case {"json": schema, **others} if not others:
                return schema_constraint(schema)
            case {"choice": [_, *_] as texts, **others} if not others:
                return lambda rng: rng.choice(texts)
        raise Refusal("You can only use one kind of constraints for structured outputs ('json', 'regex' or 'choice').")

    def details(self, body, prompt, output):
        def shown(row, token):
            return [token, *(body.get("logprob_token_ids") or row.ranking[: body["logprobs"]])]

        def name(token):
            return f"token_id:{token}" if body.get("return_tokens_as_token_ids") else decode([token])

        echo = body.get("echo")
        ids = body.get("return_token_ids")
        details = {
            "text": decode(prompt) + output.text if echo and not ids else output.text,
            "stop_reason": None if output.matched == EOS else output.matched,
            "token_ids": output.tokens if ids else None,
            "prompt_token_ids": prompt if ids else None,
            "prompt_logprobs": None,
        }
        if "logprobs" in body:
            pairs = list(rows_along(prompt + output.tokens, 0 if echo else len(prompt)))
            details["logprobs"] = self.logprobs(pairs, echo, shown, name)
        count = body.get("prompt_logprobs", body.get("logprobs") if echo else None)
        if count is not None:
            details["prompt_logprobs"] = [
                None,
                *(_prompt_entry(row, token, count) for row, token in rows_along(prompt, 1)),
            ]
        return details


@functools.cache
def _prompt_entry(row, token, count):
    return {
        str(t): {"logprob": row.logprobs[t], "rank": row.ranking.index(t) + 1, "decoded_token": decode([t])}
        for t in (token, *row.ranking[:count])
    }


class Sglang(_Tokenising):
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
        opens = body.get("add_generation_prompt", True)
        continues = body.get("continue_final_message")
        require(opens or not continues, "continue_final_message needs add_generation_prompt.")
        if last["role"] == "assistant" and continues:
            return chat(earlier) + last["content"]
        if last["role"] == "assistant":
            last = last | {"role": "user"}
        return chat([*earlier, last], "prompt" if opens else "closed")

    def detokenize(self, body):
        return {"text": decode(_check_tokens(body.get("tokens")), not body.get("skip_special_tokens", True))}

    def completions(self, body):
        require(body.get("max_tokens", 16) > 0, "max_tokens must be positive")
        return super().completions(body)

    def check(self, prompt, max_tokens, seed, options):
        super().check(prompt, max_tokens, seed, options)
        self.check_length(len(prompt) + 6)
        top_k = options.get("top_k", -1)
        require(top_k == -1 or top_k >= 1 or not options.get("temperature", 1), "top_k must be -1 or at least 1")
        require(len(stops_of(options)) <= 32, "At most 32 stop strings are allowed")

    def constraint(self, options):
        require(not ("regex" in options and "json_schema" in options), "Only one of json_schema and regex can be set.")
        if "json_schema" in options:
            require(isinstance(options["json_schema"], str), "json_schema: Input should be a valid string")
            return schema_constraint(options["json_schema"])
        return regex_constraint(options["regex"]) if "regex" in options else None

    def details(self, body, prompt, output):
        echo = body.get("echo")
        count = body.get("logprobs")
        details = {"text": (decode(prompt, False) if echo else "") + output.text, "matched_stop": output.matched}
        if body.get("return_token_ids"):
            details |= {"token_ids": output.tokens, "prompt_token_ids": prompt}
        if count is not None:
            echoed = list(rows_along(prompt, 0)) if echo and count else []
            pairs = echoed + self.generated(prompt, output, body)
            details["logprobs"] = self.logprobs(
                pairs, echoed, lambda row, _: row.ranking[:count], lambda t: decode([t])
            )
        return details

    def generated(self, prompt, output, options):
        """SGLang reports generated tokens' log-probabilities after the temperature."""
        pairs = rows_along(prompt + output.tokens, len(prompt))
        return [(tempered(row, options.get("temperature", 1)), token) for row, token in pairs]

    def generate(self, body):
        prompt = self.prompt(body.get("input_ids", body.get("text")))
        options = without_nulls(body.get("sampling_params", {}))
        # Unlike the OpenAI-compatible fields, these are the arguments of a constructor.
        require(not (unknown := options.keys() - _SGLANG_SAMPLING), f"Unexpected sampling parameters {unknown}")
        max_tokens = options.get("max_new_tokens", 128)
        seed = options.get("sampling_seed")
        self.check(prompt, max_tokens, seed, options)
        output = sample(prompt, max_tokens, seed, options, self.constraint(options))
        finish = {"length": max_tokens} if output.matched is None else {"matched": output.matched}
        meta = {
            "finish_reason": {"type": output.finish, **finish},
            "prompt_tokens": len(prompt),
            "completion_tokens": len(output.tokens),
            "cached_tokens": 0,
        }
        if body.get("return_logprob"):
            start = body.get("logprob_start_len", -1)
            require(-1 <= start <= len(prompt), "logprob_start_len is higher than the number of input tokens")
            start = len(prompt) - 1 if start == -1 else start
            scored = enumerate(rows_along(prompt, start))
            pairs = self.generated(prompt, output, options)
            meta["input_token_logprobs"] = [_triple(row, t) if i else [None, t, None] for i, (row, t) in scored]
            meta["output_token_logprobs"] = [_triple(row, token) for row, token in pairs]
            if count := body.get("top_logprobs_num"):
                require(0 < count <= VOCABULARY, f"top_logprobs must be an integer in [0, {VOCABULARY}]")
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
