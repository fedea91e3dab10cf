"""Recognizing dx/dt = A x + b, and writing its solution in closed form.

For each strongly connected block of compartments, f(A) is applied to that block's entries of a vector by Newton's
interpolation formula, at the eigenvalues of the blocks that it reaches. On a chain this gives Bateman's equations.
"""

import functools
import graphlib
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.csgraph import shortest_path

from measurecvx.arrays import Array
from measurecvx.graph.builder import Node, list_ancestors
from measurecvx.graph.functions import require_condition, select_max, select_min
from measurecvx.pk.engine import layout
from measurecvx.pk.settings import SYMBOLIC
from measurecvx.pk.symbolic.expressions import Symbols, add_terms, multiply
from measurecvx.pk.symbolic.source import divide_exp_difference

# Eigenvalues have a formula up to this block size.
_MAX_BLOCK_SIZE = 3

type _AffineForm = dict[int, Node]
"""The coefficient of each state by its index, and the constant term at -1."""


@dataclass(frozen=True, eq=False)
class LinearSystem:
    """`matrix` and `constant` are A and b. They depend on the parameters and covariates, and not on the time."""

    symbols: Symbols
    matrix: list[list[Node]]
    constant: list[Node]

    @property
    def forcing(self) -> list[Node]:
        """b plus the infusion rates."""
        return [add_terms(self.symbols.builder, terms) for terms in zip(self.constant, self.symbols.inputs)]

    @cached_property
    def has_closed_form(self) -> bool:
        """False if a block or a path is too long, or if three rates on one path are the same expression."""
        if any(len(block) > _MAX_BLOCK_SIZE for block in self.blocks):
            return False
        counts = [Counter(node.index for node in self._list_eigenvalues(block)) for block in self.blocks]
        return all(count.total() <= SYMBOLIC.max_eigenvalue_count and max(count.values()) < 3 for count in counts)

    def build_response(self, is_forced: bool) -> list[Node]:
        """Build the state after the time `STEP`, followed by the factor by which it magnifies rounding errors.

        The response to a constant input is that to a bolus, with a further eigenvalue of zero.
        """
        builder = self.symbols.builder
        differences = _DividedDifferences(self.symbols)
        terms = self._apply_exponential(differences, self.symbols.states, ())
        if is_forced:
            forced_terms = self._apply_exponential(differences, self.forcing, (builder.add_constant(0.0),))
            terms = [free + forced for free, forced in zip(terms, forced_terms)]
        return [*(add_terms(builder, entries) for entries in terms), differences.build_amplification()]

    def list_entries(self, infused_compartments: Container[int]) -> dict[tuple[int, int], Node]:
        """List entries of [A b] by row and column: the diagonal, and then the others that may not be zero."""
        forcing = [self.forcing[i] if i in infused_compartments else b for i, b in enumerate(self.constant)]
        rows = [[*row, b] for row, b in zip(self.matrix, forcing)]
        entries = {(i, i): row[i] for i, row in enumerate(rows)}
        return entries | {(i, j): a for i, row in enumerate(rows) for j, a in enumerate(row) if not a.is_equal_to(0)}

    def build_growth_bound(self) -> Node:
        """Bound the real parts of the eigenvalues, by Gershgorin's discs for the rows or the columns of each block.

        In a compartment model the bound is at most zero. The discs are slightly reduced, so that rounding keeps it so.
        """
        builder = self.symbols.builder

        def bound_block(matrix: Sequence[Sequence[Node]], block: tuple[int, ...]) -> Node:
            bounds = []
            for i in block:
                radius = add_terms(builder, [abs(matrix[i][j]) for j in block if j != i])
                bounds.append(matrix[i][i] + (1 - 64 * np.finfo(float).eps) * radius)
            return functools.reduce(functools.partial(builder.apply, select_max), bounds)

        transposed = list(zip(*self.matrix))
        bounds = [
            builder.apply(select_min, bound_block(self.matrix, block), bound_block(transposed, block))
            for block in self.blocks
        ]
        return functools.reduce(functools.partial(builder.apply, select_max), bounds)

    @cached_property
    def _is_reached(self) -> Array:
        """Whether compartment j reaches compartment i, at [i, j]."""
        is_coupled = np.array([[not entry.is_equal_to(0) for entry in row] for row in self.matrix])
        return shortest_path(is_coupled.astype(float)) < np.inf

    @cached_property
    def blocks(self) -> list[tuple[int, ...]]:
        """The strongly connected blocks, each before those that it reaches."""
        is_reached = self._is_reached
        blocks = sorted({tuple(np.flatnonzero(row).tolist()) for row in is_reached & is_reached.T})
        sources = {
            block: [other for other in blocks if other != block and is_reached[block[0], other[0]]] for block in blocks
        }
        return list(graphlib.TopologicalSorter(sources).static_order())

    def _list_reached_blocks(self, source: tuple[int, ...]) -> list[tuple[int, ...]]:
        return [block for block in self.blocks if self._is_reached[block[0], source[0]]]

    def _list_eigenvalues(self, source: tuple[int, ...]) -> list[Node]:
        return [value for block in self._list_reached_blocks(source) for value in self._eigenvalues[block]]

    @cached_property
    def _eigenvalues(self) -> dict[tuple[int, ...], list[Node]]:
        return {block: _build_eigenvalues([[self.matrix[i][j] for j in block] for i in block]) for block in self.blocks}

    def _apply_exponential(
        self, differences: _DividedDifferences, vector: Sequence[Node], extra_rates: tuple[Node, ...]
    ) -> list[list[Node]]:
        """List the terms of each entry of f(A) `vector`, where f is exp(λt) divided at `extra_rates`."""
        terms: list[list[Node]] = [[] for _ in vector]
        for source in self.blocks:
            rates = extra_rates
            product = {index: vector[index] for index in source if not vector[index].is_equal_to(0)}
            for block in self._list_reached_blocks(source):
                for rate in self._eigenvalues[block]:
                    rates = (*rates, rate)
                    for index, entry in product.items():
                        terms[index].append(multiply(differences.build(rates)[0], entry))
                    product = self._multiply_shifted(product, block, rate)
                # By the Cayley–Hamilton theorem, these entries are now zero.
                product = {index: entry for index, entry in product.items() if index not in block}
        return terms

    def _multiply_shifted(self, vector: dict[int, Node], block: tuple[int, ...], rate: Node) -> dict[int, Node]:
        """Build (A − rate I) times a sparse vector, where `rate` is an eigenvalue of `block`."""
        diagonal = [row[i] - rate for i, row in enumerate(self.matrix)]
        if len(block) == 2:
            # The two shifted entries multiply to the coupling's product, which gives the smaller without cancellation.
            i, j = block
            coupling = self.matrix[i][j] * self.matrix[j][i]
            first = diagonal[i]
            second = diagonal[j]
            diagonal[i] = self.symbols.builder.apply(np.where, abs(first) < abs(second), coupling / second, first)
            diagonal[j] = self.symbols.builder.apply(np.where, abs(second) < abs(first), coupling / first, second)
        entries = {
            i: add_terms(self.symbols.builder, [multiply(diagonal[i] if i == j else row[j], vector[j]) for j in vector])
            for i, row in enumerate(self.matrix)
        }
        return {index: entry for index, entry in entries.items() if not entry.is_equal_to(0)}


class _DividedDifferences:
    """The divided differences of exp(λt) in λ, for t = `STEP`.

    That of two rates is accurate however close they are. A higher one removes the least and the greatest of its rates,
    which differ between lanes, so it loses accuracy only where three rates are close.
    """

    def __init__(self, symbols: Symbols) -> None:
        self._builder = symbols.builder
        self._step = symbols.header[layout.STEP]
        self._min_rate = symbols.header[layout.MIN_RATE]
        self._known: dict[tuple[int, ...], tuple[Node, Node]] = {}

    def build(self, rates: Sequence[Node]) -> tuple[Node, Node]:
        """Build the difference at `rates`, and the factor by which it magnifies rounding errors."""
        rates = sorted(rates, key=lambda rate: rate.index)
        key = tuple(rate.index for rate in rates)
        if key not in self._known:
            self._known[key] = self._build_sorted(rates)
        return self._known[key]

    def build_amplification(self) -> Node:
        """Build the sum of the factors so far. It is NaN if an eigenvalue is, as a complex one is."""
        return add_terms(self._builder, {factor.index: factor for _, factor in self._known.values()}.values())

    def _build_sorted(self, rates: list[Node]) -> tuple[Node, Node]:
        builder = self._builder
        if len(rates) == 1:
            value = builder.apply(np.exp, multiply(rates[0], self._step))
            return value, rates[0] * 0.0
        values, factors = zip(*(self.build(rates[:j] + rates[j + 1 :]) for j in range(len(rates))))
        if len(rates) == 2:
            gap = rates[0] - rates[1]
            return builder.apply(divide_exp_difference, *values, gap, 1.0 / gap, self._step), builder.add_constant(1.0)

        def reduce(function: Callable, nodes: Sequence[Node]) -> Node:
            return functools.reduce(functools.partial(builder.apply, function), nodes)

        min_rate = reduce(select_min, rates)
        max_rate = reduce(select_max, rates)
        inverse_gap = 1.0 / (max_rate - min_rate)
        terms = []
        for j, (rate, value) in enumerate(zip(rates, values)):
            # Of equal rates, the first is removed.
            is_first = [earlier != rate for earlier in rates[:j]]
            sign = builder.apply(
                np.where, rate == min_rate, inverse_gap, builder.apply(np.where, rate == max_rate, -inverse_gap, 0.0)
            )
            terms.append(value * (builder.apply(np.where, reduce(np.logical_and, is_first), sign, 0.0) if j else sign))
        # Rates below `MIN_RATE` are too slow to tell apart within the study.
        scale = reduce(select_max, [self._min_rate, max_rate, -min_rate])
        return add_terms(builder, terms), scale * inverse_gap * reduce(select_max, factors)


def _build_eigenvalues(a: Any) -> list[Node]:
    """Build the eigenvalues of a matrix of size 1 to 3, the fastest first. They are NaN if they are complex."""
    if len(a) == 1:
        return a[0]
    if len(a) == 2:
        mean = 0.5 * (a[0][0] + a[1][1])
        radius = np.sqrt(np.square(0.5 * (a[0][0] - a[1][1])) + a[0][1] * a[1][0])
        fastest = mean + np.where(mean > 0, radius, -radius)
        return [fastest, (a[0][0] * a[1][1] - a[0][1] * a[1][0]) / fastest]
    builder = a[0][0].builder

    def build_minor(i: int, j: int, k: int, m: int) -> Any:
        return add_terms(builder, [multiply(a[i][k], a[j][m]), -multiply(a[i][m], a[j][k])])

    mean = (a[0][0] + a[1][1] + a[2][2]) / 3
    minor_sum = build_minor(0, 1, 0, 1) + build_minor(0, 2, 0, 2) + build_minor(1, 2, 1, 2)
    determinant: Any = add_terms(
        builder, [multiply(a[0][k], build_minor(1, 2, (k + 1) % 3, (k + 2) % 3)) for k in range(3)]
    )
    radius = np.sqrt(mean * mean - minor_sum / 3)
    cosine = (mean * (minor_sum - 2 * mean * mean) - determinant) / (2 * radius * radius * radius)
    # Viète's formula is accurate only for the largest root, so the others come from the deflated quadratic.
    fastest = mean - 2 * radius * np.cos(np.arccos(cosine) / 3)
    product = determinant / fastest
    half_sum = 0.5 * (minor_sum - product) / fastest
    second = half_sum - np.sqrt(half_sum * half_sum - product)
    return [fastest, second, product / second]


def find_linear_system(symbols: Symbols, derivatives: Sequence[Node]) -> LinearSystem | None:
    """Return the system if `derivatives` are affine in the state and do not depend on the time."""
    if symbols.depends_on(derivatives, [symbols.time]):
        return None
    zero = symbols.builder.add_constant(0.0)
    forms: dict[int, _AffineForm] = {
        state.index: {index: symbols.builder.add_constant(1.0)} for index, state in enumerate(symbols.states)
    }
    for node in list_ancestors(derivatives):
        if node.index in forms:
            continue
        if not symbols.depends_on([node], symbols.states):
            forms[node.index] = {-1: node}
        elif (form := _combine_forms(node, [forms[source.index] for source in node.inputs], zero)) is None:
            return None
        else:
            forms[node.index] = form
    rows = [forms[node.index] for node in derivatives]
    matrix = [[row.get(column, zero) for column in range(len(rows))] for row in rows]
    return LinearSystem(symbols, matrix, [row.get(-1, zero) for row in rows])


def _combine_forms(node: Node, forms: list[_AffineForm], zero: Node) -> _AffineForm | None:
    function = node.function
    keys = sorted({key for form in forms for key in form})
    is_constant = [list(form) == [-1] for form in forms]
    if function in (np.add, np.subtract, np.negative):
        if function is not np.add:
            forms = [*forms[:-1], {key: -entry for key, entry in forms[-1].items()}]
        return {key: add_terms(node.builder, [form[key] for form in forms if key in form]) for key in keys}
    if function is np.multiply and any(is_constant):
        factor, other = forms if is_constant[0] else forms[::-1]
        return {key: multiply(factor[-1], entry) for key, entry in other.items()}
    if function is np.divide and is_constant[1]:
        return {key: entry / node.inputs[1] for key, entry in forms[0].items()}
    if function in (np.where, require_condition) and is_constant[0]:
        return {
            key: node.builder.apply(function, node.inputs[0], *(form.get(key, zero) for form in forms[1:]))
            for key in keys
        }
    return None
