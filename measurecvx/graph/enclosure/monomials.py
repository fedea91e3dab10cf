"""Sets of monomials, and products of polynomials whose coefficients are stacked along the first axis of one array."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import Array, Indices
from measurecvx.graph.enclosure.settings import ENCLOSURE

Monomial = tuple[int, ...]
"""The variables of a product, in order: (0, 0, 1) is t₀²t₁, and () is one."""


class MonomialSet:
    """Distinct monomials other than one, by increasing degree. `get_support` makes them, and caches what they plan."""

    def __init__(self, monomials: tuple[Monomial, ...]) -> None:
        self.monomials = monomials
        self.count = len(monomials)
        self.indices = {monomial: index for index, monomial in enumerate(monomials)}
        self.degrees = np.array([len(monomial) for monomial in monomials], dtype=float)
        self.degree = len(monomials[-1]) if monomials else 0
        self.variables = sorted({variable for monomial in monomials if len(monomial) <= 2 for variable in monomial})
        """Those of the linear and quadratic monomials."""

    @cached_property
    def norm_matrix(self) -> Array:
        """From absolute coefficients to their sum, the sum of each degree, and a sum for each of `variables`."""
        by_degree = [self.degrees == degree for degree in range(1, self.degree + 1)]
        by_variable = [[len(m) <= 2 and variable in m for m in self.monomials] for variable in self.variables]
        return np.array([np.ones(self.count), *by_degree, *by_variable])


_get_cached_support = functools.lru_cache(ENCLOSURE.plan_cache_size)(MonomialSet)


def get_support(monomials: Iterable[Monomial]) -> MonomialSet:
    return _get_cached_support(tuple(sorted(set(monomials) - {()}, key=lambda monomial: (len(monomial), monomial))))


EMPTY_SUPPORT = get_support(())


@functools.lru_cache(ENCLOSURE.plan_cache_size)
def join_supports(*supports: MonomialSet) -> MonomialSet:
    return get_support(monomial for support in supports for monomial in support.monomials)


@functools.lru_cache(ENCLOSURE.plan_cache_size)
def select_monomials(support: MonomialSet, mask: bytes) -> MonomialSet:
    return get_support(itertools.compress(support.monomials, mask))


@functools.lru_cache(ENCLOSURE.plan_cache_size)
def locate_monomials(part: MonomialSet, whole: MonomialSet) -> Indices | slice:
    """The indices in `whole` of the monomials of `part`."""
    indices = [whole.indices[monomial] for monomial in part.monomials] or [0]
    if indices[-1] - indices[0] < max(part.count, 1):
        return slice(indices[0], indices[0] + part.count)
    return np.array(indices)


@functools.lru_cache(ENCLOSURE.plan_cache_size)
def close_support(support: MonomialSet, order: int) -> MonomialSet:
    """The monomials up to `order` of all the powers of a polynomial on `support`."""
    closure = support
    while (grown := plan_product(closure, support, order, has_constants=True).support).count > closure.count:
        closure = grown
    return closure


class ProductSums:
    """Computes, for each output, the sum of left[i]·right[j] over that output's list of `pairs` (i, j)."""

    def __init__(self, pairs: Sequence[Sequence[tuple[int, int]]]) -> None:
        self.pairs = pairs
        self._left, self._right = np.array(list(itertools.chain(*pairs)), dtype=np.intp).reshape(-1, 2).T.copy()
        starts = np.cumsum([0, *map(len, pairs)])
        matrix = sp.csr_array((np.ones(starts[-1]), np.arange(starts[-1]), starts), (len(pairs), starts[-1]))
        self._matrix = matrix.toarray() if len(pairs) <= ENCLOSURE.max_dense_output_count else matrix

    def compute(self, left: Array, right: Array) -> Array:
        """The stack of outputs, from the stacks `left` and `right`."""
        shape = np.broadcast(left[0], right[0])
        if shape.size <= ENCLOSURE.max_gathered_entries and len(self._left):
            return combine_stack(self._matrix, left.take(self._left, axis=0) * right.take(self._right, axis=0))
        outputs = allocate_stack(len(self.pairs), shape.shape, left, right)
        product = np.empty_like(outputs[0])
        lefts = list(left)
        rights = list(right)
        for output, pairs in zip(outputs, self.pairs):
            if not pairs:
                output[...] = 0.0
                continue
            np.multiply(lefts[pairs[0][0]], rights[pairs[0][1]], out=output)
            for i, j in pairs[1:]:
                output += np.multiply(lefts[i], rights[j], out=product)
        return outputs


class ProductPlan:
    """The product, truncated at `order`, of polynomials on `first` and `second` that have no constant terms.

    If `has_constants`, the product's `support` also has room for the products with constant terms. If `is_square`,
    the left stack is that of the polynomial followed by its double, which halves the number of pairs.
    """

    def __init__(
        self, first: MonomialSet, second: MonomialSet, order: int, has_constants: bool = False, is_square: bool = False
    ) -> None:
        pairs: dict[Monomial, list[tuple[int, int]]] = {}
        for i, left in enumerate(first.monomials):
            for j in range(i if is_square else 0, second.count):
                if len(left) + len(second.monomials[j]) > order:
                    break
                left_index = i + first.count * (is_square and i != j)
                pairs.setdefault(tuple(sorted(left + second.monomials[j])), []).append((left_index, j))
        self.support = get_support([*pairs, *(first.monomials + second.monomials if has_constants else ())])
        self.sums = ProductSums([pairs.get(monomial, []) for monomial in self.support.monomials])
        degrees = np.add.outer(np.arange(1, first.degree + 1), np.arange(1, second.degree + 1))
        self.truncation = (degrees > order).astype(float) if first.degree + second.degree > order else None
        """(first's degrees, second's degrees) one for the products that are dropped, or None if none is."""


plan_product = functools.lru_cache(ENCLOSURE.plan_cache_size)(ProductPlan)


@functools.lru_cache(ENCLOSURE.plan_cache_size)
def plan_exponential(support: MonomialSet, order: int) -> list[tuple[int, slice, ProductSums]]:
    """For each degree of exp(U): its slice of the stack, which starts with one, and its sums of U's and its terms."""
    monomials = [(), *close_support(support, order).monomials]
    pairs: dict[Monomial, list[tuple[int, int]]] = {monomial: [] for monomial in monomials}
    for i, left in enumerate(support.monomials):
        for j, right in enumerate(monomials):
            if len(left) + len(right) > order:
                break
            pairs[tuple(sorted(left + right))].append((i, j))
    levels = []
    start = 1
    for degree, group in itertools.groupby(monomials[1:], len):
        level_pairs = [pairs[monomial] for monomial in group]
        levels.append((degree, slice(start, start + len(level_pairs)), ProductSums(level_pairs)))
        start += len(level_pairs)
    return levels


def allocate_stack(count: int, shape: tuple[int, ...], *stacks: Array) -> Array:
    """An uninitialized stack (count, *shape), stored by columns if one of `stacks` is, as tables of short rows are."""
    if len(shape) > 2 and any(map(_is_stored_by_columns, stacks)):
        return np.empty((count, *shape[:-2], shape[-1], shape[-2])).mT
    return np.empty((count, *shape))


def combine_stack(matrix: Any, stack: Array) -> Array:
    """The product of a dense or sparse `matrix` with the first axis of `stack`."""
    if _is_stored_by_columns(stack):
        return combine_stack(matrix, stack.mT).mT
    return (matrix @ stack.reshape(len(stack), -1)).reshape(-1, *stack.shape[1:])


def _is_stored_by_columns(stack: Array) -> bool:
    return stack.ndim > 3 and stack.strides[-1] > stack.strides[-2] > 0 and min(stack.shape[-2:]) > 1
