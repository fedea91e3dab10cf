"""The energy of a measure: the double integral of a kernel of two points."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from measurecvx.arrays import BATCH_ENTRY_COUNT, Array, iterate_slices
from measurecvx.expressions.leaves import Functional, Integral
from measurecvx.kernels import evaluation_context
from measurecvx.kernels.features import FEATURES, Factorization, Features, start_factorization
from measurecvx.kernels.pairs import PairKernel


@dataclass(frozen=True)
class EnergySettings:
    candidate_count: int = 2049
    """Grid points among which pivots are chosen. Those that are not chosen test the factorization."""
    unbatched_candidate_count: int = 257
    """The same, for a kernel that is called point by point."""
    max_exact_rank: int = 256
    """Up to this rank an energy is factored when it is written. Beyond it, a solve adds only the pivots it needs."""


ENERGY = EnergySettings()


class Energy(Functional):
    """∬k dμ dμ on a continuous or a large domain. Each solve extends `factorization` until it serves at the atoms.

    That has rank zero, unless a few features represent the kernel on a grid.
    """

    def __init__(self, measure: Any, factorization: Factorization, name: str) -> None:
        super().__init__((), name)
        self.measure = measure
        self.factorization = factorization

    def is_concave(self) -> bool:
        return False

    def is_nonneg(self) -> bool:
        return not len(self.factorization.centre)

    @property
    def is_low_rank(self) -> bool:
        return self.factorization.max_residual < np.inf

    def make_rank_error(self) -> ValueError:
        return ValueError(
            f"{self.name()} has no finite set of features, which dual() and mc.worst_case need. Use a smoother or "
            f"wider kernel on a bounded domain, or an mc.Finite of up to {ENERGY.max_exact_rank} points."
        )

    def compute_value(self) -> Any:
        if (distribution := self.measure.value) is None:
            return None
        points = self.measure.domain.read_points(distribution.atoms)
        weights = distribution.weights
        batches = iterate_slices(len(points), BATCH_ENTRY_COUNT // max(len(points), 1))
        pair = self.factorization.pair
        return float(sum(weights[batch] @ pair.evaluate(points[batch], points) @ weights for batch in batches))


def build_energy(measure: Any, kernel: Callable, name: str, allows_high_rank: bool) -> cp.Expression:
    """An `Energy` leaf, or a sum of squares for a density or where `kernel` was factored at every point."""
    domain = measure.domain
    with np.errstate(all="ignore"), evaluation_context():
        pair = PairKernel(kernel, domain, domain)
        empty = start_factorization(pair, is_mass_fixed=measure.fixed_mass is not None)
        # A grid says nothing about the residual in the tails of a wide domain.
        if not domain.is_wide and domain.freedom <= 4:
            candidates = list_candidates(empty)
            max_rank = ENERGY.max_exact_rank if not domain.freedom else min(ENERGY.max_exact_rank, len(candidates) // 4)
            factorization = empty.extend(candidates, max_rank)
            is_sampled = not domain.freedom and len(candidates) < domain.piece_count
            if factorization.max_residual <= FEATURES.min_pivot * factorization.max_diagonal and not is_sampled:
                if allows_high_rank and domain.freedom:  # the grid may have missed a narrow feature
                    return Energy(measure, factorization, name)
                return expand_energy(measure, factorization, name)[0]
    if not allows_high_rank:
        raise ValueError(
            f"The energy of a Density needs a kernel that {ENERGY.max_exact_rank} features represent to rounding, on a "
            "domain of moderate width. Use a smoother or wider kernel, or mc.Measure."
        )
    return Energy(measure, empty, name)


def list_candidates(factorization: Factorization) -> Array:
    """Points (n, dim) of the core of the kernel's domain, among which to choose pivots."""
    pair = factorization.pair
    domain = pair.domains[0].core
    count = ENERGY.candidate_count if pair.joint.is_batched else ENERGY.unbatched_candidate_count
    return domain.scan(count) if domain.piece_count <= count else domain.make_mesh(count)


def expand_energy(measure: Any, factorization: Factorization, name: str) -> tuple[cp.Expression, Integral | None]:
    """The energy of the factored part of a kernel, which is a lower bound, and the integral of its features."""
    features = None
    energy: cp.Expression = cp.square(0 * measure.mass())
    if factorization.rank:
        features = Integral(measure, factorization.build_features(), f"{name}.features")
        energy = cp.sum_squares(features)
    if len(factorization.centre):
        section = factorization.pair.fix_second(factorization.centre)
        half_diagonal = section.evaluate(factorization.centre)[0] / 2
        potential = Integral(measure, Features(section, np.ones((1, 1)), -half_diagonal), f"{name}.potential")
        energy = energy + 2 * measure.fixed_mass * cp.sum(potential)
    return energy, features
