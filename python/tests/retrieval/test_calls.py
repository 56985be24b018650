"""A call has the values that were asked for, and meets its whole schema."""

import json

import branchwise as bw
import jsonschema
import numpy
import pytest
from conftest import ROOT
from plain_server import plain_server, saying

BFCL = ROOT.parent / "shared/data/bfcl"
SPECIFICATION = """
openapi: 3.0.3
paths:
  /books/{id}:
    parameters: [{name: id, in: path, schema: {type: integer, minimum: -10000000000000000000}}]
    post:
      operationId: add_book
      parameters: [{name: id, in: query, required: "true", schema: {type: string, nullable: true}}]
      requestBody:
        content:
          application/json:
            schema: {required: [isbn, title], properties: {isbn: {readOnly: true}, title: {type: string}}}
"""


def tool(**properties):
    return {"name": "do", "description": "Do it.", "parameters": {"properties": properties, "required": [*properties]}}


def call_with(index, replies):
    """The call that is made of these replies from a server that enforces nothing, and the schema that it was sent."""
    replies = iter(replies)
    schemas = []

    def reply(path, body):
        schemas.append(body["response_format"]["json_schema"]["schema"])
        return saying(json.dumps(next(replies, {})))(path, body)

    with plain_server(reply) as server, bw.Engine.connect(server.url, connections=1) as engine:
        return index.call("do", engine, k=1, min_similarity=-1), schemas[0]


def test_no_value_is_cut():
    index = bw.DocIndex.build([tool(id={"type": "integer"}, orders={"type": "array"}, text={"type": "string"})])
    arguments = {"id": 1187654321098765432, "orders": list(range(20)), "text": "word " * 60}
    call, schema = call_with(index, [arguments])
    assert call.arguments == arguments
    jsonschema.validate(arguments, schema)


def test_a_call_that_breaks_its_schema_is_tried_again_and_then_refused():
    index = bw.DocIndex.build([tool(to={"type": "array", "uniqueItems": True})])
    assert call_with(index, [{"to": [1, 1]}, {"to": [1, 2]}])[0].arguments == {"to": [1, 2]}
    with pytest.raises(bw.RequestError, match="arguments/to"):
        call_with(index, [{"to": [1, 1]}])


def test_openapis_own_keywords_are_kept_to(tmp_path):
    (tmp_path / "api.yaml").write_text(SPECIFICATION)
    good = {"id": 1, "query_id": None, "body": {"title": "Tides"}}
    bad = [{"id": 1, "body": {"title": "Tides"}}, good | {"body": {"isbn": 1, "title": "Tides"}}]
    call, schema = call_with(bw.DocIndex.build(tmp_path / "api.yaml"), [*bad, good])
    assert call.arguments == good
    assert [jsonschema.Draft202012Validator(schema).is_valid(value) for value in (good, *bad)] == [True, False, False]


def test_the_end_of_a_long_document_counts():
    start = "This endpoint follows the usual conventions for versioning, limits and paging of the service. " * 20
    ends = {"a": "It refunds a payment.", "b": "It gives the weather forecast for a city."}
    index = bw.DocIndex.build([{"name": name, "text": start + end} for name, end in ends.items()])
    for query, name in [("will it rain?", "b"), ("money back", "a")]:
        assert index.search(query, ranking="dense")[0].name == name


def test_a_folders_secrets_and_ignored_files_are_not_indexed_unless_named(tmp_path):
    (tmp_path / ".gitignore").write_text("draft.md\n")
    for name in ("guide.md", "draft.md", "credentials.txt"):
        (tmp_path / name).write_text("Some words.")
    assert [hit.name for hit in bw.DocIndex.build(tmp_path).search("words")] == ["guide"]
    assert len(bw.DocIndex.build(tmp_path / "credentials.txt")) == 1


@pytest.mark.slow
@pytest.mark.skipif(not BFCL.exists(), reason="BFCL is not in ../shared/data")
def test_the_decoder_takes_the_schema_of_every_bfcl_function():
    rows = [json.loads(line) for path in sorted(BFCL.glob("*.json")) for line in path.read_text().splitlines()]
    distinct = {json.dumps(function["parameters"]): function for row in rows for function in row["function"]}
    functions = [schema | {"name": f"f{number}"} for number, schema in enumerate(distinct.values())]
    index = bw.DocIndex.from_vectors(numpy.ones((len(functions), 2)), functions)
    sent = []

    def reply(path, body):
        sent.append(body["response_format"]["json_schema"]["schema"])
        return 400, {}

    with plain_server(reply) as server, bw.Engine.connect(server.url) as remote:
        for function in functions:
            with pytest.raises(bw.RequestError):
                index.call(function["name"], remote, k=1, ranking="bm25")
    assert len(sent) == len(functions) > 370
    with bw.Engine("smollm2-135m-instruct") as engine:
        for schema in sent:
            assert engine.generate("Arguments:\n", json_schema=schema, max_tokens=1)[0].text.startswith("{")
