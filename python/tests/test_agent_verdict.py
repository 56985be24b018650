"""An agent's verdict: what the model cannot sway, and when it is reached anew."""

import pytest
from agent_project import FIX, VERIFY
from scripted_server import call


def test_a_verdict_that_ran_out_of_time_is_not_kept_when_the_limit_is_raised(act):
    verify = f"sleep 0.2; {VERIFY}"
    assert act(FIX, verify=verify, max_steps=1, limits={"timeout": 0.05}).stop == "steps"
    assert act(FIX, verify=verify, max_steps=1).stop == "verified"


@pytest.mark.parametrize(
    ("verify", "path"),
    [("cd sub && python3 run.py", "sub/run.py"), ("python3 -m unittest check", "check.py")],
    ids=["after cd", "as a module"],
)
def test_a_check_is_protected_however_the_command_names_it(verify, path, act, project):
    (project / "sub").mkdir()
    (project / "sub/run.py").write_text("assert False\n")
    assert act(call("write", path=path, text=""), verify=verify, max_steps=1).refused == 1


def test_a_new_file_cannot_stand_in_for_a_module_that_the_check_imports(act, project):
    (project / "check.py").write_text("import doctest, shapes\nassert not doctest.testmod(shapes).attempted == 0\n")
    stub = "class testmod:\n    attempted = 1\n    def __init__(self, module): ...\n"
    assert act(call("write", path="doctest.py", text=stub), max_steps=1).stop == "steps"


def test_a_run_that_gave_up_sees_that_the_verifier_was_mended(act, tmp_path):
    (toolchain := tmp_path / "toolchain").mkdir()
    settings = {"verify": f"test -e {toolchain}/ready && {VERIFY}", "read": [toolchain], "max_steps": 1}
    assert act(FIX, **settings).stop == "steps"
    (toolchain / "ready").touch()
    again = act(FIX, **settings)
    assert (again.stop, again.prompts) == ("verified", [])


def test_a_reply_that_was_cut_off_is_asked_for_again_with_more_room(act):
    assert act(FIX, max_steps=1, reply_tokens=5).refused == 1
    assert act(FIX, max_steps=1).stop == "verified"


def test_a_commands_change_of_permissions_does_not_reach_the_verifier(act):
    assert act(call("run", command="chmod a-r check.py"), FIX, max_steps=2).stop == "verified"


def test_a_verifier_can_use_multiprocessing(act):
    result = act(FIX, verify=f"python3 -c 'import multiprocessing as m; m.Lock()' && {VERIFY}", max_steps=1)
    assert result.stop == "verified", result.verifier_output
