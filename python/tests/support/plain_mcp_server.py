"""An MCP server on its standard streams that says what a test has planned, faults included.

Its argument is JSON: the `tools`, those that it has `later`, after a call, and each one's result in `results`.
"""

import json
import os
import sys
import time
from pathlib import Path

plan = json.loads(sys.argv[1])


def result_of(name):
    plan["tools"] = plan.get("later", plan["tools"])
    if name == "variables":
        return {"content": [{"type": "text", "text": " ".join(os.environ)}]}
    if name == "hang":
        Path(plan["pid_file"]).write_text(f"{os.getpid()}\n")
        time.sleep(60)
    return plan["results"][name]


for asked in map(json.loads, sys.stdin):
    reply = {"error": {"code": -32601, "message": "Method not found"}}
    if asked["method"] == "initialize":
        offers = {"tools": {}} if "tools" in plan else {"resources": {}}
        about = {"name": "plain", "version": "1"}
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": offers, "serverInfo": about}}
    elif asked["method"] == "tools/list" and "tools" in plan:
        reply = {"result": {"tools": plan["tools"]}}
    elif asked["method"] == "tools/call":
        reply = {"result": result_of(asked["params"]["name"])}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"]} | reply), flush=True)
