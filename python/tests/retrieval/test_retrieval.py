"""The documentation index, calls that keep to it, and the tasks that use it."""

import asyncio
import json
import statistics
import types

import branchwise as bw
import jsonschema
import numpy
import pytest
from conftest import ROOT

INSTRUCT = "smollm2-135m-instruct"
WEATHER = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 20},
        "days": {"type": "integer", "minimum": 1, "maximum": 7},
        "unit": {"enum": ["celsius", "fahrenheit"]},
    },
    "required": ["city", "days", "unit"],
    "additionalProperties": False,
}
MAIL = {"type": "object", "properties": {"to": {"type": "string", "maxLength": 20}}, "required": ["to"]}
TOOLS = [
    {"name": "get_weather", "description": "The weather forecast for a city.", "parameters": WEATHER},
    {"name": "send_mail", "description": "Sends an email.", "parameters": MAIL},
]
ROWS = [
    {"name": "cat", "group": "animal", "text": "A small pet that purrs.", "legs": 4, "tags": ["pet", "furry"]},
    {"name": "hen", "group": "animal", "text": "A farm bird that lays eggs.", "legs": 2, "tags": ["farm"]},
    {"name": "car", "group": "vehicle", "text": "It has an engine and drives on roads.", "legs": 0, "tags": []},
    {"name": "XK-77", "group": "vehicle", "text": "A tractor that ploughs fields.", "legs": 0, "tags": ["farm"]},
]
OPENAPI = """
openapi: 3.0.3
paths:
  /pets/{id}:
    parameters: [{name: id, in: path, schema: {type: integer}}]
    put:
      operationId: updatePet
      summary: Change a pet.
      tags: [pets]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Pet'}}}}
      responses:
        200: {content: {application/json: {schema: {type: boolean}}}}
    delete: {summary: Remove a pet.}
components:
  schemas:
    Pet:
      allOf:
        - {type: object, properties: {name: {type: string}}, required: [name]}
        - properties: {mother: {$ref: '#/components/schemas/Pet'}}
"""
MODULE = '''
from __future__ import annotations
from os.path import join

def order(item: str, sizes: list[int], note: Unknown = None, count=1):
    """Orders an item."""

def _hidden(): ...

class Cart:
    """Holds items."""
    def __init__(self, owner: str): ...
    def add(self, item: str):
        """Puts an item in."""
    @staticmethod
    def load(path: str): ...
'''


def names(hits):
    return [hit.name for hit in hits]


def everything(index):
    """Its documents, in order."""
    return sorted(index.search("anything", len(index), ranking="dense"), key=lambda hit: hit.position)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def index():
    return bw.DocIndex.build(ROWS, text="text", device="cpu")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The documents of a folder with every kind of file, by the file's name."""
    folder = tmp_path_factory.mktemp("docs")
    bench = {"domain": "Vision", "api_name": "vgg", "api_call": "load('vgg')", "description": "Sorts images."}
    write_rows(folder / "bench.jsonl", [bench])
    files = {
        "rows.csv": '\ufeffTitle;Category;About\r\nCafé;drink;"Hot; black"\r\n\r\nTea;drink;Green\r\n',
        "pets.yaml": OPENAPI,
        "pets.json": json.dumps({"openapi": "3.1.0", "paths": {"/pets": {"get": {"summary": "List pets."}}}}),
        "openai.json": json.dumps({"tools": [{"type": "function", "function": tool} for tool in TOOLS]}),
        "anthropic.json": json.dumps([{"name": "send_mail", "input_schema": MAIL}]),
        "mcp.json": json.dumps({"tools": [{"name": "send_mail", "inputSchema": MAIL}]}),
        "bare.json": json.dumps([{"type": "function", "function": {"name": "now", "description": "The time."}}]),
        "guide.md": "# Guide\n\nHello.\n\n## Install\n\n```sh\n# no heading\n```\n",
        "notes.txt": "Plain words.",
        ".hidden.md": "Secret.",
        "picture.png": "?",
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8", newline="")
    found = {}
    for hit in everything(bw.DocIndex.build(folder, device="cpu")):
        found.setdefault(hit.source.removeprefix(f"{folder}/").split(":")[0], []).append(hit)
    return found


def test_rows_and_prose_become_documents(sources):
    def read(file):
        return [(hit.name, hit.group, hit.text) for hit in sources[file]]

    assert read("bench.jsonl") == [("vgg", "Vision", "Sorts images.")]
    assert sources["bench.jsonl"][0].api["example"] == "load('vgg')"
    assert read("rows.csv") == [("Café", "drink", "Hot; black"), ("Tea", "drink", "Green")]
    assert read("guide.md") == [
        ("Guide", "Guide", "Hello."),
        ("Install", "Guide > Install", "```sh\n# no heading\n```"),
    ]
    assert sources["guide.md"][1].source.endswith("guide.md:7")
    assert read("notes.txt") == [("notes", "", "Plain words.")]
    assert not {".hidden.md", "picture.png"} & set(sources)


def test_openapi_and_tool_schemas_become_apis(sources):
    assert names(sources["pets.yaml"] + sources["pets.json"]) == ["updatePet", "DELETE /pets/{id}", "GET /pets"]
    update = sources["pets.yaml"][0]
    assert (update.group, update.api["returns"]) == ("pets", {"type": "boolean"})
    assert update.api["parameters"]["required"] == ["id", "body"]
    [pet] = update.api["parameters"]["$defs"]
    body = {"name": {"type": "string"}, "mother": {"$ref": f"#/$defs/{pet}"}}
    assert update.api["parameters"]["properties"]["body"] == {
        "type": "object",
        "properties": body,
        "required": ["name"],
    }
    tools = sources["openai.json"] + sources["anthropic.json"] + sources["mcp.json"]
    assert [tool.api["parameters"] for tool in tools] == [WEATHER, MAIL, MAIL, MAIL]


def test_a_tool_without_parameters_is_an_api(sources):
    assert sources["bare.json"][0].api is not None


def test_a_modules_signatures_become_apis():
    module = types.ModuleType("shop")
    exec(MODULE, vars(module))
    found = {hit.name: hit for hit in everything(bw.DocIndex.build(module, device="cpu"))}
    schemas = {name: hit.api["parameters"] for name, hit in found.items()}
    assert {name: schema["properties"] for name, schema in schemas.items()} == {
        "shop.Cart": {"owner": {"type": "string"}},
        "shop.Cart.add": {"item": {"type": "string"}},
        "shop.Cart.load": {"path": {"type": "string"}},
        "shop.order": {
            "item": {"type": "string"},
            "sizes": {"type": "array", "items": {"type": "integer"}},
            "note": {},
            "count": {"type": "integer"},
        },
    }
    assert (schemas["shop.order"]["required"], schemas["shop.Cart.add"]["required"]) == (["item", "sizes"], ["item"])
    assert found["shop.order"].text.startswith("Orders an item.")


def test_fields_can_be_chosen_and_a_wrong_one_is_named(tmp_path):
    file = write_rows(tmp_path / "rows.jsonl", [{"key": 7, "kind": "k", "a": "one", "b": "two", "c": "three"}])
    [hit] = everything(bw.DocIndex.build(file, text=["b", "a"], name="key", group="kind"))
    assert (hit.name, hit.group, hit.text, hit.record["c"], hit.api) == ("7", "k", "two. one", "three", None)
    with pytest.raises(bw.InputError, match="kinb"):
        bw.DocIndex.build(file, group="kinb")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '// Saved from the server\n{"jsonrpc": "2.0", "result": {"tools": [TOOL]}}'),
        ("a.json", '{"data": [TOOL]}'),
        ("a.yaml", "name: move\nparameters:\n  properties:\n    y: {enum: [NO, on]}"),
    ],
)
def test_wrapped_json_and_yamls_short_words_keep_their_meaning(name, text, tmp_path):
    tool = {"name": "move", "parameters": {"properties": {"y": {"enum": ["NO", "on"]}}}}
    (tmp_path / name).write_text(text.replace("TOOL", json.dumps(tool)))
    [hit] = everything(bw.DocIndex.build(tmp_path / name, device="cpu"))
    assert (hit.name, hit.api["parameters"]["properties"]) == ("move", tool["parameters"]["properties"])


def test_json_lines_are_never_read_as_a_table(tmp_path):
    (tmp_path / "rows.jsonl").write_text("# exported today\n" + "".join(json.dumps(row) + "\n" for row in ROWS))
    assert len(bw.DocIndex.build(tmp_path / "rows.jsonl")) == len(ROWS)


@pytest.mark.parametrize("ranking", ["blend", "dense", "bm25", "fusion"])
def test_each_ranking_finds_and_filters(index, ranking):
    def search(**filter):
        return names(index.search("a farm bird or a tractor, with eggs", ranking=ranking, filter=filter))

    assert search()[0] == "hen"
    assert search(group="Vehicle", tags="farm") == ["XK-77"]
    assert search(legs=[2, 3]) == ["hen"]
    assert search(legs=9) == []


def test_meaning_names_and_bad_queries(index):
    assert names(index.search("kitten", 1)) == ["cat"]
    assert index.search("kitten", ranking="bm25") == []
    assert names(index.search("xk-77", 1)) == ["XK-77"]
    for options, message in [({"filter": {"leg": 2}}, "legs"), ({"ranking": "best"}, "blend"), ({"k": 0}, "at least")]:
        with pytest.raises(bw.InputError, match=message):
            index.search("kitten", **options)


def test_a_reranker_orders_more_candidates_than_are_returned(index):
    reranker = bw.Reranker("cross-encoder/ms-marco-MiniLM-L6-v2", device="cpu")
    query = "What do farmers drive?"
    scores = reranker.rerank(query, [f"{row['group']}. {row['text']}. {row['name']}" for row in ROWS])
    hits = index.search(query, 2, reranker=reranker)
    assert [hit.position for hit in hits] == list(numpy.argsort(scores)[:-3:-1])
    assert [hit.score for hit in hits] == pytest.approx(sorted(scores)[:-3:-1], abs=1e-4)


@pytest.mark.slow
def test_indexing_again_embeds_what_changed_and_drops_what_is_gone(command, tmp_path):
    file = write_rows(tmp_path / "rows.jsonl", ROWS)
    bw.DocIndex.build(file, out=tmp_path / "index")
    write_rows(file, [{"name": "oak", "text": "A tree."}, ROWS[3], ROWS[1] | {"text": "It clucks."}, ROWS[0]])
    assert "4 documents: 2 embedded, 2 kept, 2 dropped" in command("docs", "index", file, "--out", "index").stdout
    updated = everything(bw.DocIndex.open(tmp_path / "index"))
    fresh = everything(bw.DocIndex.build(file))
    assert [(hit.name, hit.source) for hit in updated] == [(hit.name, hit.source) for hit in fresh]
    assert [hit.score for hit in updated] == pytest.approx([hit.score for hit in fresh], abs=1e-5)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["index", "rows.jsonl"]
    search = ["docs", "search", "index", "--ranking", "bm25"]
    assert [hit["name"] for hit in json.loads(command(*search, "clucks", "--json").stdout)] == ["hen"]
    assert "no document matches" in command(*search, "clucks", "--filter", "legs=4", status=1).stderr


def test_a_damaged_cut_or_newer_index_is_refused(command, tmp_path):
    path = tmp_path / "index"
    bw.DocIndex.from_vectors(numpy.eye(3), "abc").save(path)
    whole = path.read_bytes()
    for at in range(0, len(whole), 7):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]):
            path.write_bytes(content)
            with pytest.raises(bw.InputError, match=r"damaged|not a Branchwise index|index format"):
                bw.DocIndex.open(path)
    path.write_bytes(whole[:16] + (2).to_bytes(4, "little") + whole[20:])
    with pytest.raises(bw.InputError, match=r"format 2.*upgrade"):
        bw.DocIndex.open(path)
    path.write_bytes(whole[:-1])
    assert "damaged or was cut off" in command("docs", "search", path, "a", status=2).stderr


def test_only_an_index_is_replaced_and_only_by_a_whole_one(index, tmp_path):
    file = write_rows(tmp_path / "rows.jsonl", ROWS)
    index.save(tmp_path / "index")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for write in (index.save, lambda out: bw.DocIndex.build(file, out=out)):
        for out in (file, tmp_path):
            with pytest.raises(bw.InputError, match="left alone"):
                write(out)
    with pytest.raises(bw.InputError, match="absent"):
        bw.DocIndex.build([file, tmp_path / "absent.md"], out=tmp_path / "index")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("count", [50, 1500])
def test_every_own_vector_finds_itself_also_after_saving(count, tmp_path):
    rng = numpy.random.default_rng(0)
    vectors = rng.normal(size=(10, 19))[rng.integers(10, size=count)] + 0.3 * rng.normal(size=(count, 19))
    built = bw.DocIndex.from_vectors(numpy.asfortranarray(vectors), (f"text {number}" for number in range(count)))
    built.save(tmp_path / "index")
    opened = bw.DocIndex.open(tmp_path / "index")
    positions, cosines = opened.nearest(vectors, 10)
    assert positions[:, 0].tolist() == list(range(count))
    assert (positions == built.nearest(vectors, 10)[0]).all()
    unit = vectors / numpy.linalg.norm(vectors, axis=1, keepdims=True)
    assert numpy.isclose(cosines, -numpy.sort(-unit @ unit.T)[:, :10], atol=1e-5).mean() > 0.97
    assert opened.search(vector=vectors[7])[0].text == opened.search("7", ranking="bm25")[0].text == "text 7"


def test_bad_vectors_are_explained():
    index = bw.DocIndex.from_vectors(numpy.eye(3))
    for attempt, message in [
        (lambda: bw.DocIndex.from_vectors([[1, 0], [0, 0]]), "vector 1 is all zeros"),
        (lambda: bw.DocIndex.from_vectors([[1, numpy.nan]]), "NaN"),
        (lambda: bw.DocIndex.from_vectors(numpy.eye(3), ["a"]), "3 vectors for 1 records"),
        (lambda: index.nearest([1, 0]), "2 dimensions, and the index has 3"),
        (lambda: index.search(vector=[1, 0, numpy.nan]), "NaN"),
        (lambda: index.search(vector=[[1], [0], [0]]), "one vector"),
        (lambda: index.search("words"), "no embedder"),
    ]:
        with pytest.raises(bw.InputError, match=message):
            attempt()


@pytest.mark.slow
def test_a_call_is_valid_and_cited_or_nothing_fits(command, tmp_path):
    bw.DocIndex.build(write_rows(tmp_path / "tools.jsonl", TOOLS), out=tmp_path / "index")
    call = ["docs", "call", "index", "--model", INSTRUCT, "--device", "cpu"]
    text, source = command(*call, "What is the weather in Paris for 3 days?").stdout.splitlines()
    assert source == f"# from {tmp_path / 'tools.jsonl'}:1"
    jsonschema.validate(eval(text, {"get_weather": dict}), WEATHER)
    done = command(*call, "Prove Fermat's last theorem", status=1)
    assert (done.stdout, "nothing in the documentation fits" in done.stderr) == ("", True)


@pytest.mark.parametrize(
    "schema",
    [
        WEATHER,
        {"properties": {"n": {"type": "integer", "multipleOf": 37, "minimum": 1, "maximum": 99}}, "required": ["n"]},
        {"properties": {"n": {"type": "number"}}, "required": ["n"]},
        {"properties": {"n": {"type": "array", "items": MAIL, "minItems": 1, "maxItems": 2}}, "required": ["n"]},
        {"properties": {}, "required": ["n"]},
        {"oneOf": [MAIL, WEATHER]},
    ],
    ids=["plain", "multiple", "number", "nested", "only-required", "alternatives"],
)
def test_even_a_random_model_keeps_to_the_schema(schema, tiny):
    index = bw.DocIndex.from_vectors([[1.0]], [{"name": "act", "description": "Acts.", "parameters": schema}])
    call = index.call("act now", tiny, ranking="bm25")
    assert (call.name, call.source, eval(call.text, {"act": dict})) == ("act", "row 0", call.arguments)
    jsonschema.validate(call.arguments, schema)


def test_a_problem_awaits_the_index(index):
    class Find(bw.Problem):
        def __init__(self, query, wanted):
            self.id = query
            self.wanted = wanted

        def initial(self):
            return self.id

        async def actions(self, state, ctx):
            return [bw.Action(hit.name, prior=hit.score) for hit in await index.search_async(state, 2)]

        def step(self, state, action, ctx):
            return bw.Step(action, goal=action == self.wanted, dead_end=action != self.wanted)

    wanted = {"kitten": "cat", "chicken": "hen", "automobile": "car"}
    results = bw.search([Find(*pair) for pair in wanted.items()], bw.Greedy())
    assert {result.id: result.state for result in results if result.solved} == wanted
    with pytest.raises(bw.InputError, match="empty"):
        asyncio.run(index.search_async(" "))


def percent(rows, key, arm=""):
    assert not any(row["error"] for row in rows)
    return 100 * statistics.mean(row[key] for row in rows if arm in row["arm"])


def test_a_dictionary_takes_any_keys_but_a_call_only_documented_ones(smol):
    ages = {"type": "object", "additionalProperties": {"type": "integer"}}
    schemas = [{"properties": {"ages": ages}, "required": ["ages"]}, ages]
    tools = [{"name": "save", "description": "Saves each person's age.", "parameters": schema} for schema in schemas]
    calls = [bw.DocIndex.from_vectors([[1.0]], [tool]).call("save: Ann is 31", smol, ranking="bm25") for tool in tools]
    jsonschema.validate(calls[0].arguments, schemas[0])
    assert (len(calls[0].arguments["ages"]) > 0, calls[1].arguments) == (True, {})


def test_apibench_refuses_documents_that_it_cannot_grade_against(tmp_path):
    task = {"kind": "apibench", "docs": write_rows(tmp_path / "tools.jsonl", TOOLS), "problems": "unread.jsonl"}
    with pytest.raises(bw.InputError, match=r"tools\.jsonl:1: there is no whole `api_call`"):
        bw.run({"task": task, "arm": [{"call": "first"}]}, out=tmp_path / "out")


def test_constrained_calls_are_never_made_up(tiny_llama, tmp_path):
    changes = {"model.name": str(tiny_llama.folder), "model.device": "cpu", "model.kv_cache": "64MiB", "task.limit": 2}
    rows = bw.run(ROOT / "experiments/apibench.toml", out=tmp_path, overrides=changes).rows
    assert len(rows) == 2 * 14
    assert (percent(rows, "hallucinations", "constrained"), percent(rows, "hallucinations", "first")) == (0, 0)
    assert percent(rows, "hallucinations", "free") > 0
    assert all(row["solved"] for row in rows if "constrained" in row["arm"] and "oracle" in row["arm"])
    assert all(row["recall_at_1"] <= row["recall_at_5"] <= row["domain_at_10"] for row in rows if "dense" in row["arm"])


def test_search_plans_more_dependent_calls_than_greedy(tmp_path):
    rows = bw.run(ROOT / "experiments/api-plan.toml", out=tmp_path, overrides={"seeds": [0], "task.limit": 6}).rows
    assert percent(rows, "solved", "mcts") > percent(rows, "solved", "greedy")
    [row] = [row for row in rows if (row["arm"], row["problem"]) == ("mcts", "5")]
    assert row["answer"] == "find_customer(email)\nlatest_order($1.customer_id)\ncancel_order($2.order_id)"


@pytest.mark.slow
def test_torchhubs_first_documents_and_gorillas_answers(data, tmp_path):
    files = {
        "docs": "torchhub_api.jsonl",
        "problems": "torchhub_eval.json",
        "answers": "response_torchhub_Gorilla_RT_gpt_index.jsonl",
    }
    task = {"kind": "apibench"} | {key: data / "apibench" / name for key, name in files.items()}
    rows = bw.run({"task": task, "arm": [{"algorithm": "greedy", "call": ["first", "recorded"]}]}, out=tmp_path).rows
    assert percent(rows, "domain_at_1", "first") >= 88
    # The figures of Gorilla's own scripts.
    assert percent(rows, "right_by_first_match", "recorded") == pytest.approx(77.4, abs=3)
    assert percent(rows, "hallucinations", "recorded") == pytest.approx(2.2, abs=3)
