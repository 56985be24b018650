"""No two modules of a crate, and no two files of the package, import each other, directly or round a circle."""

import ast
import graphlib
import json
import re
import subprocess
from importlib.util import resolve_name

import pytest
from conftest import ROOT
from rust_modules import Crate

CRATES = [*sorted(ROOT.glob("crates/*/src")), ROOT / "python" / "src"]


def circle_in(imports):
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


@pytest.mark.parametrize("source", CRATES, ids=lambda source: source.parent.name)
def test_no_modules_of_a_crate_import_each_other(source):
    assert circle_in(Crate(source).imports()) is None


def test_a_circle_is_found_through_a_re_export(tmp_path):
    (tmp_path / "lib.rs").write_text("mod first;\nmod second;\npub use first::One;\n")
    (tmp_path / "first.rs").write_text("pub struct One(super::second::Two);\n")
    (tmp_path / "second.rs").write_text("use crate::{Error, One};\npub struct Two(Box<One>);\n")
    assert set(circle_in(Crate(tmp_path).imports())) == {("first",), ("second",)}


def test_no_files_of_the_package_import_each_other():
    def name_of(path):
        return ".".join(path.relative_to(ROOT / "python").with_suffix("").parts).removesuffix(".__init__")

    paths = [*ROOT.glob("python/branchwise/**/*.py"), *ROOT.glob("python/branchwise/_kernels/*.py")]
    files = {name_of(path): path for path in paths}
    imports = {module: set() for module in files}
    for module, path in files.items():
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                for inner in (f"{source}.{alias.name}" for alias in node.names if alias.name != "_native"):
                    imports[module].add(inner if inner in files else source)
    assert "branchwise._errors" in imports["branchwise._search.copies"]
    assert circle_in(imports) is None


@pytest.mark.parametrize(("crate", "unknown"), [("agent", "workspace"), ("task", "retrieve|pddl|agent")])
def test_a_crate_knows_nothing_of_those_above_it(crate, unknown):
    command = ["cargo", "metadata", "--no-deps", "--format-version", "1"]
    packages = json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)["packages"]
    [package] = [package for package in packages if package["name"] == f"branchwise-{crate}"]
    names = [dependency["name"] for dependency in package["dependencies"]]
    assert "branchwise-search" in names
    assert not [name for name in names if re.fullmatch(f"branchwise-({unknown})", name)]
