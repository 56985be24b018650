"""Runs solution.py against the examples in its docstring, and the conditions in given_tests.py and own_tests.py.

The last line that it prints is JSON: the passed and all examples, the passed and all asserts, and the first failure.
"""

import ast
import json
import re
from itertools import pairwise
from pathlib import Path


def is_expression(text, parse):
    try:
        parse(text)
    except (SyntaxError, ValueError):
        return False
    return True


def examples(prompt, name):
    """Pairs of a call and its result: after `>>>` on two lines, or on one with an arrow, `==` or `returns`."""
    lines = [line.strip() for line in prompt[prompt.rfind(f"def {name}") :].splitlines()[1:]]
    for line, following in pairwise([*lines, ""]):
        joined = re.search(rf"({name}\(.*\))\s*(?:#\s*)?(?:=+>|->|➞|==?|should return|returns?)\s*(.+?)[.,]?$", line)
        call, result = joined.groups() if joined else (line[4:], following) if line.startswith(">>> ") else ("", "")
        result = {"true": "True", "false": "False"}.get(result, result.split(" #")[0])
        if is_expression(call, ast.parse) and is_expression(result, ast.literal_eval):
            yield call, ast.literal_eval(result)


def failure(scope, call, expected):
    try:
        found = eval(call, scope)
    except Exception as error:
        return f"{call} raises {error!r:.200}"
    close = isinstance(found, float) and isinstance(expected, float) and abs(found - expected) < 1e-6
    return None if close or found == expected else f"{call} gives {found!r:.200}, and should give {expected!r}"


def main():
    scope = {"__name__": "solution"}
    exec(compile(Path("solution.py").read_text(), "solution.py", "exec"), scope)
    given = [failure(scope, *it) for it in examples(Path("prompt.py").read_text(), Path("name").read_text())]
    given += [failure(scope, f"bool({line})", True) for line in Path("given_tests.py").read_text().splitlines()]
    tests = [line for line in Path("own_tests.py").read_text().splitlines() if is_expression(line, ast.parse)]
    own = [failure(scope, f"bool({line.split(' #')[0]})", True) for line in tests]
    counts = [given.count(None), len(given), own.count(None), len(own)]
    print("\n" + json.dumps([*counts, next(filter(None, given + own), "")]))


main()
