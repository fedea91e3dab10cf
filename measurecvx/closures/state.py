"""Detecting that data which a function reads has been changed in place."""

import contextlib
import functools
import operator
import random
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any

import cvxpy as cp
import numpy as np

from measurecvx.closures.bytecode import analyze_code, get_defining_package, is_user_module
from measurecvx.closures.copier import load_global
from measurecvx.closures.fingerprint import SCALAR_TYPES, ItemList, compute_fingerprint
from measurecvx.closures.settings import CLOSURES

_READ_ERRORS = (AttributeError, LookupError, NameError, ValueError)
_GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)


@dataclass(frozen=True)
class _TrackedValue:
    name: str
    read: Callable[[], Any]
    fingerprint: Any

    def has_changed(self) -> bool:
        try:
            return compute_fingerprint(self.read()) != self.fingerprint
        except _READ_ERRORS:
            return True


class ClosureState:
    """The arrays, containers, attributes, random generators and cvxpy parameters that a function can reach.

    With `tracks_expressions` false, the values of cvxpy's expressions may change.
    """

    def __init__(self, function: Callable, tracks_expressions: bool = True) -> None:
        self.function = function
        self.tracks_expressions = tracks_expressions
        self.has_single_precision = False
        self.has_unwatched_keys = False
        """Whether some keys or columns are not watched because the code names only others."""
        self._defining_package = get_defining_package(function)
        self._tracked_values: list[_TrackedValue] = []
        self._earlier_change: str | None = None
        self._side_effects: list[Callable[[], Any]] = []
        self._generators: list[Any] = []
        self._visited: dict[int, Any] = {}
        self._identifiers: set[str] = {"__call__"}
        self._written_names: set[str] = set()
        self._unindexed_names: set[str] = set()
        self._objects: list[tuple[str, Any, int, set[Any]]] = []
        self._visit("the function", function, 0)
        # An object's methods may name further attributes of objects that were already visited.
        known_count = -1
        while known_count != (known_count := len(self._identifiers) + len(self._objects)):
            for arguments in list(self._objects):
                self._visit_members(*arguments)

    def __getstate__(self) -> tuple[Callable, bool, set[str], str | None]:
        return (
            self.function,
            self.tracks_expressions,
            {tracked.name for tracked in self._tracked_values},
            self.find_change(),
        )

    def __setstate__(self, state: tuple[Callable, bool, set[str], str | None]) -> None:
        """Watch the unpickled data, and remember a change that was made before pickling."""
        function, tracks_expressions, tracked_names, earlier_change = state
        ClosureState.__init__(self, function, tracks_expressions)
        self._tracked_values = [tracked for tracked in self._tracked_values if tracked.name in tracked_names]
        self._earlier_change = earlier_change

    def exclude_side_effects(self) -> None:
        """Stop watching what the function has changed by itself. Call this after calling the function."""
        changed = [
            tracked for tracked in self._tracked_values if tracked.name in self._written_names or tracked.has_changed()
        ]
        self._side_effects += [tracked.read for tracked in changed]
        self._tracked_values = [
            tracked for tracked in self._tracked_values if not any(tracked is other for other in changed)
        ]

    def stores_floats(self) -> bool:
        """Whether the function's side effects store more than counts, so that it must be given real points."""
        with contextlib.suppress(*_READ_ERRORS):
            return any(_contains_float(read(), CLOSURES.max_depth) for read in self._side_effects)
        return True

    def find_change(self) -> str | None:
        """Return the name of something that has changed, if anything has."""
        return self._earlier_change or next(
            (tracked.name for tracked in self._tracked_values if tracked.has_changed()), None
        )

    @property
    def may_be_random(self) -> bool:
        return bool(self._generators) or not self._identifiers.isdisjoint({"random", "default_rng", "rvs"})

    def read_random_states(self) -> str:
        """Describe the states of the generators that the function can reach, unless it seeds them itself."""
        if not self.may_be_random or "seed" in self._identifiers:
            return ""
        states: list[Any] = [np.random.get_state()[1:3], random.getstate()]
        for generator in self._generators:
            if isinstance(generator, np.random.Generator):
                states.append(generator.bit_generator.state)
            elif not isinstance(generator, random.SystemRandom):
                states.append(generator.getstate() if isinstance(generator, random.Random) else generator.get_state())
        return repr(states)

    def _track_value(self, name: str, read: Callable[[], Any], value: Any) -> None:
        self._tracked_values.append(_TrackedValue(name, read, compute_fingerprint(value)))
        if isinstance(value, np.ndarray | np.generic) and value.dtype.char in "ef":
            self.has_single_precision = True

    def _visit_reference(self, name: str, read: Callable[[], Any], depth: int) -> None:
        try:
            value = read()
        except _READ_ERRORS:
            return
        if name in self._written_names and not (callable(value) or isinstance(value, ModuleType)):
            self._side_effects.append(read)
            return
        self._track_value(name, read, value)
        if not isinstance(value, np.ndarray):
            self._visit(name, value, depth + 1)

    def _visit(self, name: str, value: Any, depth: int) -> None:
        if isinstance(value, str):
            self._identifiers.add(value)
        if isinstance(value, SCALAR_TYPES) or id(value) in self._visited or depth > CLOSURES.max_depth:
            return
        self._visited[id(value)] = value
        if isinstance(value, FunctionType):
            self._visit_function(value, depth)
        elif isinstance(value, _GENERATOR_TYPES):
            self._generators.append(value)
        elif isinstance(value, MethodType):
            self._visit(name, value.__func__, depth)
            self._visit(name, value.__self__, depth)
        elif isinstance(value, functools.partial):
            for item in (value.func, *value.args, *value.keywords.values()):
                self._visit(name, item, depth + 1)
        elif isinstance(value, cp.Expression):
            for leaf in (*value.parameters(), *value.variables()) if self.tracks_expressions else ():
                self._visit_reference(name, functools.partial(getattr, leaf, "value"), CLOSURES.max_depth)
        elif isinstance(value, list | tuple | set | deque) and not hasattr(value, "_fields"):
            self._visit_sequence(name, value, depth)
        elif isinstance(value, dict) and len(value) > CLOSURES.max_keyed_length:
            self._visit_sequence(name, value.values(), depth)
        elif isinstance(value, ModuleType):
            if is_user_module(value.__name__, self._defining_package):
                self._objects.append((name, value, depth, set()))
        elif hasattr(type(value), "__array__") and not _is_data_frame(value):
            self._track_value(name, lambda: np.asanyarray(value), np.asanyarray(value))
        elif not isinstance(value, np.ufunc):
            self._objects.append((name, value, depth, set()))

    def _visit_function(self, function: FunctionType, depth: int) -> None:
        scope = function.__globals__
        if not is_user_module(scope.get("__name__"), self._defining_package):
            self._visit(function.__name__, getattr(function, "__wrapped__", None), depth + 1)
            return
        usage = analyze_code(function.__code__)
        self._identifiers |= usage.identifiers
        self._written_names |= usage.written_names
        self._unindexed_names |= usage.unindexed_names
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            self._visit_reference(name, functools.partial(getattr, cell, "cell_contents"), depth)
        for name in usage.global_names | usage.rebound_names:
            if name in scope:
                self._visit_reference(name, functools.partial(load_global, scope, name), depth)
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self._visit("a default argument", default, depth + 1)
        self._objects.append((function.__name__, function, depth, set()))

    def _visit_sequence(self, name: str, items: Any, depth: int) -> None:
        # A list that is only indexed may grow.
        stop = len(items) if name not in self._unindexed_names and name.isidentifier() and items else None

        def read_items() -> ItemList:
            return ItemList(list(items)[:stop])

        self._tracked_values.append(_TrackedValue(name, read_items, read_items()))
        if len(items) <= CLOSURES.max_searched_length:
            for item in items:
                self._visit(name, item, depth + 1)

    def _visit_members(self, name: str, owner: Any, depth: int, visited_members: set[Any]) -> None:
        """Visit the keys, columns or attributes of `owner` that the code names."""
        if isinstance(owner, dict) or _is_data_frame(owner):
            keys = set(owner if isinstance(owner, dict) else owner.columns)
            tracked_keys = keys & self._identifiers or keys
            self.has_unwatched_keys |= tracked_keys != keys
            read_item = operator.getitem if isinstance(owner, dict) else _read_column
            for key in tracked_keys - visited_members:
                visited_members.add(key)
                self._visit_reference(name, functools.partial(read_item, owner, key), depth)
            return
        attributes = getattr(owner, "__dict__", {})
        kind = owner if isinstance(owner, type) else type(owner)
        if isinstance(owner, ModuleType | FunctionType) or kind.__name__ == "SimpleNamespace":
            names = self._identifiers.intersection(attributes)
        elif is_user_module(kind.__module__, self._defining_package):
            names = self._identifiers.intersection(dir(owner))
        else:  # a library's object, such as a spline, a frozen distribution or a cache around the user's function
            arrays = (key for key, value in attributes.items() if isinstance(value, np.ndarray) and key[:1] != "_")
            names = {*arrays, *{"args", "kwds", "pyfunc", "__wrapped__"}.intersection(attributes)}
        for attribute in names - visited_members:
            visited_members.add(attribute)
            member = getattr(kind, attribute, None)
            if isinstance(member, property | functools.cached_property | FunctionType) and attribute not in attributes:
                self._visit(attribute, getattr(member, "fget", getattr(member, "func", member)), depth + 1)
            else:
                self._visit_reference(attribute, functools.partial(getattr, owner, attribute), depth)


def _is_data_frame(value: Any) -> bool:
    return hasattr(type(value), "columns") and hasattr(type(value), "__array__")


def _read_column(frame: Any, key: Any) -> np.ndarray:
    return np.asarray(frame[key])


def _contains_float(value: Any, depth: int) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind == "f"
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple | set | deque):
        return depth > 0 and any(_contains_float(item, depth - 1) for item in value)
    return isinstance(value, float)
