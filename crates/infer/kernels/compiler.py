"""Compiles kernels ahead of time. It needs no GPU and no compiler but Triton's own.

Run as a module, it reads a request as JSON on stdin:

    {"arch": 90, "shared_limit": 232448, "folder": "/some/dir", "inspect": false,
     "variants": [{"kernel": "gate", "dtype": "bf16", "constants": {}}]}

It writes a cubin for each variant into the folder, and prints a JSON list of what `build` returns for each. On failure
it prints one line on stderr and exits with status 1.
"""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    # Both must come before Triton's import, which reads this variable and which may itself fail.
    os.environ.pop("TRITON_INTERPRET", None)
    sys.excepthook = lambda kind, error, _: print(f"{kind.__name__}:", *str(error).split(), file=sys.stderr)

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from .variants import KERNELS, TRITON_TYPES, Card, Variant

OLDEST_ARCH = 80
WARP_SIZE = 32
MOST_THREADS = 8


class BuildError(Exception):
    """A variant did not compile, or the engine could not launch it."""


def main() -> None:
    request = json.load(sys.stdin)
    card = Card(request["arch"], request["shared_limit"])
    variants = [Variant(**variant) for variant in request["variants"]]
    folder = Path(request["folder"])
    folder.mkdir(parents=True, exist_ok=True)
    inspect = request.get("inspect", False)
    if not _is_writable(Path(triton.knobs.cache.dir)):
        # Triton cannot compile without a cache, and a container's home is often read-only.
        triton.knobs.cache.dir = str(folder / "cache")

    # Triton prints some diagnostics on stdout, which is kept for the answer.
    with contextlib.redirect_stdout(io.StringIO()), ThreadPoolExecutor(min(_cores(), MOST_THREADS)) as threads:
        binaries = list(threads.map(lambda variant: build(variant, card, folder, inspect), variants))
    print(json.dumps(binaries))


def _is_writable(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)


def _cores() -> int:
    return len(os.sched_getaffinity(0))


def build(variant: Variant, card: Card, folder: Path, inspect: bool = False) -> dict[str, Any]:
    """Writes a variant's cubin, and says how to launch it. With `inspect`, also says how well it compiled."""
    if card.arch < OLDEST_ARCH:
        raise BuildError(f"the kernels need sm_{OLDEST_ARCH} or later, and this card is sm_{card.arch}")
    compiled = _compile(variant, card)
    metadata = compiled.metadata
    if metadata.global_scratch_size > 0 or metadata.profile_scratch_size > 0:
        raise BuildError(f"{variant} needs scratch memory, which the engine does not pass")
    if metadata.shared > card.shared_limit:
        raise BuildError(f"{variant} needs {metadata.shared} bytes of shared memory, of {card.shared_limit}")

    file = folder / f"{variant}-sm{card.arch}.cubin"
    file.write_bytes(compiled.asm["cubin"])
    kinds = KERNELS[variant.kernel].parameters
    binary = {
        "file": str(file),
        "entry": metadata.name,
        "threads": metadata.num_warps * WARP_SIZE,
        "shared_bytes": metadata.shared,
        "parameters": [
            {"name": name, "type": type_name, "multiple_of": kinds[name].multiple_of}
            for name, type_name in variant.signature()
        ],
        "parameter_bytes": _parameter_bytes(file),
    }
    if inspect:
        ptx = compiled.asm["ptx"]
        usage = {name: int(amount) for name, amount in re.findall(r"(\w+):(\d+)", _cuobjdump("-res-usage", file))}
        bulk = [index for index, kind in enumerate(kinds.values()) if kind.is_bulk]
        binary["spilled_bytes"] = usage["STACK"] + usage["LOCAL"]
        binary["registers"] = usage["REG"]
        binary["matrix_units"] = re.search(r"\b(mma\.sync|wgmma\.mma_async|tcgen05\.mma)\b", ptx) is not None
        binary["narrow_loads"] = sum(width < 16 for width in load_widths(ptx, bulk))
    return binary


def _compile(variant: Variant, card: Card) -> Any:
    kernel = KERNELS[variant.kernel]
    tuning = variant.tuning(card)
    constexprs = variant.constants | tuning.constexprs
    signature = {name: _triton_type(type_name) for name, type_name in variant.signature()}
    signature |= dict.fromkeys(constexprs, "constexpr")
    hints = {
        (index,): [["tt.divisibility", kind.multiple_of]]
        for index, kind in enumerate(kernel.parameters.values())
        if kind.multiple_of > 1
    }
    named = triton.jit(kernel.function.fn, repr=lambda _: str(variant))
    try:
        return triton.compile(
            ASTSource(named, signature, constexprs, hints),
            target=GPUTarget("cuda", card.arch, WARP_SIZE),
            options={"num_warps": tuning.warps, "num_stages": tuning.stages, "maxnreg": tuning.max_registers},
        )
    except Exception as error:
        raise BuildError(f"{variant} did not compile for sm_{card.arch}: {_first_cause(error)}") from error


def _triton_type(type_name: str) -> str:
    element = type_name.removeprefix("*")
    return type_name.replace(element, TRITON_TYPES[element])


def _first_cause(error: BaseException) -> str:
    """Triton wraps an error once for each call that it passes through, and quotes the source each time."""
    while error.__cause__ is not None:
        error = error.__cause__
    return getattr(error, "error_message", None) or str(error)


def _cuobjdump(option: str, file: Path) -> str:
    command = [triton.knobs.nvidia.cuobjdump.path, option, str(file)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _parameter_bytes(file: Path) -> list[int]:
    """The sizes in the cubin's own table of parameters, which ends with two pointers that Triton adds."""
    table = re.findall(r"Ordinal\s*:\s*(\w+)\s+Offset\s*:\s*\w+\s+Size\s*:\s*(\w+)", _cuobjdump("-elf", file))
    sizes = {int(ordinal, 16): int(size, 16) for ordinal, size in table}
    if not sizes:
        raise BuildError(f"cuobjdump lists no parameters in {file}")
    return [sizes[ordinal] for ordinal in range(len(sizes))]


def load_widths(ptx: str, parameters: list[int]) -> list[int]:
    """The bytes that each load in the PTX reads, if its address derives from one of these parameters."""
    ptx = re.sub(r"//.*", "", ptx)
    addresses = _registers_derived_from(ptx, parameters)
    widths = []
    for modifiers, bits, address in re.findall(r"\bld\.global(\S*)\.[a-z]+(\d+)\s[^;]*?\[\s*(%rd\d+)", ptx):
        if address in addresses:
            vector = re.search(r"\.v(\d)", modifiers)
            widths.append(int(bits) // 8 * (int(vector[1]) if vector else 1))
    for address, size in re.findall(r"\bcp\.async\.c[ag]\S*\s+\[[^]]*\],\s*\[\s*(%rd\d+)[^]]*\],\s*(\w+)", ptx):
        if address in addresses:
            widths.append(int(size, 0))
    if parameters and not widths:
        raise BuildError("the PTX has no load of bulk data in a form that this check knows")
    return widths


def _registers_derived_from(ptx: str, parameters: list[int]) -> set[str]:
    """The 64-bit registers that these parameters flow into by moves and arithmetic."""
    feeds = defaultdict(list)
    for operation, target, operands in re.findall(r"([a-z][\w.:]*)\s+(%rd\d+),([^;]*);", ptx):
        if operation.startswith("ld.param") or not operation.startswith("ld."):
            for source in re.findall(r"%rd\d+|_param_\d+", operands):
                feeds[source].append(target)

    reached = set()
    pending = [f"_param_{index}" for index in parameters]
    while pending:
        for target in feeds[pending.pop()]:
            if target not in reached:
                reached.add(target)
                pending.append(target)
    return reached


if __name__ == "__main__":
    main()
