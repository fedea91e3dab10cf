"""The operations at which a model's expressions are not smooth, and the times at which they switch."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from measurecvx.graph.builder import Node, list_ancestors
from measurecvx.graph.differentiate import differentiate_nodes
from measurecvx.graph.functions import COMPARISONS, MAXIMA, MINIMA, ROUNDING_FUNCTIONS, select_min
from measurecvx.graph.operations import UnsupportedOperationError
from measurecvx.pk.engine import layout
from measurecvx.pk.settings import SYMBOLIC
from measurecvx.pk.symbolic.expressions import Symbols, substitute
from measurecvx.pk.symbolic.source import check_operations

_BINARY_SWITCHES = COMPARISONS | MAXIMA | MINIMA
_UNARY_SWITCHES = {np.absolute, np.sign, np.heaviside}
_PERIODIC_SWITCHES = ROUNDING_FUNCTIONS | {np.remainder, np.floor_divide}


def list_nonsmooth_nodes(outputs: Sequence[Node]) -> list[Node]:
    functions = _BINARY_SWITCHES | _UNARY_SWITCHES | _PERIODIC_SWITCHES
    return [node for node in list_ancestors(outputs) if node.function in functions]


def build_next_switch(symbols: Symbols, derivatives: Sequence[Node]) -> Node | None:
    """Build the next time at which a condition on the time changes, or return None if there is no such condition.

    An adaptive step could pass over a short pulse, so the integration stops there. The time is one step of Newton's
    method from the present, which is exact for a condition that is piecewise affine in the time.
    """
    builder = symbols.builder
    time = symbols.time
    candidates = []
    for node in list_nonsmooth_nodes(derivatives):
        if not symbols.depends_on([node], [time]) or symbols.depends_on([node], symbols.states):
            continue
        for function in _list_switching_functions(node):
            try:
                root = time - function / differentiate_nodes([function], layout.TIME)[0]
                check_operations([root])
            except UnsupportedOperationError:
                continue
            candidates.append(builder.apply(np.where, root > time, root, np.inf))
    if not candidates:
        return None
    earliest = functools.reduce(functools.partial(builder.apply, select_min), candidates)
    later = time + SYMBOLIC.time_resolution * (abs(time) + 1 / symbols.header[layout.MIN_RATE])
    return substitute([earliest], {symbol.index: symbol for symbol in symbols.nodes} | {time.index: later}, builder)[0]


def _list_switching_functions(node: Node) -> list[Node]:
    """List functions whose zeros are the switches of `node` on either side of the present."""
    argument: Any = node.inputs[0]
    if node.function in _BINARY_SWITCHES:
        return [argument - node.inputs[1]]
    if node.function in _UNARY_SWITCHES:
        return [argument]
    argument = argument / node.inputs[1] if len(node.inputs) == 2 else argument + 0.5 * (node.function is np.rint)
    fraction = argument - np.floor(argument)
    return [fraction, fraction - 1]
