"""Imports point one way, and importing the package is cheap and changes nothing."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import measurecvx

PACKAGE = Path(measurecvx.__file__).parent
# A module may import from its own part and from those on later lines.
LAYERS = [
    ["__init__"],
    ["plot", "loading"],
    ["pk"],
    ["mixtures", "likelihoods", "design"],
    ["problem"],
    ["explain", "progress"],
    ["analysis"],
    ["formulations"],
    ["compiler"],
    ["expressions"],
    ["methods"],
    ["solver"],
    ["kernels"],
    ["graph"],
    ["closures"],
    ["domains"],
    ["discrete"],
    ["data_frames", "pickling"],
    ["numerics", "properties"],
    ["arrays"],
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in sorted(PACKAGE.rglob("*.py"))}


def list_imports(statements):
    """The dotted names that the statements import."""
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def list_package_imports(statements):
    """The package's modules that the statements import from."""
    for name in list_imports(statements):
        package, *path = name.split(".")
        if package == "measurecvx":
            prefixes = (path[:length] for length in range(len(path), -1, -1))
            names = (".".join(prefix + end) for prefix in prefixes for end in ([], ["__init__"]))
            yield next(name for name in names if name in MODULES)


def parse_module(module):
    return ast.parse(MODULES[module].read_text(encoding="utf-8"))


def get_part(module):
    return module.split(".")[0]


def test_every_part_has_a_layer():
    assert set(map(get_part, MODULES)) == set(DEPTH)


def test_imports_point_down():
    pairs = [(module, target) for module in MODULES for target in list_package_imports(ast.walk(parse_module(module)))]
    assert pairs
    assert [pair for pair in pairs if DEPTH[get_part(pair[1])] < DEPTH[get_part(pair[0])]] == []


def walk_executed_nodes(node):
    """Like `ast.walk`, without the blocks that only a type checker reads."""
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from walk_executed_nodes(child)


def test_there_is_no_import_cycle_even_within_functions():
    graph = {module: set(list_package_imports(walk_executed_nodes(parse_module(module)))) for module in MODULES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)


@pytest.fixture(scope="module")
def after_import():
    """What importing the package adds to a process that has imported cvxpy: modules, and changes to cvxpy's classes."""
    script = """
import sys, warnings, cvxpy as cp
owners = (cp, cp.Problem, cp.Expression, cp.Variable, cp.Constraint, cp.atoms.atom.Atom)
state = lambda: [{name: id(value) for name, value in vars(owner).items()} for owner in owners] + list(warnings.filters)
modules, before = set(sys.modules), state()
import measurecvx
print(state() == before, *set(sys.modules) - modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=PACKAGE.parent, capture_output=True, text=True, check=True
    )
    unchanged, *added = done.stdout.split()
    return unchanged == "True", set(added)


def test_importing_patches_nothing(after_import):
    assert after_import[0]


def test_importing_loads_no_further_library(after_import):
    libraries = {name for name in after_import[1] if re.fullmatch(r"(scipy\.)?[a-zA-Z]\w*", name)}
    assert libraries - sys.stdlib_module_names == {"measurecvx"}


def test_importing_defers_the_applications_and_the_specialized_solvers(after_import):
    deferred = ["compiler.exact", "design", "explain", "mixtures", "pk", "plot", "solver.entropy.algorithm"]
    assert after_import[1].isdisjoint(f"measurecvx.{name}" for name in deferred)


def test_no_class_name_has_two_meanings():
    names = [node.name for module in MODULES for node in parse_module(module).body if isinstance(node, ast.ClassDef)]
    assert {name for name in names if names.count(name) > 1 and not name.startswith("_")} == set()


def test_no_search_draws_from_a_fixed_seed():
    sources = {module: path.read_text(encoding="utf-8") for module, path in MODULES.items()}
    assert [module for module, text in sources.items() if re.search(r"default_rng\(\d", text)] == [
        "numerics.fixed_draws"
    ]
    users = {get_part(module) for module, text in sources.items() if "make_fixed_generator" in text}
    assert users and not users & {"solver", "methods", "analysis"}
