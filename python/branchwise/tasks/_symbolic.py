"""Compares answers with math-verify, in a process of its own.

math-verify limits its time with an alarm signal, which works only on a process's main thread.
"""

import atexit
import functools
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import Future
from pathlib import Path

from .._core import extras
from .._core.calls import call_soon
from .._core.futures import hook_loop
from .._errors import BranchwiseError

_SCRIPT = Path(__file__).with_name("_math_verify.py")
_CLOCK = re.compile(r"\d{1,2}:\d\d(?!\d)")
_BASE = re.compile(r"(?<=\d)_\{?(\d+)")
_MANTISSA = r"(?<![\w.])(\d+\.?\d*|\.\d+)[eE]"
_E_NOTATION = re.compile(_MANTISSA + r"([-+]?\d{1,4})(?![\w^]|\.\d)")
_UNSIGNED = re.compile(_MANTISSA + r"(\d{1,4})(?![\w^]|\.\d)")
_LOOKS = re.compile(r"\s|\\[,;!]|\\(?:left|right)\b|\$|(?<=\\)[dt](?=frac)")

_lock = threading.Lock()
_checkers: list["subprocess.Popen[str]"] = []


def check_installed() -> None:
    extras.check_installed("math_verify", "math")


def compare(gold: str, answer: str) -> Future[bool | None]:
    return call_soon(hook_loop(), _equal, (gold, answer), lambda verdict: verdict)


@functools.lru_cache(1 << 16)
def _equal(gold: str, answer: str) -> bool | None:
    """Whether two LaTeX answers are the same, or `None` if that took too long. A check that cannot run is an error."""
    if _LOOKS.sub("", gold) == _LOOKS.sub("", answer):
        return True
    # math-verify would divide the hours by the minutes, and drop a number's base.
    for marks in (_CLOCK, _BASE):
        wanted, given = marks.findall(gold), marks.findall(answer)
        if wanted and given and wanted != given:
            return False
    verdict = _verified(_with_powers(_E_NOTATION, gold), _with_powers(_E_NOTATION, answer))
    # With a sign, as in 2e-1, it may also be Euler's number.
    if verdict is False and any(re.search(r"\de[-+]\d", text) for text in (gold, answer)):
        return _verified(_with_powers(_UNSIGNED, gold), _with_powers(_UNSIGNED, answer))
    return verdict


def _with_powers(notation: re.Pattern[str], text: str) -> str:
    """2.5e8 as a power of ten, which math-verify would take for a product with e."""

    def as_power(found: re.Match[str]) -> str:
        power = f"{found[1]} \\times 10^{{{int(found[2])}}}"
        return f"({power})" if text[: found.start()].rstrip().endswith(("/", "^", "\\div")) else power

    return notation.sub(as_power, text)


def _verified(gold: str, answer: str) -> bool | None:
    with _lock:
        if not _checkers or _checkers[-1].poll() is not None:
            _checkers.append(
                subprocess.Popen([sys.executable, _SCRIPT], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            atexit.register(_checkers[-1].communicate)
        checker = _checkers[-1]
        assert checker.stdout is not None
        print(json.dumps([gold, answer]), file=checker.stdin, flush=True)
        verdict = json.loads(checker.stdout.readline() or '"math-verify stopped"')
    if isinstance(verdict, str):
        raise BranchwiseError(verdict)
    return None if verdict is None else bool(verdict)
