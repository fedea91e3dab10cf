"""Numba types for a SIMD vector of floats and for a mask, with their operators.

Code on these types reads as scalar code, and does not depend on LLVM's loop vectorizer. LLVM splits a vector into the
registers that the processor has. A Python number converts to a vector with that value in every lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable

LANE_COUNT = 16
VECTOR_BYTES = 8 * LANE_COUNT

_FLOATS = ir.VectorType(ir.DoubleType(), LANE_COUNT)
_INTEGERS = ir.VectorType(ir.IntType(64), LANE_COUNT)
_BITS = ir.VectorType(ir.IntType(1), LANE_COUNT)
_MANTISSA_BIT_COUNT = 52
_EXPONENT_BIAS = 1023


class VectorType(types.Type):
    def can_convert_from(self, context: Any, other: types.Type) -> Conversion | None:
        return Conversion.safe if isinstance(other, types.Float | types.Integer) else None


class MaskType(types.Type):
    def can_convert_from(self, context: Any, other: types.Type) -> Conversion | None:
        return Conversion.safe if isinstance(other, types.Boolean) else None


VECTOR = VectorType("measurecvx_vector")
MASK = MaskType("measurecvx_mask")
register_model(VectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _FLOATS))
register_model(MaskType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _BITS))


@lower_cast(types.Number, VectorType)
@lower_cast(types.IntegerLiteral, VectorType)
@lower_cast(types.Boolean, MaskType)
@lower_cast(types.BooleanLiteral, MaskType)
def _emit_broadcast(context: Any, builder: Any, source: types.Type, target: types.Type, value: Any) -> Any:
    value = context.cast(builder, value, source, types.float64 if target == VECTOR else types.boolean)
    undefined = ir.Constant(context.get_value_type(target), ir.Undefined)
    first_lane = builder.insert_element(undefined, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, undefined, ir.Constant(ir.VectorType(ir.IntType(32), LANE_COUNT), None))


def _define_function(function: Callable, signature: Any, emit: Callable, is_operator: bool = False) -> None:
    """Compile calls of `function` to `emit(builder, *arguments)`. An operator needs an argument of a SIMD type."""

    def infer_signature(*arguments: types.Type) -> Any:
        is_applicable = len(arguments) == len(signature.args) and (not is_operator or signature.args[0] in arguments)
        return signature if is_applicable else None

    typers = {
        1: lambda a: infer_signature(a),
        2: lambda a, b: infer_signature(a, b),
        3: lambda a, b, c: infer_signature(a, b, c),
    }
    type_callable(function)(lambda context: typers[len(signature.args)])
    lower_builtin(function, *signature.args)(lambda context, builder, _, arguments: emit(builder, *arguments))


def _make_function(signature: Any, emit: Callable) -> Callable[..., Any]:
    def compiled_only(*arguments: Any) -> Any:
        raise TypeError("A SIMD function can be called only from compiled code.")

    _define_function(compiled_only, signature, emit)
    return compiled_only


def _make_llvm_call(name: str) -> Callable:
    def emit(builder: Any, *arguments: Any) -> Any:
        function_type = ir.FunctionType(_FLOATS, [_FLOATS] * len(arguments))
        function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{LANE_COUNT}f64")
        return builder.call(function, arguments)

    return emit


def _make_comparison(symbol: str) -> Callable:
    compare = ir.IRBuilder.fcmp_unordered if symbol == "!=" else ir.IRBuilder.fcmp_ordered
    return lambda builder, left, right: compare(builder, symbol, left, right)


def _fill(vector_type: ir.VectorType, value: float) -> ir.Constant:
    return ir.Constant(vector_type, [value] * LANE_COUNT)


def _emit_any(builder: Any, mask: Any) -> Any:
    bits = ir.IntType(LANE_COUNT)
    return builder.icmp_unsigned("!=", builder.bitcast(mask, bits), bits(0))


def _emit_power_of_two(builder: Any, exponent: Any) -> Any:
    biased = builder.fadd(exponent, _fill(_FLOATS, 2.0**_MANTISSA_BIT_COUNT + _EXPONENT_BIAS))
    bits = builder.shl(builder.bitcast(biased, _INTEGERS), _fill(_INTEGERS, _MANTISSA_BIT_COUNT))
    return builder.bitcast(bits, _FLOATS)


def _emit_exponent(builder: Any, value: Any) -> Any:
    offset = _fill(_FLOATS, 2.0**_MANTISSA_BIT_COUNT)
    biased = builder.lshr(builder.bitcast(value, _INTEGERS), _fill(_INTEGERS, _MANTISSA_BIT_COUNT))
    shifted = builder.bitcast(builder.or_(biased, builder.bitcast(offset, _INTEGERS)), _FLOATS)
    return builder.fsub(shifted, _fill(_FLOATS, 2.0**_MANTISSA_BIT_COUNT + _EXPONENT_BIAS))


def _emit_mantissa(builder: Any, value: Any) -> Any:
    fraction = builder.and_(builder.bitcast(value, _INTEGERS), _fill(_INTEGERS, 2**_MANTISSA_BIT_COUNT - 1))
    return builder.bitcast(builder.or_(fraction, _fill(_INTEGERS, _EXPONENT_BIAS << _MANTISSA_BIT_COUNT)), _FLOATS)


_UNARY = VECTOR(VECTOR)
_BINARY = VECTOR(VECTOR, VECTOR)

for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _define_function(getattr(operator, _prefix + _name), _BINARY, getattr(ir.IRBuilder, _instruction), True)
for _name, _instruction in {"and": "and_", "or": "or_", "xor": "xor"}.items():
    for _prefix in ("", "i"):
        _function = getattr(operator, f"__{_prefix}{_name}__")
        _define_function(_function, MASK(MASK, MASK), getattr(ir.IRBuilder, _instruction), True)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_function(getattr(operator, _name), MASK(VECTOR, VECTOR), _make_comparison(_symbol), True)
_define_function(operator.neg, _UNARY, ir.IRBuilder.fneg, True)
_define_function(operator.invert, MASK(MASK), lambda builder, mask: builder.xor(mask, _fill(_BITS, 1)), True)
_define_function(abs, _UNARY, _make_llvm_call("fabs"), True)

broadcast = _make_function(_UNARY, lambda builder, value: value)
broadcast_mask = _make_function(MASK(MASK), lambda builder, value: value)
where = _make_function(VECTOR(MASK, VECTOR, VECTOR), ir.IRBuilder.select)
any_lane = _make_function(types.boolean(MASK), _emit_any)
get_lane = _make_function(types.float64(VECTOR, types.int64), ir.IRBuilder.extract_element)
replace_lane = _make_function(VECTOR(VECTOR, types.float64, types.int64), ir.IRBuilder.insert_element)
multiply_add = _make_function(VECTOR(VECTOR, VECTOR, VECTOR), _make_llvm_call("fmuladd"))
sqrt = _make_function(_UNARY, _make_llvm_call("sqrt"))
floor = _make_function(_UNARY, _make_llvm_call("floor"))
ceil = _make_function(_UNARY, _make_llvm_call("ceil"))
trunc = _make_function(_UNARY, _make_llvm_call("trunc"))
rint = _make_function(_UNARY, _make_llvm_call("rint"))
# As Python's `max` and `min`, these keep the first argument if either is NaN.
maximum = _make_function(_BINARY, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
minimum = _make_function(_BINARY, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))
# For an integer exponent from -1022 to 1023.
power_of_two = _make_function(_UNARY, _emit_power_of_two)
# A positive normal float is mantissa * 2**exponent, with the mantissa in [1, 2).
get_exponent = _make_function(_UNARY, _emit_exponent)
get_mantissa = _make_function(_UNARY, _emit_mantissa)


@intrinsic
def evaluate_polynomial(typing_context: Any, x: types.Type, coefficients: Any) -> Any:
    """Sum `coefficients[k] * x**k` for a tuple of floats, as two independent Horner chains in x²."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit_multiply_add = _make_llvm_call("fmuladd")
        terms = [
            context.cast(builder, term, types.float64, VECTOR) for term in cgutils.unpack_tuple(builder, arguments[1])
        ]
        square = builder.fmul(arguments[0], arguments[0])
        while len(terms) > 2:
            highest = terms.pop()
            terms[-2] = emit_multiply_add(builder, highest, square, terms[-2])
        return emit_multiply_add(builder, terms[1], arguments[0], terms[0])

    return VECTOR(VECTOR, coefficients), emit


@intrinsic
def offset(typing_context: Any, pointer: types.Type, count: types.Type) -> Any:
    """Return the pointer to `pointer[count]`."""
    return pointer(pointer, types.int64), lambda context, builder, _, arguments: builder.gep(
        arguments[0], arguments[1:]
    )


@intrinsic
def as_floats(typing_context: Any, pointer: types.Type) -> Any:
    """Return a pointer to the lanes of consecutive vectors."""
    return (
        types.CPointer(types.float64)(pointer),
        lambda context, builder, _, arguments: builder.bitcast(arguments[0], ir.DoubleType().as_pointer()),
    )


@intrinsic
def fetch_and_increment(typing_context: Any, counter: types.Type) -> Any:
    """Add one to the integer `counter[0]` atomically, and return its previous value."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", arguments[0], ir.IntType(64)(1), "monotonic")

    return types.int64(counter), emit


@intrinsic
def call(typing_context: Any, address: types.Type, first: types.Type, second: types.Type, third: types.Type) -> Any:
    """Call the C function at the integer `address`, which takes three pointers and returns nothing."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments[1:]])
        builder.call(builder.inttoptr(arguments[0], function_type.as_pointer()), arguments[1:])
        return context.get_dummy_value()

    return types.void(types.int64, first, second, third), emit
