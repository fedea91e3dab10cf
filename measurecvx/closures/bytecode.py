"""Which outer names a function reads and writes, and whether it is the user's code or a library's."""

import dis
import functools
import os
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

_MUTATING_METHODS = frozenset({"append", "appendleft", "add", "extend", "insert", "update", "setdefault", "clear"})
_OUTER_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_ATTR"})
_LIBRARY_PACKAGES = sys.stdlib_module_names | {"numpy", "scipy", "pandas", "polars", "cvxpy"}
_INSTALL_DIRECTORIES = (
    f"{os.sep}site-packages{os.sep}",
    f"{os.sep}dist-packages{os.sep}",
    sysconfig.get_path("purelib"),
)
# These parts of the package call kernels. The others build them around the user's functions.
_INFRASTRUCTURE_MODULES = tuple(f"measurecvx.{name}" for name in ("arrays", "closures", "domains", "graph", "kernels"))


@dataclass(frozen=True)
class CodeUsage:
    """The names in a function's code, with those of the functions nested in it."""

    global_names: frozenset[str]
    identifiers: frozenset[str]
    """Every attribute name and string literal, and so every attribute, key or column that the code names."""
    rebound_names: frozenset[str]
    """Variables that are assigned under `global` or `nonlocal`."""
    written_names: frozenset[str]
    """Variables and attributes that the code assigns, or changes in place."""
    unindexed_names: frozenset[str]
    """Variables and attributes that are used other than as `name[index]`."""
    assigns_items: bool
    has_imports: bool


@functools.lru_cache(maxsize=1024)
def analyze_code(code: CodeType) -> CodeUsage:
    instructions = [
        ("SUBSCRIPT" if item.argrepr == "[]" and item.opname == "BINARY_OP" else item.opname, item.argval)
        for item in dis.get_instructions(code)
        if item.opname != "EXTENDED_ARG"
    ]
    opnames = {opname for opname, _ in instructions}
    global_names = {name for opname, name in instructions if opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    rebound = {name for opname, name in instructions if opname == "STORE_GLOBAL"}
    rebound |= {name for opname, name in instructions if opname == "STORE_DEREF" and name in code.co_freevars}
    written = {name for opname, name in instructions if opname == "STORE_ATTR"}
    unindexed = set()
    padded = [*instructions, ("", ""), ("", "")]
    for (opname, name), (second, attribute), (third, depth) in zip(padded, padded[1:], padded[2:]):
        if opname not in _OUTER_LOADS:
            continue
        calls_mutator = second == "LOAD_ATTR" and attribute in _MUTATING_METHODS
        assigns_item = third == "STORE_SUBSCR" or (third, depth) == ("COPY", 2)  # name[i] = ... or name[i] += ...
        if calls_mutator or (second.startswith("LOAD") and assigns_item):
            written.add(name)
        if third != "SUBSCRIPT":
            unindexed.add(name)
    nested = [analyze_code(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    rebound = rebound.union(*(usage.rebound_names.difference(code.co_cellvars) for usage in nested))
    identifiers = {*code.co_names, *_list_strings(code.co_consts)}
    assigns_items = "at" in identifiers or not opnames.isdisjoint({"STORE_SUBSCR", "STORE_SLICE"})
    return CodeUsage(
        global_names=frozenset(global_names).union(*(usage.global_names for usage in nested)),
        identifiers=frozenset(identifiers).union(*(usage.identifiers for usage in nested)),
        rebound_names=frozenset(rebound),
        written_names=frozenset(written).union(rebound, *(usage.written_names for usage in nested)),
        unindexed_names=frozenset(unindexed).union(*(usage.unindexed_names for usage in nested)),
        assigns_items=assigns_items or any(usage.assigns_items for usage in nested),
        has_imports="IMPORT_NAME" in opnames or any(usage.has_imports for usage in nested),
    )


def _list_strings(constant: Any) -> Iterator[str]:
    """List the strings in a constant. The compiler folds a list of three or more literals into one tuple."""
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, tuple | frozenset):
        for item in constant:
            yield from _list_strings(item)


def get_defining_package(function: object) -> str:
    """Return the package that defines a kernel. Its code is the user's even if it is installed."""
    function = getattr(function, "func", function)
    return (getattr(function, "__module__", None) or "").partition(".")[0]


@functools.lru_cache(maxsize=1024)
def is_user_module(module: str | None, defining_package: str) -> bool:
    """Whether a module's code is part of a kernel whose function is defined in `defining_package`."""
    module = module or ""
    package = module.partition(".")[0]
    if package == "measurecvx":
        return not module.startswith(_INFRASTRUCTURE_MODULES)
    if package in _LIBRARY_PACKAGES:
        return package == "__main__"
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return package == defining_package or not any(directory in path for directory in _INSTALL_DIRECTORIES)
