"""The `branchwise` command, with Python tasks. The native module parses every command line."""

import json
import logging
import os
import signal
import sys
from typing import Any

from . import _native
from ._errors import BranchwiseError


def main() -> int:
    """Run the command line and return its exit status."""
    arguments = ["branchwise", *sys.argv[1:]]
    # Rust runs the show and never checks for Python's KeyboardInterrupt. Rows are written as they end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    hosted = _native.hosted_command(arguments)
    if hosted is None:
        return _native.main(arguments)
    try:
        return _carry_out(**json.loads(hosted))
    except KeyboardInterrupt:
        return 130
    except (BranchwiseError, OSError, ModuleNotFoundError) as error:
        print(f"error: {error}", file=sys.stderr)
    except Exception as error:
        if os.environ.get("BRANCHWISE_LOG") == "debug":
            logging.exception("where it happened")
        print(f"error: {type(error).__name__}: {error} (BRANCHWISE_LOG=debug shows where)", file=sys.stderr)
    return 2


def _carry_out(command: str, options: dict[str, Any]) -> int:
    """Each command is imported only when it is wanted: pydantic is slow to import, and Ray may be missing."""
    if command == "export":
        from ._export.command import export_command

        return export_command(**options)
    if command == "learn":
        from ._learn.command import learn_command

        return learn_command(**options)
    # Ctrl-C must unwind, to stop the actors and a cluster that this process started.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    from ._ray.command import COMMANDS

    return COMMANDS[command](**options)


if __name__ == "__main__":
    sys.exit(main())
