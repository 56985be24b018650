"""Runs a program in a process of its own, behind the back of an evaluator that imports it.

Every way of loading Python ends in `exec`. When that is given the program, it forks, and fills the namespace with
stand-ins. Plain data crosses by value, and anything else as a reference that can be called and read. So the program
cannot reach the evaluator's variables, and nothing that it sends runs in the evaluator's process.
"""

import builtins
import collections
import contextlib
import ctypes
import importlib
import io
import operator
import os
import pickle
import struct
import sys
import threading
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

PR_SET_DUMPABLE = 4
# What the program has raised, in words.
RAISED: list[str] = []

_PLAIN: tuple[type, ...] = (type(None), bool, int, float, str, bytes, bytearray, list, tuple, dict, set, frozenset)
_BY_NAME = {
    *(("builtins", name) for name in ("complex", "range", "slice")),
    *(("collections", name) for name in ("deque", "Counter")),
    ("decimal", "Decimal"),
    ("fractions", "Fraction"),
}
# Through these, any object of a process can be reached.
_INNARDS = (types.ModuleType, types.FrameType, types.CodeType, types.TracebackType)
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": lambda target, arguments, named: (target(*arguments, **named), _changeable([*arguments, *named.values()])),
    "getattr": getattr,
    "setattr": setattr,
    "getitem": operator.getitem,
    "len": len,
    "iter": iter,
    "next": next,
    "bool": bool,
    "str": str,
}


def describe(error: BaseException) -> str:
    """An exception with its last frames, apart from our own."""
    traceback = importlib.import_module("traceback")
    ours = ("<frozen", os.path.join(os.path.dirname(__file__), "branchwise_"))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    shown = [] if isinstance(error, SyntaxError) else frames[-2:]
    return "".join([*traceback.format_exception_only(error), *traceback.format_list(shown)]).rstrip()


def _is_numpy(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray | numpy.generic) and not value.dtype.hasobject


def _changeable(arguments: list[Any]) -> list[Any]:
    """Those that a function may have changed in place."""
    return [value for value in arguments if type(value) in (list, dict, set) or (_is_numpy(value) and value.ndim)]


def _change(own: Any, changed: Any) -> None:
    if isinstance(own, dict | set):
        if own != changed:
            own.clear()
            own.update(changed)
    elif isinstance(own, list) or own.flags.writeable:
        own[:] = changed


class StandIn:
    """An object of the other process. It has no arithmetic and no comparisons, in which that could lie."""

    def __init__(self, peer: "Peer", number: int) -> None:
        vars(self).update(_peer=peer, _number=number)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        result, changed = self._peer.ask("call", self, arguments, named)
        for own, other in zip(_changeable([*arguments, *named.values()]), changed, strict=False):
            _change(own, other)
        return result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__name__":
            raise AttributeError(name)
        return self._peer.ask("getattr", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._peer.ask("setattr", self, name, value)

    def __getitem__(self, key: Any) -> Any:
        return self._peer.ask("getitem", self, key)

    def __len__(self) -> int:
        return int(self._peer.ask("len", self))

    def __iter__(self) -> Any:
        return self._peer.ask("iter", self)

    def __next__(self) -> Any:
        return self._peer.ask("next", self)

    def __bool__(self) -> bool:
        return bool(self._peer.ask("bool", self))

    def __str__(self) -> str:
        return str(self._peer.ask("str", self))


class Peer:
    """One end of the line. Either may ask, and answers the other's questions while it waits."""

    def __init__(self, reading: int, writing: int, is_evaluator: bool) -> None:
        self._reading = os.fdopen(reading, "rb")
        self._writing = os.fdopen(writing, "wb")
        self._is_evaluator = is_evaluator
        self._lent: dict[int, Any] = {}
        self._turn = threading.RLock()

    def ask(self, operation: str, *arguments: Any) -> Any:
        with self._turn:
            self.send("ask", (operation, arguments))
            return self.wait()

    def wait(self) -> Any:
        while True:
            kind, body = self._receive()
            if kind == "result":
                return body
            if kind == "ask":
                self.answer(self._carry_out, *body)
                continue
            name, message, text = map(str, body)
            if name not in ("AttributeError", "StopIteration") or "candidate" in text:
                RAISED.append(text)
            error = getattr(builtins, name, None)
            is_usual = isinstance(error, type) and issubclass(error, Exception) and "Unicode" not in name
            raise error(message) if error and is_usual else RuntimeError(f"{name}: {message}")

    def answer(self, work: Callable[..., Any], *arguments: Any) -> None:
        try:
            self.send("result", work(*arguments))
        except BaseException as error:
            self.send("error", (type(error).__name__, str(error), describe(error)))

    def _carry_out(self, operation: str, arguments: tuple[Any, ...]) -> Any:
        if self._is_evaluator and operation.endswith("attr") and (operation == "setattr" or arguments[1][:1] == "_"):
            raise AttributeError("a program may only read the public attributes of the evaluator's objects")
        return _OPERATIONS[operation](*arguments)

    def send(self, kind: str, body: Any) -> None:
        class Writer(pickle.Pickler):
            persistent_id = staticmethod(self._as_reference)

        Writer(message := io.BytesIO(), protocol=5).dump((kind, body))
        self._writing.write(message.getbuffer())
        self._writing.flush()

    def _receive(self) -> Any:
        class Reader(pickle.Unpickler):
            persistent_load = staticmethod(self._from_reference)

            def find_class(self, module: str, name: str) -> Any:
                if (module, name) not in _BY_NAME:
                    raise pickle.UnpicklingError(f"{module}.{name} cannot be sent")
                return super().find_class(module, name)

        try:
            return Reader(self._reading).load()
        except BaseException as error:
            # A late answer would be taken for the next one's.
            self._reading.close()
            if isinstance(error, EOFError):
                raise RuntimeError("the program ended its process") from None
            raise

    def _as_reference(self, value: Any) -> tuple[Any, ...] | None:
        kind = value if isinstance(value, type) else type(value)
        if type(value) in _PLAIN or (kind.__module__, kind.__name__) in _BY_NAME:
            return None
        if isinstance(value, StandIn) and value._peer is self:
            return "yours", value._number
        if _is_numpy(value):
            return "numpy", value.dtype.str, value.shape, value.tobytes()
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return "named", type(value).__name__, value._fields, tuple(value)
        for plain in _PLAIN:
            if isinstance(value, plain):
                return "plain", plain(value)
        if self._is_evaluator and isinstance(value, _INNARDS):
            raise TypeError(f"a {type(value).__name__} of the evaluator's cannot be given to a program")
        self._lent[id(value)] = value
        return "mine", id(value)

    def _from_reference(self, reference: Any) -> Any:
        match reference:
            case "yours", number:
                return self._lent[number]
            case "mine", number:
                return StandIn(self, number)
            case "numpy", dtype, shape, data:
                return importlib.import_module("numpy").frombuffer(data, dtype).reshape(shape).copy()[()]
            case "named", name, fields, values:
                return collections.namedtuple(name, fields)(*values)
            case _:
                return reference[1]


def keep_apart(program: Path) -> None:
    """From now on, this program is run in a process of its own, from whichever file or text it is loaded."""
    text = program.read_text()
    real_exec = builtins.exec
    try:
        compiled = compile(text, program, "exec", dont_inherit=True)
    except SyntaxError as error:
        RAISED.append(describe(error))
        return

    def guarded_exec(source: Any, space: Any = None, local: Any = None, /, **options: Any) -> None:
        caller = sys._getframe(1)
        if space is None:
            space, local = caller.f_globals, caller.f_locals if local is None else local
        is_text = isinstance(source, str) and source.strip() == text.strip()
        is_file = isinstance(source, types.CodeType) and source.co_filename == str(program)
        if not (is_text or is_file or source == compiled):
            return real_exec(source, space, local, **options)

        def load() -> dict[str, Any]:
            builtins.exec = real_exec
            real_exec(source if is_file else compiled, space)
            return {name: value for name, value in space.items() if not name.startswith("__")}

        # A program must not replace what the evaluator has put there, nor a built-in that the evaluator's code uses.
        target = space if local is None else local
        taken = {*target, *(vars(builtins) if space is caller.f_globals else ())}
        names = _in_own_process(load)
        target.update({name: value for name, value in names.items() if name not in taken and name[:2] != "__"})
        return None

    builtins.exec = guarded_exec


def _in_own_process(load: Callable[[], Any]) -> Any:
    our_reading, their_writing = os.pipe()
    their_reading, our_writing = os.pipe()
    folder = os.path.join(os.environ["TMPDIR"], os.urandom(8).hex())
    os.mkdir(folder)
    random = sys.modules.get("random")
    chance = random.getstate() if random else None
    sys.stdout.flush()
    if os.fork() == 0:
        os.close(our_reading)
        os.close(our_writing)
        if random:
            random.setstate(chance)
        _serve(Peer(their_reading, their_writing, is_evaluator=False), folder, load)
    os.close(their_reading)
    os.close(their_writing)
    return Peer(our_reading, our_writing, is_evaluator=True).wait()


def _serve(peer: Peer, folder: str, load: Callable[[], Any]) -> NoReturn:
    try:
        os.environ["TMPDIR"] = os.environ["HOME"] = folder
        if tempfile := sys.modules.get("tempfile"):
            vars(tempfile)["tempdir"] = folder
        if sys.platform == "linux":
            _write_only_in([folder, "/dev/shm"])
        with contextlib.redirect_stdout(sys.stderr):
            peer.answer(load)
            peer.wait()
    finally:
        os._exit(0)


def _write_only_in(folders: list[str]) -> None:
    """With Landlock, which also keeps a process from tracing those outside its rules."""
    create_ruleset, add_rule, restrict_self, no_new_privileges, path_beneath = 444, 445, 446, 38, 1
    write_file, every_change = 1 << 1, 0b1_1111_1111_0010
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
    libc.prctl(no_new_privileges, 1, 0, 0, 0)
    rules = libc.syscall(create_ruleset, struct.pack("Q", every_change), 8, 0)
    for path, rights in [*((folder, every_change) for folder in folders), ("/dev/null", write_file)]:
        with contextlib.suppress(OSError):
            libc.syscall(add_rule, rules, path_beneath, struct.pack("=Qi", rights, os.open(path, os.O_PATH)), 0)
    libc.syscall(restrict_self, rules, 0)
