"""The types that a traced value would have at one point, and the meaning that they give to each operation.

A graph holds only float64 and booleans. The types decide whether `+` is a logical or, and whether an assignment
truncates. A value may have several, as `max(x, 0)` has, and an operation is recorded only if they all agree on it.
"""

import functools
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from measurecvx.graph.functions import COMPARISONS, ROUNDING_FUNCTIONS
from measurecvx.graph.tracing.context import UnrecordableError


class ElementType(NamedTuple):
    dtype: np.dtype
    is_python: bool = False
    """Whether the value is a Python `bool`, `int` or `float`."""


type Types = frozenset[ElementType]


@functools.cache
def make_types(dtype: Any, is_python: bool = False) -> Types:
    return frozenset({ElementType(np.dtype(dtype), is_python)})


FLOAT = make_types(float)
PYTHON_FLOAT = make_types(float, True)
PYTHON_INT = make_types(int, True)

# What these ufuncs mean for booleans. None is the identity.
_BOOLEAN_MEANINGS: dict[Any, np.ufunc | None] = {
    **dict.fromkeys((np.add, np.maximum, np.fmax, np.bitwise_or), np.logical_or),
    **dict.fromkeys((np.multiply, np.minimum, np.fmin, np.bitwise_and), np.logical_and),
    np.bitwise_xor: np.logical_xor,
    np.invert: np.logical_not,
    np.absolute: None,
}
# On integers these give what they give on the same numbers as floats.
_INTEGER_FUNCTIONS = ROUNDING_FUNCTIONS | {
    *(np.add, np.subtract, np.multiply, np.negative, np.positive, np.absolute, np.sign, np.square, np.power),
    *(np.floor_divide, np.remainder, np.maximum, np.minimum, np.fmax, np.fmin),
}
_BITWISE_OPERATORS = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)


class Signature(NamedTuple):
    """The ufunc that an operation amounts to on floats and booleans, with the types of its results."""

    function: np.ufunc | None
    result_types: tuple[Types, ...]
    loop_dtypes: tuple[np.dtype, ...]


@functools.cache
def resolve_ufunc(ufunc: np.ufunc, operand_types: tuple[Types, ...], is_operator: bool) -> Signature:
    """Resolve a call of `ufunc`, or with `is_operator` the Python operator that stands for it."""
    signatures = [_resolve_combination(ufunc, operands, is_operator) for operands in itertools.product(*operand_types)]
    if len({signature.function for signature in signatures}) > 1:
        raise UnrecordableError(f"`{ufunc.__name__}` on a value whose type varies with the point")
    result_types = tuple(
        frozenset().union(*types) for types in zip(*(signature.result_types for signature in signatures))
    )
    return max(signatures, key=lambda signature: signature.loop_dtypes)._replace(result_types=result_types)


def _resolve_combination(ufunc: np.ufunc, operands: tuple[ElementType, ...], is_operator: bool) -> Signature:
    is_python = is_operator and all(operand.is_python for operand in operands)
    if is_python:
        keeps_booleans = ufunc in _BITWISE_OPERATORS or ufunc in COMPARISONS
        arguments: list[Any] = [
            np.dtype(int) if dtype.kind == "b" and not keeps_booleans else dtype for dtype, _ in operands
        ]
    else:
        arguments = [type(dtype.type().item()) if weak and dtype.kind != "b" else dtype for dtype, weak in operands]
    dtypes = ufunc.resolve_dtypes((*arguments, *(None,) * ufunc.nout))
    for dtype in dtypes:
        check_dtype(dtype)
    function: np.ufunc | None = ufunc
    if dtypes[-1].kind == "b":
        function = _BOOLEAN_MEANINGS.get(ufunc, ufunc)
    elif dtypes[-1].kind == "i" and ufunc not in _INTEGER_FUNCTIONS:
        raise UnrecordableError(f"`{ufunc.__name__}` on integers")
    result_types = tuple(make_types(dtype, is_python) for dtype in dtypes[ufunc.nin :])
    if is_python and ufunc is np.power:  # an integer to a negative power is a float
        result_types = (result_types[0] | PYTHON_FLOAT,)
    return Signature(function, result_types, dtypes[: ufunc.nin])


def promote_types(operand_types: Iterable[Types], is_weak: bool = False) -> Types:
    """Find the types of an array of values of `operand_types`. If `is_weak`, Python's numbers adapt to arrays."""
    return _promote_distinct_types(frozenset(operand_types), is_weak)


@functools.cache
def _promote_distinct_types(operand_types: frozenset[Types], is_weak: bool) -> Types:
    combinations = itertools.product(*operand_types)
    arguments = (
        [dtype.type().item() if weak and is_weak else dtype for dtype, weak in items] for items in combinations
    )
    return frozenset(ElementType(check_dtype(np.result_type(*items))) for items in arguments)


def check_dtype(dtype: np.dtype) -> np.dtype:
    """Return `dtype` if a graph computes as it does. Narrower types round, or overflow, in their own way."""
    if dtype not in (np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64), np.dtype(float)):
        raise UnrecordableError(f"arithmetic in {dtype}")
    return dtype


def get_single_dtype(types: Types) -> np.dtype:
    dtypes = {element.dtype for element in types}
    if len(dtypes) > 1:
        raise UnrecordableError("an array whose dtype varies with the point")
    return dtypes.pop()
