"""MCP servers that are faulty, that change, or that must be stopped."""

import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import branchwise as bw
import psutil
import pytest
from agent_project import told
from conftest import TESTS
from pursuing import pursue
from scripted_server import call, in_order, scripted


def server(**plan):
    return shlex.join([sys.executable, "-S", str(TESTS / "support" / "plain_mcp_server.py"), json.dumps(plan)])


def tool(name, **properties):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties}}


def saying(text):
    return {"content": [{"type": "text", "text": text}]}


def results(servers, *calls):
    return told(pursue("Look.", *calls, call("finish", answer="done"), mcp=servers, read_only=["*"]))


def test_faulty_tools_and_a_server_without_any_spoil_nothing(capfd):
    tools = [tool("chart", style={"$ref": "#/$defs/Gone"}), {"name": "odd", "inputSchema": 3}, {}, {"name": "tide"}]
    stock = {"content": [{"type": "hologram"}], "structuredContent": {"height": 4}}
    seen = results([server(), server(tools=tools, results={"tide": stock})], call("tide"))
    assert seen[0].endswith('{"height":4}')
    warnings = capfd.readouterr().err
    assert [name in warnings for name in ("`chart`", "`odd`", "server 1 has no tools")] == [True] * 3


def test_tools_come_change_and_go():
    first = [tool("connect"), tool("count")]
    later = [tool("tables"), tool("count", table={"type": "integer"})]
    plan = server(tools=first, later=later, results={name: saying(name.upper()) for name in ("connect", "tables")})
    seen = results([plan], call("connect"), call("tables"), call("count", table="a"), call("connect", again=True))
    assert "- tables()" in seen[0]
    assert "gone: connect" in seen[0]
    assert seen[1] == "TABLES"
    assert "does not fit `count`" in seen[2]
    assert "There is no tool `connect`" in seen[3]


def test_a_server_gets_only_the_variables_that_its_command_names(monkeypatch):
    for name in ("BRANCHWISE_API_KEY", "HF_TOKEN", "ITS_TOKEN"):
        monkeypatch.setenv(name, f"made-up {name}")
    names = results(["ITS_TOKEN=$ITS_TOKEN " + server(tools=[tool("variables")])], call("variables"))[0].split()
    assert [name in names for name in ("PATH", "ITS_TOKEN", "BRANCHWISE_API_KEY", "HF_TOKEN")] == [
        True,
        True,
        False,
        False,
    ]


def test_one_key_is_not_sent_to_two_servers(monkeypatch):
    monkeypatch.setenv("BRANCHWISE_MCP_KEY", "made-up")
    with scripted(in_order()) as first, scripted(in_order()) as second:
        with pytest.raises(bw.InputError, match="several hosts"):
            results([first.url, second.url])
        assert first.requests == second.requests == []


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_server_does_not_outlive_its_agent(ending, tmp_path):
    pid_file = tmp_path / "pid"
    flags = [
        "--mcp",
        server(tools=[tool("hang")], pid_file=str(pid_file)),
        "--read-only",
        "hang",
        "--strategy",
        "react",
    ]
    with scripted(in_order(call("hang"))) as model:
        agent = subprocess.Popen(
            [Path(sys.executable).with_name("branchwise"), "agent", "Go.", "--model", model.url, *flags]
        )
        while not (pid_file.exists() and pid_file.read_text()):
            assert agent.poll() is None
            time.sleep(0.02)
        process = psutil.Process(int(pid_file.read_text()))
        agent.send_signal(ending)
        agent.wait()
    deadline = time.monotonic() + 20
    while is_running(process):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
