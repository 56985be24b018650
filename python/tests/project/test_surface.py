"""What the package shows is documented, and agrees with the experiment files."""

import dataclasses
import inspect
import re

import branchwise as bw
import branchwise.ray
import branchwise.tasks
import pytest

MODULES = [bw, bw.learn, bw.pddl, bw.rewards, bw.sandbox, branchwise.ray, branchwise.tasks]


def public():
    """Each public function, class and member, with its dotted name."""
    listed = [(module, name) for module in MODULES for name in module.__all__]
    for module, name in listed:
        if inspect.ismodule(item := getattr(module, name)):
            continue
        yield (name := f"{module.__name__}.{name}"), item
        for member in dir(item) if inspect.isclass(item) else ():
            is_code = hasattr(inspect.getattr_static(item, member), "__get__")
            if is_code and not member.startswith("_") and not hasattr(Exception, member):
                yield f"{name}.{member}", getattr(item, member)


def test_everything_public_is_documented():
    # A dataclass without a docstring is given its signature as one.
    assert [name for name, item in public() if not item.__doc__ or re.match(r"\w+\(\w+:", item.__doc__)] == []


@pytest.mark.parametrize(
    "kind", [member for _, member in public() if inspect.isclass(member) and bw.Algorithm in member.__mro__[1:]]
)
def test_an_algorithms_class_has_the_settings_that_an_arm_may_give_it(kind, tmp_path):
    values = dataclasses.asdict(bw.MCTS()) | {"width": 2, "prune_below": 0} | dataclasses.asdict(kind())

    def is_taken(key):
        # An arm's search is checked before its task is looked for.
        with pytest.raises(bw.InputError, match=r"has no effect|unknown kind") as refusal:
            bw.run({"task": {"kind": "none"}, "arm": [{"algorithm": kind._name, key: values[key]}]}, out=tmp_path)
        return "unknown kind" in str(refusal.value)

    taken_by_all = {"iterations", "parallel_leaves"}
    assert set(filter(is_taken, values)) == {field.name for field in dataclasses.fields(kind)} | taken_by_all
