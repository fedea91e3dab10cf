"""The value that a function receives in place of a point. It behaves as a number or an array, and records its use."""

import functools
import math
import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NoReturn

import numpy as np
from scipy import special

from measurecvx.arrays import Indices
from measurecvx.graph.builder import Node
from measurecvx.graph.functions import BOOLEAN_FUNCTIONS, OpaqueFunction
from measurecvx.graph.operations import get_function_name
from measurecvx.graph.partials import get_partials
from measurecvx.graph.tracing.context import UnrecordableError, begin_operation, get_recording
from measurecvx.graph.tracing.element_types import (
    FLOAT,
    PYTHON_INT,
    Types,
    check_dtype,
    get_single_dtype,
    make_types,
    promote_types,
    resolve_ufunc,
)
from measurecvx.graph.tracing.storage import Storage

IMPLEMENTATIONS: dict[Any, Callable] = {}
"""For each modelled function of NumPy or SciPy, its implementation on tracers. Series are passed to it as arrays."""
SERIES_IMPLEMENTATIONS: dict[Any, Callable | None] = {}
"""The functions that may be given a Series, with an implementation if they do not simply treat it as an array."""

_PYTHON_NUMBERS = (int, float, bool)
_SEQUENCES = (list, tuple)
_INTEGER_DIVISIONS = frozenset({np.floor_divide, np.remainder})
# These ufuncs are recorded as formulas in others, which give the same values.
_FORMULAS: dict[Any, Callable] = {
    np.positive: lambda a: a,
    np.conjugate: lambda a: a,
    np.fabs: np.absolute,
    np.float_power: np.power,
    special.log1p: np.log1p,
    special.expm1: np.expm1,
    special.cbrt: np.cbrt,
    **dict.fromkeys((np.radians, np.deg2rad), lambda a: a * (math.pi / 180)),
    **dict.fromkeys((np.degrees, np.rad2deg), lambda a: a * (180 / math.pi)),
}
_ARRAY_METHODS = frozenset({
    "all", "any", "argmax", "argmin", "clip", "cumprod", "cumsum", "diagonal", "dot", "max", "mean", "min", "prod",
    "ravel", "repeat", "round", "squeeze", "std", "sum", "swapaxes", "take", "trace", "var",
})  # fmt: skip


class Tracer:
    """A `node` of the graph, with what Python would see at one point: its types, its aliases and its labels."""

    __pandas_priority__: ClassVar = 10_000

    def __init__(self, node: Node, types: Types, is_array: bool = False, series: Any = None) -> None:
        self._node = node
        self.types = types
        self.shape = node.shape
        self.is_array = is_array or bool(node.shape)
        self.series = series
        """If the value is a pandas or polars Series, a real one with the same labels."""
        self._storage: Storage | None = None
        self._entry_numbers: Any = None
        self._version = 0

    @property
    def node(self) -> Node:
        if self._storage is not None and self._version != self._storage.version:
            self._node = self._storage.read(self._entry_numbers)
            self._version = self._storage.version
        return self._node

    @property
    def is_python(self) -> bool:
        return all(element.is_python for element in self.types)

    def list_examples(self) -> list[Any]:
        """List one real value of each type that this may have."""
        if self.is_array:
            return [np.zeros(self.shape[:0], get_single_dtype(self.types)) if self.series is None else self.series]
        return [dtype.type().item() if is_python else dtype.type() for dtype, is_python in self.types]

    # Views and assignments

    def get_storage(self, is_c_ordered: bool = False) -> Storage:
        if self._storage is None:
            self._storage = Storage(self._node, is_c_ordered)
            self._entry_numbers = self._storage.entry_numbers
        return self._storage

    def rearrange(self, function: Callable[[Indices], Any], depends_on_order: bool = False) -> Any:
        """Apply a NumPy function that only moves entries. The result is a view, or a list of them, if NumPy's is."""
        begin_operation()
        self._refuse_series("indexing or reshaping")
        storage = self.get_storage()
        result = function(self._entry_numbers)
        if isinstance(result, list | tuple):
            return type(result)(self._select_entries(item, depends_on_order) for item in result)
        if depends_on_order and not storage.is_c_ordered:
            storage.is_writable = False
        return self._select_entries(result, depends_on_order)

    def _select_entries(self, entry_numbers: Any, depends_on_order: bool) -> Tracer:
        storage = self.get_storage()
        is_array = isinstance(entry_numbers, np.ndarray)
        result = Tracer(storage.read(np.asarray(entry_numbers)), promote_types([self.types]), is_array)
        if self.is_array and is_array and np.may_share_memory(entry_numbers, storage.entry_numbers):
            result._storage = storage
            result._entry_numbers = entry_numbers
            result._version = storage.version
        elif depends_on_order and not storage.is_c_ordered:
            result.get_storage().is_writable = False
        return result

    def __getitem__(self, key: Any) -> Tracer:
        return self.rearrange(lambda entry_numbers: entry_numbers[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._refuse_series("assignment")
        self._assign(key, as_tracer(value))

    def _assign(self, key: Any, value: Tracer) -> None:
        begin_operation()
        storage = self.get_storage()
        if not (self.is_array and storage.is_writable):
            raise UnrecordableError("an assignment to an array whose aliases are not known")
        node = value.astype(self.dtype).node
        if isinstance(key, Tracer) and key.node.is_boolean and key.shape == self.shape and not node.shape:
            node = node.builder.apply(np.where, key.node, node, self.node)
            key = ...
        self._entry_numbers[key] = storage.add_values(node)
        storage.version += 1

    def update_in_place(self, result: Tracer) -> Tracer:
        """Store the `result` of `+=` or of a ufunc with `out=`."""
        if result.shape != self.shape or not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise UnrecordableError("an in-place update that changes the shape or the dtype")
        self._assign(..., result)
        return self

    def _refuse_series(self, operation: str) -> None:
        if self.series is not None:
            raise UnrecordableError(f"{operation} of a Series")

    # NumPy's protocols

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if method != "__call__" or options:
            result = call_function(np.ufunc, (ufunc, method, *inputs), options)
        else:
            result = call_function(ufunc, inputs, {}) if ufunc.signature else apply_ufunc(ufunc, *inputs)
        if out is None:
            return result
        if isinstance(out[0], Tracer):
            return out[0].update_in_place(result)
        if out[0] is not inputs[0] or out[0].base is not None:
            raise UnrecordableError(f"`{ufunc.__name__}` with out=")
        # `array += tracer` rebinds the name to what is returned here.
        updated = as_tracer(out[0]).update_in_place(result)
        get_recording().stale_arrays.append(weakref.ref(out[0]))
        return updated

    def __array_function__(self, function: Callable, types: Any, args: Any, kwargs: Any) -> Any:
        return call_function(function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.node.value is None:
            self._refuse_conversion()
        return np.broadcast_to(self.node.value.astype(dtype or self.dtype), self.shape)

    def _refuse_conversion(self, *args: Any) -> NoReturn:
        raise UnrecordableError("an opaque call that needs the point as a plain number or array")

    __int__ = __complex__ = __hash__ = __reduce_ex__ = __contains__ = _refuse_conversion  # type: ignore[assignment]

    def __float__(self) -> float:
        return float(self.__array__())

    def __repr__(self) -> str:
        get_recording().has_formatted_tracer = True
        return "<a traced value>"

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __bool__(self) -> bool:
        recording = begin_operation()
        if self.size != 1 or self.series is not None:
            raise UnrecordableError("the truth value of an array")
        return recording.decide_branch(self.node.reshape(()).convert_to_boolean())

    def __index__(self) -> int:
        """Branch on each value that the index takes, as it does on a finite coordinate."""
        if self.shape or any(dtype.kind != "i" for dtype, _ in self.types):
            if self.node.value is None:
                self._refuse_conversion()
            raise TypeError("An index must be an integer.")
        recording = begin_operation()
        *smaller_values, largest = recording.list_values(self.node)
        value = next((value for value in smaller_values if self <= value), largest)
        recording.assumptions.append(self.node == value)
        return int(value)

    # Attributes and methods

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not any(hasattr(example, name) for example in self.list_examples()):
            raise AttributeError(name)
        if self.series is not None and np.array_equal(self.node.value, self.series):
            return getattr(self.series, name)
        if name not in _ARRAY_METHODS:
            raise UnrecordableError(f"the attribute `{name}`")
        return lambda *args, **kwargs: call_function(getattr(np, name), (self, *args), kwargs)

    @property
    def dtype(self) -> np.dtype:
        return get_single_dtype(self.types)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Tracer:
        return self.transpose()

    @property
    def real(self) -> Tracer:
        return self

    @property
    def values(self) -> Tracer:
        return self.to_numpy()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A number has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tracer]:
        if self.series is not None:
            return iter(self.tolist())
        return (self[index] for index in range(len(self)))

    def reshape(self, *shape: Any) -> Tracer:
        return self.rearrange(lambda entry_numbers: entry_numbers.reshape(*shape), depends_on_order=True)

    def transpose(self, *axes: Any) -> Tracer:
        return self.rearrange(lambda entry_numbers: entry_numbers.transpose(*axes))

    def flatten(self) -> Tracer:
        return self.rearrange(np.ndarray.flatten)

    def copy(self) -> Tracer:
        return Tracer(self.node, self.types, self.is_array, self.series)

    __copy__ = copy

    def to_numpy(self) -> Tracer:
        """Convert a Series to an array, which is a read-only view."""
        if self.series is None:
            return self
        array = Tracer(self.node, self.types)
        array.get_storage().is_writable = self.get_storage().is_writable = False
        return array

    def item(self) -> Tracer:
        return Tracer(self.node.reshape(()), frozenset(element._replace(is_python=True) for element in self.types))

    def tolist(self) -> Any:
        return [item.tolist() for item in self.to_numpy()] if self.shape else self.item()

    def astype(self, dtype: Any) -> Tracer:
        begin_operation()
        dtype = check_dtype(np.dtype(dtype))
        node = self.node.convert_to_boolean() if dtype.kind == "b" else self.node.convert_to_float()
        if dtype.kind == "i" and any(element.dtype.kind == "f" for element in self.types):
            node = np.trunc(node)  # type: ignore[assignment]
        return Tracer(node, make_types(dtype), self.is_array, self.series)

    def abs(self) -> Tracer:
        return apply_ufunc(np.absolute, self)

    def pow(self, exponent: Any) -> Tracer:
        return apply_ufunc(np.power, self, exponent)

    def __round__(self, digit_count: int | None = None) -> Tracer:
        if digit_count is not None:
            raise UnrecordableError("`round` to decimal digits")
        return Tracer(apply_ufunc(np.rint, self.astype(float)).node, PYTHON_INT)

    def __divmod__(self, other: Any) -> tuple[Tracer, Tracer]:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __matmul__(self, other: Any) -> Tracer:
        if getattr(type(other), "__array_ufunc__", True) is None:
            return NotImplemented
        return call_function(np.matmul, (self, other), {})

    def __rmatmul__(self, other: Any) -> Tracer:
        return call_function(np.matmul, (other, self), {})

    # The remaining operators are defined below.
    __add__: Callable[..., Any]
    __sub__: Callable[..., Any]
    __mul__: Callable[..., Any]
    __truediv__: Callable[..., Any]
    __le__: Callable[..., Any]


_UNARY_OPERATORS = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
_ARITHMETIC_OPERATORS = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip
_COMPARISON_OPERATORS = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal, "ne": np.not_equal,
}  # fmt: skip


def _define_operator(name: str, ufunc: np.ufunc) -> None:
    def apply_operator(*operands: Any) -> Any:
        if getattr(type(operands[-1]), "__array_ufunc__", True) is None:  # NumPy defers to such an operand
            return NotImplemented
        is_sequence = isinstance(operands[0], _SEQUENCES) or isinstance(operands[-1], _SEQUENCES)
        if is_sequence and any(isinstance(operand, Tracer) and not operand.is_array for operand in operands):
            raise UnrecordableError("an operator on a number and a list")
        return apply_ufunc(ufunc, *operands, is_operator=True)

    def apply_in_place(self: Tracer, other: Any) -> Tracer:
        result = apply_operator(self, other)
        if result is NotImplemented and self.is_array:
            raise UnrecordableError("an in-place update of an array with an object that is not one")
        return self.update_in_place(result) if self.is_array else result

    setattr(Tracer, f"__{name}__", apply_operator)
    if name in _ARITHMETIC_OPERATORS:
        setattr(Tracer, f"__r{name}__", lambda self, other: apply_operator(other, self))
        setattr(Tracer, f"__i{name}__", apply_in_place)


for _name, _ufunc in (_UNARY_OPERATORS | _ARITHMETIC_OPERATORS | _COMPARISON_OPERATORS).items():
    _define_operator(_name, _ufunc)


def apply_ufunc(ufunc: np.ufunc, *operands: Any, is_operator: bool = False) -> Any:
    """Record an elementwise ufunc, or with `is_operator` the Python operator that stands for it."""
    builder = begin_operation().builder
    tracers = [as_tracer(operand) for operand in operands]
    nodes = [tracer.node for tracer in tracers]
    function, result_types, loop_dtypes = resolve_ufunc(ufunc, tuple([item.types for item in tracers]), is_operator)
    is_integer_division = function in _INTEGER_DIVISIONS and make_types(int) <= result_types[0]
    if is_integer_division and not np.all(nodes[1].value):
        raise UnrecordableError("an integer division whose divisor may be zero")
    if function is None:
        results = nodes
    elif function in _FORMULAS:
        results = [_FORMULAS[function](*nodes)]
    elif function in BOOLEAN_FUNCTIONS or get_partials(function):
        results = [builder.apply(function, *nodes)]
    else:
        indices = range(ufunc.nout) if ufunc.nout > 1 else [None]
        results = [builder.apply(OpaqueFunction(function, loop_dtypes, index), *nodes) for index in indices]
    series = align_series(tracers)
    if series is not None and results[0].shape != (len(series),):
        raise UnrecordableError("a Series that is broadcast to another shape")
    if result_types[0] == make_types(bool):
        results = [node.convert_to_boolean() for node in results]
    if len(result_types) == 1:
        return Tracer(results[0], result_types[0], False, series)
    return tuple(Tracer(node, types, series=series) for node, types in zip(results, result_types))


def align_series(tracers: list[Tracer]) -> Any:
    """Return a Series with the labels that the Series among `tracers` share, or None if there is none."""
    first, *others = [tracer.series for tracer in tracers if tracer.series is not None] or [None]
    for other in others:
        if type(other) is not type(first) or (hasattr(other, "index") and not other.index.equals(first.index)):
            raise UnrecordableError("the alignment of Series with different labels")
    return first


def call_function(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Record a call of a function of NumPy or SciPy, some of whose arguments are tracers."""
    begin_operation()
    name = get_function_name(args[0] if function is np.ufunc else function)
    implementation = IMPLEMENTATIONS.get(function)
    values = list_leaves([args, list(kwargs.values())])
    if implementation is None:
        if any(isinstance(value, Tracer) and value.node.value is None for value in values):
            raise UnrecordableError(f"`{name}`")
        return function(
            *_convert_leaves(args, np.asarray), **dict(zip(kwargs, _convert_leaves(kwargs.values(), np.asarray)))
        )
    if any(is_series(value) for value in values):
        if function not in SERIES_IMPLEMENTATIONS:
            raise UnrecordableError(f"`{name}` of a Series")
        if SERIES_IMPLEMENTATIONS[function] is None:
            args = _convert_leaves(args, Tracer.to_numpy)
            kwargs = dict(zip(kwargs, _convert_leaves(kwargs.values(), Tracer.to_numpy)))
        implementation = SERIES_IMPLEMENTATIONS[function] or implementation
    try:
        return implementation(*args, **kwargs)
    except Exception as error:
        raise UnrecordableError(f"`{name}` with these arguments") from error


def is_series(value: Any) -> bool:
    if isinstance(value, Tracer):
        return value.series is not None
    return any(type(value) is getattr(sys.modules.get(name), "Series", None) for name in ("pandas", "polars"))


def list_leaves(value: Any) -> list[Any]:
    """List the items of nested lists and tuples, apart from Python's numbers."""
    if not isinstance(value, _SEQUENCES):
        return [value]
    return [leaf for item in value if type(item) not in _PYTHON_NUMBERS for leaf in list_leaves(item)]


def _convert_leaves(items: Any, convert: Callable[[Tracer], Any]) -> list[Any]:
    """Convert the tracers and Series in nested lists."""

    def convert_item(item: Any) -> Any:
        if type(item) in (list, tuple):
            return type(item)(map(convert_item, item))
        if isinstance(item, Tracer):
            return convert(item)
        return np.asarray(as_tracer(item).to_numpy()) if is_series(item) else item

    return [convert_item(item) for item in items]


def is_traced(value: Any) -> bool:
    """Whether `value` is a tracer, or nested lists that hold one."""
    if isinstance(value, list | tuple):
        return any(isinstance(leaf, Tracer) for leaf in list_leaves(value))
    return isinstance(value, Tracer)


def as_tracer(value: Any) -> Tracer:
    """Convert a number, an array, a Series or nested lists of them. Other containers have rules of their own."""
    if isinstance(value, Tracer):
        return value
    builder = get_recording().builder
    if type(value) in _PYTHON_NUMBERS:
        return Tracer(builder.add_constant(value), make_types(np.dtype(type(value)), True))
    if type(value) is np.float64:
        return Tracer(builder.add_constant(float(value)), FLOAT)
    if isinstance(value, list | tuple) and is_traced(value):
        items = [as_tracer(item) for item in value]
        if len({item.shape for item in items}) > 1:
            raise UnrecordableError("a list whose entries have different shapes")
        node = builder.concatenate([item.node for item in items]).reshape((len(items), *items[0].shape))
        return Tracer(node, promote_types(item.types for item in items))
    series = value if is_series(value) else None
    if series is None:
        is_modelled = type(value) in (np.ndarray, np.memmap) or isinstance(value, np.generic | list | tuple | range)
    else:
        is_modelled = isinstance(series.dtype, np.dtype) if hasattr(series, "index") else not series.has_nulls()
    if not is_modelled or (array := np.asarray(value)).dtype.kind not in "biuf":
        raise UnrecordableError(f"an operand of type {type(value).__name__} whose rules are not modelled")
    return Tracer(builder.add_constant(array), make_types(array.dtype), not isinstance(value, np.generic), series)


def apply_to_nodes(formula: Callable[..., Any], *operands: Any, types: Types = FLOAT) -> Tracer:
    """Record a formula in nodes, whose result is a NumPy value of `types`."""
    builder = begin_operation().builder
    return Tracer(builder.add_constant(formula(*(as_tracer(operand).node for operand in operands))), types)


def apply_elementwise(function: Any, *operands: Any, types: Types = FLOAT) -> Tracer:
    """Record one of the elementwise functions of `graph.functions`."""
    return apply_to_nodes(functools.partial(get_recording().builder.apply, function), *operands, types=types)
