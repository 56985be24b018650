"""An agent with MCP servers, with a large catalogue of tools, and with an OpenTelemetry collector."""

import os
import shlex
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import branchwise as bw
import pytest
from agent_project import told
from conftest import TESTS
from mock_model import BOS
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from pursuing import pursue
from scripted_server import call, in_order, scripted

SERVER = [sys.executable, str(TESTS / "support" / "mcp_server.py")]
FINISH = call("finish", answer="done")


@contextmanager
def over_http(notes):
    # The server inherits the socket. A port that was only found free could be taken before the server had started.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        process = subprocess.Popen([*SERVER, notes, str(listener.fileno())], pass_fds=[listener.fileno()])
    with process:
        try:
            yield url
        finally:
            process.kill()


def test_a_servers_tools_need_approval_unless_the_user_says_that_they_only_read(tmp_path):
    notes = tmp_path / "notes"
    settings = {"mcp": [shlex.join([*SERVER, str(notes)])], "read_only": ["add"]}
    calls = call("add", a=2, b=3), call("note", text="five"), FINISH
    waiting = pursue("Add.", *calls, **settings)
    assert (waiting.stop, told(waiting)[0], notes.exists()) == ("needs_approval", "5", False)
    done = pursue("Add.", *calls, supervisor=lambda _: True, **settings)
    assert (done.stop, notes.read_text()) == ("answered", "five")
    assert "Noted.</s><s>[system]" in done.prompts[-1]
    assert done.prompt_ids[-1].count(BOS) == 1


@pytest.mark.slow
def test_a_server_that_is_killed_midway_never_gets_the_call_again(tmp_path):
    notes = tmp_path / "notes"
    calls = (call("add", a=2, b=3), call("crash"), FINISH)
    settings = {"read_only": ["add"], "out": tmp_path / "run"}
    with over_http(notes) as url, pytest.raises(bw.InputError, match="MCP server 1 was lost during `crash`"):
        pursue("Add.", *calls, mcp=[url], supervisor=lambda _: True, **settings)
    with over_http(notes) as url:
        assert pursue("Add.", *calls, mcp=[url], **settings).stop == "unknown_outcome"
        assert pursue("Add.", *calls, mcp=[url], supervisor=lambda _: True, **settings).stop == "answered"
    assert notes.read_text() == "x"


def test_a_server_that_cannot_be_reached_is_refused_with_the_cause():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}/mcp"
        with pytest.raises(bw.InputError, match="MCP server 1 does not answer: Connection refused"):
            pursue("Add.", FINISH, mcp=[url])


def test_a_large_catalogue_is_offered_through_the_retriever():
    def tool(name, description):
        def function():
            return name

        function.__doc__ = description
        return bw.Tool(function, name=name, effect="read_only")

    tools = [tool(f"invoice_{number}", f"Show invoice number {number}.") for number in range(30)]
    tools.append(tool("forecast", "Tell whether it will rain tomorrow."))
    calls = call("find_tools", need="the weather"), call("forecast"), FINISH
    result = pursue("Pay invoice number 7.", *calls, functions=tools)
    assert "invoice_7" in result.prompts[0]
    assert (result.prompts[0].count("Show invoice"), "forecast" in result.prompts[0]) == (5, False)
    assert told(result)[1] == "forecast"


@pytest.fixture
def collector():
    """Its address, and the spans that it has been sent."""
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            spans.extend(
                span for resource in sent.resource_spans for scope in resource.scope_spans for span in scope.spans
            )
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", spans
        server.shutdown()


@pytest.mark.parametrize("with_content", [False, True])
def test_spans_nest_and_have_prompts_only_if_asked(with_content, collector, command, project):
    address, spans = collector
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": address, "NO_PROXY": "127.0.0.1"}
    variables["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = str(with_content)
    with scripted(in_order(call("view", path="shapes.py"), FINISH)) as server:
        flags = ["--workspace", project, "--strategy", "react", "--model", server.url]
        command("agent", "Read the secret plan.", *flags, env=os.environ | variables)
    operations = {span.span_id: span.name.split()[0] for span in spans}
    nested = {(operations.get(span.parent_span_id), operations[span.span_id]) for span in spans}
    assert nested == {(None, "invoke_agent"), ("invoke_agent", "turn"), ("turn", "chat"), ("turn", "execute_tool")}
    assert "gen_ai.usage.output_tokens" in str(spans)
    assert ("secret plan" in str(spans), "w + h" in str(spans)) == (with_content, with_content)
