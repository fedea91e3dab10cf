"""Copying a function with the current values of its variables, which Python would otherwise bind late."""

import builtins
import contextlib
import functools
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any

from measurecvx.closures.bytecode import analyze_code, get_defining_package, is_user_module
from measurecvx.closures.settings import CLOSURES


class TransparentWrapper:
    """A callable that only forwards to `__wrapped__`, so that a copy of it may be a copy of that."""

    def __init__(self, function: Callable) -> None:
        functools.update_wrapper(self, function, assigned=("__module__", "__name__", "__doc__"), updated=())
        self.__wrapped__ = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


class FunctionCopier:
    """Copies the user's functions, with the helpers that they refer to. Data and library code are shared.

    A subclass substitutes other values in the copies by overriding `replace_value` or `replace_variable`.
    """

    shares_assigned_variables = True
    """Whether a `global` or `nonlocal` assignment in a copy, such as a call counter's, reaches the user's variable."""

    def __init__(self, function: Callable) -> None:
        self.defining_package = get_defining_package(function)
        self._copies: dict[int, tuple[Any, Any]] = {}

    def copy(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)][1]
        kind = type(value)
        if kind is FunctionType and is_user_module(value.__globals__.get("__name__"), self.defining_package):
            return self._copy_function(value)
        if kind is MethodType and (method := self.copy(value.__func__)) is not value.__func__:
            return MethodType(method, self.copy(value.__self__))
        if kind is _GlobalWriter and self.shares_assigned_variables:
            return _GlobalWriter(self.copy(value.__wrapped__).__wrapped__, value.module_globals, value.names)
        if issubclass(kind, TransparentWrapper):
            return self.copy(value.__wrapped__)
        if kind is functools.partial:
            keywords = {name: self.copy(item) for name, item in value.keywords.items()}
            return functools.partial(self.copy(value.func), *map(self.copy, value.args), **keywords)
        if kind in (list, tuple, dict) and len(value) <= CLOSURES.max_copied_length:
            return self._copy_container(value)
        return self.replace_value(value)

    def replace_value(self, value: Any) -> Any:
        """Return the substitute for a value that is not the user's code."""
        return value

    def replace_variable(self, name: str, value: Any, function: FunctionType) -> Any:
        """Return the substitute for the `value` of a variable that `function` reads."""
        return self.copy(value)

    def remember_copy[Copy](self, original: Any, copy: Copy) -> Copy:
        self._copies[id(original)] = original, copy
        return copy

    def _copy_container(self, container: Any) -> Any:
        self.remember_copy(container, container)
        items = list(container.values() if isinstance(container, dict) else container)
        copies = [item if type(item) in (float, int, str) else self.copy(item) for item in items]
        if all(copy is item for copy, item in zip(copies, items)):
            return container
        return self.remember_copy(
            container, type(container)(zip(container, copies) if isinstance(container, dict) else copies)
        )

    def _copy_function(self, function: FunctionType) -> Callable:
        code = function.__code__
        usage = analyze_code(code)
        module_globals = function.__globals__
        scope: dict[str, Any] = {
            name: module_globals[name] for name in ("__name__", "__package__", "__builtins__") if name in module_globals
        }
        if usage.has_imports and (importer := self.replace_value(builtins.__import__)) is not builtins.__import__:
            scope["__builtins__"] = vars(builtins) | {"__import__": importer}
        unfilled_cells = []
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            if name in usage.rebound_names and self.shares_assigned_variables:
                self.remember_copy(cell, cell)
            elif id(cell) not in self._copies:
                unfilled_cells.append((name, cell, self.remember_copy(cell, CellType())))
        cells = tuple(self._copies[id(cell)][1] for cell in function.__closure__ or ())
        copy = FunctionType(code, scope, function.__name__, None, cells)
        for name, attribute in vars(function).items():
            setattr(copy, name, attribute)
        assigned_globals = usage.rebound_names.difference(code.co_freevars)
        writes_globals = assigned_globals and self.shares_assigned_variables
        result = self.remember_copy(
            function, _GlobalWriter(copy, module_globals, assigned_globals) if writes_globals else copy
        )
        for name, original, cell in unfilled_cells:
            with contextlib.suppress(ValueError):  # a variable that has no value yet
                cell.cell_contents = self.replace_variable(name, original.cell_contents, function)
        for name in usage.global_names:
            if name in module_globals:
                scope[name] = self.replace_variable(name, load_global(module_globals, name), function)
            elif (
                name in vars(builtins)
                and (value := self.replace_value(vars(builtins)[name])) is not vars(builtins)[name]
            ):
                scope[name] = value
        if function.__defaults__:
            copy.__defaults__ = tuple(map(self.copy, function.__defaults__))
        if function.__kwdefaults__:
            copy.__kwdefaults__ = {name: self.copy(item) for name, item in function.__kwdefaults__.items()}
        return result


def load_global(module_globals: dict[str, Any], name: str) -> Any:
    """Read a global variable as the interpreter does, which resolves a `lazy import`."""
    return eval(_compile_name(name), module_globals) if name.isidentifier() else module_globals[name]


_compile_name = functools.cache(lambda name: compile(name, "<global>", "eval"))


class _GlobalWriter(TransparentWrapper):
    """A copied function whose assignments to the `global` variables `names` still reach the user's module."""

    def __init__(self, function: FunctionType, module_globals: dict[str, Any], names: frozenset[str]) -> None:
        super().__init__(function)
        self.module_globals = module_globals
        self.names = names

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        scope = self.__wrapped__.__globals__
        scope.update({name: self.module_globals[name] for name in self.names if name in self.module_globals})
        try:
            return self.__wrapped__(*args, **kwargs)
        finally:
            self.module_globals.update({name: scope[name] for name in self.names if name in scope})

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (self.__wrapped__,)
