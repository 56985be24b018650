"""Lets SWE-bench's own package read a log of tests, and decide."""

import importlib
import json
import tempfile
from concurrent.futures import Future
from types import SimpleNamespace

from .._core import extras
from .._core.calls import call_soon
from .._core.futures import hook_loop


def check_installed() -> None:
    extras.check_installed("swebench", "swebench")


def read(run: str) -> Future[str]:
    return call_soon(hook_loop(), _resolution, (run,), str)


def _resolution(given: str) -> str:
    """Takes a `TestRun`, and gives a `Resolution`, both as JSON."""
    run = json.loads(given)
    marks = importlib.import_module("swebench.harness.constants")
    grading = importlib.import_module("swebench.harness.grading")
    parsers = importlib.import_module("swebench.harness.log_parsers.python")
    parser = parsers.MAP_REPO_TO_PARSER_PY.get(run["repository"], parsers.parse_log_pytest_v2)
    status = run["exit_status"]
    ending = marks.TESTS_TIMEOUT if status is None else f"{marks.TEST_EXIT_CODE}: {status}"
    with tempfile.NamedTemporaryFile("w", errors="replace") as log:
        print(ending, marks.START_TEST_OUTPUT, run["log"], marks.END_TEST_OUTPUT, sep="\n", file=log, flush=True)
        statuses, _ = grading.get_logs_eval(SimpleNamespace(log_parser=parser.__name__), log.name)
    wanted = {marks.FAIL_TO_PASS: run["fail_to_pass"], marks.PASS_TO_PASS: run["pass_to_pass"]}
    report = grading.get_eval_tests_report(statuses, wanted)
    return json.dumps(
        {
            "is_resolved": grading.get_resolution_status(report) == marks.ResolvedStatus.FULL.value,
            "has_results": bool(statuses),
            "failed": [test for name in wanted for test in report[name]["failure"]],
        }
    )
