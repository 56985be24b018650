"""`bw.sandbox.run`."""

import asyncio
import socket

import branchwise as bw
import pytest


def test_a_command_has_its_files_and_this_pythons_packages():
    files = {
        "main.py": "import numpy, sys; print(numpy.load.__name__, open('data/a b', 'rb').read()); sys.exit(3)",
        "data/a b": b"\xff",
    }
    done = bw.sandbox.run(["python", "main.py"], files)
    assert (done.output, done.status, done.ok, done.limit) == ("load b'\\xff'\n", 3, False, None)


def test_it_reads_and_writes_nothing_of_the_users_and_reaches_no_port(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "hunter2")
    (tmp_path / "secret").write_text("hunter2")
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        assert not bw.sandbox.run(["python", "-c", connect]).ok
    assert "hunter2" not in bw.sandbox.run(f"env; cat {tmp_path}/secret").output
    assert bw.sandbox.run(f"cat {tmp_path}/secret; echo x > {tmp_path}/secret", read=[tmp_path]).output.startswith(
        "hunter2"
    )
    assert (tmp_path / "secret").read_text() == "hunter2"


def test_a_limit_ends_it():
    done = bw.sandbox.run("echo begun; sleep 30", timeout=0.5)
    assert (done.output, done.status, done.limit) == ("begun\n", None, "time")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [({"files": {"../x": ""}}, "relative"), ({"files": ["x"]}, "by name"), ({"timeout": 0}, "above zero")],
)
def test_bad_input_is_refused(keys, cause):
    with pytest.raises(bw.InputError, match=cause):
        bw.sandbox.run("true", **keys)


def test_within_a_running_loop_it_is_awaited_or_read():
    async def both():
        awaited = await asyncio.gather(*(bw.sandbox.run(f"echo {number}") for number in range(3)))
        return [done.output for done in [*awaited, bw.sandbox.run("echo read")]]

    assert asyncio.run(both()) == ["0\n", "1\n", "2\n", "read\n"]


def test_plain_and_async_hooks_call_it():
    class Sum(bw.Problem):
        def initial(self):
            return 0

        def actions(self, total, ctx):
            return bw.sandbox.run("echo 1 2").output.split()

        async def step(self, total, term, ctx):
            total = int((await bw.sandbox.run(f"expr {total} + {term}")).output)
            return bw.Step(total, goal=total == 4)

    assert bw.search(Sum(), bw.Beam(depth=2))[0].plan == ["2", "2"]
