"""Numba source for scalar expressions, in which every value is a SIMD vector."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from measurecvx.graph.builder import Node, list_ancestors
from measurecvx.graph.functions import convert_to_float, require_condition, select_max, select_min
from measurecvx.graph.operations import Elementwise, UnsupportedOperationError
from measurecvx.pk.settings import SYMBOLIC


def divide_exp_difference(second: Any, first: Any, gap: Any, inverse_gap: Any, time: Any) -> Any:
    """(exp(a t) − exp(b t)) / (a − b), from `first` = exp(a t), `second` = exp(b t) and `gap` = a − b."""
    return np.where(abs(gap * time) < 1, second * time * special.exprel(gap * time), (first - second) * inverse_gap)


_HEADER = """import math
from math import inf, nan
from measurecvx.pk.engine.elementary import divide_exp_difference, exp, exprel, log, log_ndtr, map_lanes, power
from measurecvx.pk.engine.simd import broadcast, broadcast_mask, ceil, floor, maximum, minimum, rint, sqrt, trunc, where

def evaluate(environment, argument, result):
"""
_OPERATORS = {
    np.add: "+", np.subtract: "-", np.multiply: "*", np.divide: "/", np.less: "<", np.less_equal: "<=",
    np.greater: ">", np.greater_equal: ">=", np.equal: "==", np.not_equal: "!=", np.logical_and: "&",
    np.logical_or: "|", np.logical_xor: "^",
}  # fmt: skip
_SCALAR_FUNCTIONS = {
    np.sin: "sin", np.cos: "cos", np.tan: "tan", np.sinh: "sinh", np.cosh: "cosh", np.tanh: "tanh", np.arcsin: "asin",
    np.arccos: "acos", np.arctan: "atan", np.arcsinh: "asinh", np.arccosh: "acosh", np.arctanh: "atanh",
    np.log1p: "log1p", np.expm1: "expm1", special.erf: "erf", special.erfc: "erfc", special.gamma: "gamma",
    special.gammaln: "lgamma",
}  # fmt: skip
_TEMPLATES: dict[Any, str] = {
    **{function: f"{{0}} {symbol} {{1}}" for function, symbol in _OPERATORS.items()},
    **{function: f"map_lanes(math.{name}, {{0}})" for function, name in _SCALAR_FUNCTIONS.items()},
    **{getattr(np, name): f"{name}({{0}})" for name in ("exp", "log", "sqrt", "floor", "ceil", "trunc", "rint")},
    np.negative: "-{0}",
    np.logical_not: "~{0}",
    np.absolute: "abs({0})",
    np.square: "{0} * {0}",
    np.reciprocal: "1.0 / {0}",
    np.power: "power(broadcast({0}), broadcast({1}))",
    np.cbrt: "where({0} < 0.0, -1.0, 1.0) * exp(log(abs({0})) / 3.0)",
    np.exp2: f"exp({{0}} * {math.log(2)})",
    np.log2: f"log({{0}}) / {math.log(2)}",
    np.log10: f"log({{0}}) / {math.log(10)}",
    np.hypot: "sqrt({0} * {0} + {1} * {1})",
    np.logaddexp: "maximum({0}, {1}) + map_lanes(math.log1p, exp(-abs({0} - {1})))",
    np.floor_divide: "floor({0} / {1})",
    np.remainder: "{0} - floor({0} / {1}) * {1}",
    np.sign: "where({0} > 0.0, 1.0, where({0} < 0.0, -1.0, {0}))",
    np.heaviside: "where({0} > 0.0, 1.0, where({0} < 0.0, 0.0, {1} + {0}))",
    np.maximum: "where(broadcast({1}) != {1}, nan, maximum({0}, {1}))",
    np.minimum: "where(broadcast({1}) != {1}, nan, minimum({0}, {1}))",
    np.fmax: "where(broadcast({0}) != {0}, {1}, maximum({0}, {1}))",
    np.fmin: "where(broadcast({0}) != {0}, {1}, minimum({0}, {1}))",
    np.isnan: "{0} != {0}",
    np.isinf: "abs({0}) == inf",
    np.isfinite: "abs({0}) < inf",
    np.where: "where({0}, {1}, {2})",
    select_max: "maximum({0}, {1})",
    select_min: "minimum({0}, {1})",
    convert_to_float: "where({0}, 1.0, 0.0)",
    require_condition: "where({0}, {1}, nan)",
    divide_exp_difference: "divide_exp_difference(broadcast({0}), broadcast({1}), broadcast({2}), broadcast({3}), {4})",
    special.exprel: "exprel({0})",
    special.expit: "1.0 / (1.0 + exp(-{0}))",
    special.logit: "log({0} / (1.0 - {0}))",
    special.ndtr: f"0.5 * map_lanes(math.erfc, {{0}} * {-math.sqrt(0.5)})",
    special.log_ndtr: "log_ndtr({0})",
    special.xlogy: "where(broadcast({0}) == 0.0, 0.0, {0} * log(broadcast({1})))",
}


def check_operations(outputs: Sequence[Node]) -> None:
    """Raise `UnsupportedOperationError` if `generate_source` has no template for an operation."""
    for node in list_ancestors(outputs):
        if isinstance(node.operation, Elementwise) and node.function not in _TEMPLATES:
            raise UnsupportedOperationError(node.operation.name)


def generate_source(outputs: Sequence[Node], bindings: Mapping[int, str]) -> str:
    """Generate a module whose function `evaluate` writes `outputs` to `result`, which may alias `argument`.

    `bindings` has, by node index, the expression that loads each symbol or precomputed value.
    """
    names: dict[int, str] = {}
    lines: list[str] = []
    for node in list_depth_first(outputs, bindings):
        if node.value is not None:
            names[node.index] = f"broadcast_mask({bool(node.value)})" if node.is_boolean else f"({float(node.value)!r})"
            continue
        expression = bindings.get(node.index) or _get_template(node).format(*(names[i.index] for i in node.inputs))
        # Only a constant needs the conversion, and each call takes time to compile.
        expression = re.sub(r"broadcast\((v\d+)\)", r"\1", expression)
        names[node.index] = f"v{len(lines)}"
        lines.append(f"{names[node.index]} = {expression}")
    lines += [f"result[{position}] = {names[node.index]}" for position, node in enumerate(outputs)]
    return _HEADER + "".join(f"    {line}\n" for line in lines or ["pass"])


def list_depth_first(outputs: Sequence[Node], bindings: Mapping[int, str]) -> list[Node]:
    """List the nodes in an order that depends only on the expressions, so that equal models share a cache entry."""
    ordered: dict[int, Node] = {}
    stack = [(node, False) for node in reversed(outputs)]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded or node.index in bindings:
            ordered.setdefault(node.index, node)
        elif node.index not in ordered:
            stack += [(node, True), *((source, False) for source in reversed(node.inputs))]
    return list(ordered.values())


def _get_template(node: Node) -> str:
    if node.function is np.where and node.is_boolean:
        return "({0} & {1}) | (~{0} & {2})"
    if node.function is np.power and (exponent := node.inputs[1].value) is not None:
        if exponent == 0.5:
            return "sqrt({0})"
        if abs(float(exponent)) in range(1, SYMBOLIC.max_multiplied_exponent + 1):
            product = " * ".join(["{0}"] * int(abs(exponent)))
            return product if exponent > 0 else f"1.0 / ({product})"
    return _TEMPLATES[node.function]
