"""The supremum over x of ∫k(x, y) dμ(y), as a convex function of the measure μ."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from measurecvx.arrays import Array
from measurecvx.discrete import Discrete
from measurecvx.domains import Domain
from measurecvx.expressions.leaves import Functional, Integral
from measurecvx.expressions.measure import Measure
from measurecvx.expressions.reading import get_kernel_name, read_domain
from measurecvx.expressions.settings import SUPREMUM
from measurecvx.expressions.supremum import SupremumLeaf
from measurecvx.kernels.pairs import PairKernel


class ExpectedSupremum(Functional):
    """sup over x in `search_domain` of ∫`pair`(x, y) d`measure`(y)."""

    def __init__(self, measure: Measure, pair: PairKernel, kernel_name: str) -> None:
        self.search_domain = pair.domains[0]
        super().__init__((), f"sup_expect({self.search_domain}, {measure.name()}, {kernel_name})")
        self.measure = measure
        self.pair = pair
        self._search: tuple[Discrete, SupremumLeaf] | None = None

    def is_concave(self) -> bool:
        return False

    def get_search(self) -> tuple[SupremumLeaf, Array]:
        """The supremum at the measure's present value, as that of ⟨w, F⟩ with a row for each atom, and its w."""
        value = self.measure.value
        assert value is not None
        points = self.measure.domain.read_points(value.atoms)
        weights = value.weights
        if not len(weights):  # a kernel needs at least one row
            points = self.measure.domain.core.scan(1)[:1]
            weights = np.zeros(1)
        if self._search is None or self._search[0] is not value:
            self._search = (value, SupremumLeaf(self.search_domain, [self.pair.fix_second(points)], self.name()))
        return self._search[1], weights

    def restrict_to_points(self, points: Array) -> cp.Expression:
        """The integrals (k,) at `points` (k, dim), whose maximum is at most the supremum."""
        return Integral(self.measure, self.pair.fix_first(points), self.name())

    def evaluate_features(self, points: Array) -> Array:
        """The kernel (k, m) at `points` (k, dim), against the measure's atoms and a grid of its domain."""
        grid = self.measure.domain.core.scan(SUPREMUM.strategy_feature_count)
        others = np.vstack(
            [
                self.measure.domain.read_points(self.measure.atoms),
                grid[:: 1 + len(grid) // (2 * SUPREMUM.strategy_feature_count)],
            ]
        )
        return self.pair.evaluate(points, others)

    @property
    def argument_norm(self) -> cp.Expression:
        return self.measure.total_variation()

    def compute_value(self) -> Any:
        if self.measure.value is None:
            return None
        self.pair.joint.check_unchanged()
        leaf, w = self.get_search()
        with np.errstate(all="ignore"):
            return leaf.compute_supremum(w)

    @property
    def dual_value(self) -> Discrete | None:
        """The multiplier of this supremum in the last solve: the maximizer's optimal strategy, times its mass."""
        return self.maximizer_measure

    def set_dual_value(self, multiplier: Discrete) -> None:
        self.get_search()[0].maximizer_measure = multiplier

    @property
    def maximizer_measure(self) -> Discrete | None:
        is_current = self._search is not None and self._search[0] is self.measure.value
        return self.get_search()[0].maximizer_measure if is_current else None


def sup_expect(domain: Domain, measure: Measure, kernel: Callable) -> ExpectedSupremum:
    """The supremum over x in `domain` of ∫`kernel`(x, y) d`measure`(y). It is convex in the measure.

    Its minimum over a probability measure is the value of the zero-sum game in which the maximizer chooses x, the
    minimizer chooses y, and `kernel(x, y)` is the payoff: one number. After a solve, the measure is the minimizer's
    optimal strategy, and the result's `dual_value` is the maximizer's.
    """
    read_domain(domain)
    if not isinstance(measure, Measure):
        raise TypeError(
            f"mc.sup_expect takes a domain, an mc.Measure and a kernel, but its second argument is {measure!r:.80}. "
            "For a density, write mc.sup(domain, F, density.expect(G)) with kernel(x, y) = <F(x), G(y)>."
        )
    return ExpectedSupremum(measure, PairKernel(kernel, domain, measure.domain), get_kernel_name(kernel))
