"""What is public stays for good. surface.txt lists it: a line may gain names, and never loses one."""

import dataclasses
import inspect
import re
from pathlib import Path

import branchwise as bw
import branchwise.ray
import branchwise.tasks
import pytest

MODULES = [bw, bw.pddl, bw.rewards, branchwise.ray, branchwise.tasks]
COMMANDS = ["run", "merge", "report", "show", "plan", "validate", "docs index", "docs search", "docs call", "agent"]
COMMANDS += ["bench", "doctor", "ray run"]


def public():
    """Each public function, class and member, with its dotted name."""
    for module, name in ((it, name) for it in MODULES for name in it.__all__):
        if inspect.ismodule(item := getattr(module, name)):
            continue
        yield (name := f"{module.__name__}.{name}"), item
        for member in dir(item) if inspect.isclass(item) else ():
            is_code = hasattr(inspect.getattr_static(item, member), "__get__")
            if is_code and not member.startswith("_") and not hasattr(Exception, member):
                yield f"{name}.{member}", getattr(item, member)


def spell(name, item):
    if dataclasses.is_dataclass(item):
        return f"{name}: {', '.join(it.name for it in dataclasses.fields(item) if not it.name.startswith('_'))}"
    if not callable(item) or (inspect.isclass(item) and "Args:" not in item.__doc__):
        return name
    parameters = [it.replace(annotation=it.empty) for it in inspect.signature(item).parameters.values()]
    return f"{name}{inspect.Signature([it for it in parameters if it.name != 'self'])}"


def surface(help_of):
    flags = {name: sorted(set(re.findall(r"^ +(?:-\w, )?(--?[a-z-]+)", help_of(name), re.M))) for name in COMMANDS}
    return [spell(*pair) for pair in public()] + [f"branchwise {name} {' '.join(flags[name])}" for name in COMMANDS]


def test_the_names_arguments_and_flags_are_those_listed(command):
    listed = Path(__file__).with_name("surface.txt").read_text().splitlines()
    assert surface(lambda name: command(*name.split(), "--help").stdout) == listed


def test_everything_public_is_documented():
    # A dataclass without a docstring is given its signature as one.
    assert [name for name, item in public() if not item.__doc__ or re.match(r"\w+\(\w+:", item.__doc__)] == []


@pytest.mark.parametrize("kind", [it for _, it in public() if inspect.isclass(it) and bw.Algorithm in it.__mro__[1:]])
def test_an_algorithms_class_has_the_settings_that_an_arm_may_give_it(kind, tmp_path):
    values = dataclasses.asdict(bw.MCTS()) | {"width": 2, "prune_below": 0}

    def is_taken(key):
        # An arm's search is checked before its task is looked for.
        with pytest.raises(bw.InputError, match=r"has no effect|unknown kind") as refusal:
            bw.run({"task": {"kind": "none"}, "arm": [{"algorithm": kind._name, key: values[key]}]}, out=tmp_path)
        return "unknown kind" in str(refusal.value)

    taken_by_all = {"iterations", "parallel_leaves"}
    assert set(filter(is_taken, values)) == {it.name for it in dataclasses.fields(kind)} | taken_by_all
