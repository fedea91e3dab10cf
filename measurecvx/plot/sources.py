"""Conversion of a measure, a density, a `Discrete` or a fit to the data of a plot."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from measurecvx.arrays import Array
from measurecvx.discrete import Discrete
from measurecvx.domains import Box, Domain
from measurecvx.expressions.integrable import Integrable
from measurecvx.expressions.measure import Measure
from measurecvx.plot.settings import SETTINGS

Coordinates = str | int | Sequence[str | int] | None


@dataclass(frozen=True)
class PlotData:
    """Weighted points (n, dim). They are a measure's atoms, or else a grid over the density `pdf`."""

    points: Array
    weights: Array
    names: tuple[str, ...]
    domain: Domain | None = None
    pdf: Callable[[Array], Array] | None = None

    def select_columns(self, coordinates: Coordinates) -> list[int]:
        """Return the indices of `coordinates`. The default is all that the domain does not fix."""
        if coordinates is None:
            free = np.flatnonzero(self.domain.lower < self.domain.upper).tolist() if self.domain else []
            return free or list(range(len(self.names)))
        selection = [coordinates] if isinstance(coordinates, str | int | np.integer) else list(coordinates)
        indices = {key: index for index, name in enumerate(self.names) for key in (name, index)}
        columns = [indices[key] for key in selection if key in indices]
        if not selection or len(set(columns)) < len(selection):
            raise ValueError(f"Choose distinct coordinates from {self.names}, by name or index, not {coordinates!r}.")
        return columns

    def compute_marginal(self, columns: list[int]) -> tuple[Array, Array]:
        """Return a point for each distinct value of `columns`, and the marginal weight or density there."""
        _, first, inverse = np.unique(self.points[:, columns], axis=0, return_index=True, return_inverse=True)
        points = self.points[first]
        weights = np.bincount(inverse.ravel(), self.weights)
        if self.pdf is not None:
            weights = weights * len(weights) / (np.ptp(points[:, columns], axis=0).prod() or 1)
        return points, weights


def get_unknown(subject: Any) -> Any:
    """Return the measure of `subject` if it is a fit, and otherwise `subject`."""
    return subject.problem.measures()[0] if hasattr(subject, "prior") else subject


def select_measure(unknowns: Iterable[Any], measure: Any) -> Measure:
    """Return `measure` if it is one of the measures among `unknowns`, or the only one if it is None."""
    measures = [unknown for unknown in unknowns if isinstance(unknown, Measure)]
    if not measures:
        raise ValueError("The problem has no mc.Measure to draw.")
    if measure is None and len(measures) == 1:
        return measures[0]
    if not any(measure is other for other in measures):
        names = ", ".join(other.name() for other in measures)
        raise ValueError(f"measure= must be one of the problem's measures ({names}), not {measure!r:.80}.")
    return measure


def read_source(subject: Any) -> PlotData:
    if hasattr(subject, "prior"):  # a later solve may have moved the fit's measure, but not its prior
        return read_discrete(subject.prior, subject.domain)
    if isinstance(subject, Discrete):
        return read_discrete(subject, None)
    if not isinstance(subject, Integrable):
        raise TypeError(f"Expected an mc.Measure, an mc.Density, an mc.Discrete or a fit, not {subject!r:.80}.")
    if subject.distribution is None:
        raise ValueError(f"{subject.name()} has no value to draw yet. Solve a problem that holds it first.")
    return (
        read_discrete(subject.distribution, subject.domain) if isinstance(subject, Measure) else _read_density(subject)
    )


def read_discrete(distribution: Discrete, domain: Domain | None) -> PlotData:
    points = distribution.atoms.reshape(len(distribution.weights), len(distribution.names))
    if domain is not None and domain.is_wide:
        domain = _crop_domain(domain, points, np.abs(distribution.weights))
    return PlotData(points, distribution.weights, distribution.names, domain)


def _crop_domain(domain: Domain, points: Array, weights: Array) -> Domain:
    """Crop a wide or unbounded `domain` to the atoms `points` (n, dim), along axes that they barely span."""
    core = domain.core
    visible = (
        points[weights >= SETTINGS.min_visible_weight * weights.sum()]
        if len(points)
        else np.array([core.lower, core.upper])
    )
    margins = np.where(np.ptp(visible, axis=0) > 0, np.ptp(visible, axis=0), core.upper - core.lower) / 2
    lower = np.maximum(visible.min(axis=0) - margins, domain.lower)
    upper = np.minimum(visible.max(axis=0) + margins, domain.upper)
    is_cropped = (core.lower > domain.lower) | (core.upper < domain.upper)
    is_cropped &= upper - lower < SETTINGS.max_cropped_fraction * (domain.upper - domain.lower)
    ends = np.column_stack([np.where(is_cropped, lower, domain.lower), np.where(is_cropped, upper, domain.upper)])
    return domain.make_graded(ends, ends) if is_cropped.any() else domain


def _read_density(density: Any) -> PlotData:
    nodes = density.value
    domain = density.domain
    if not domain.freedom:
        return read_discrete(nodes, domain)
    if isinstance(domain, Box):  # a narrow density would fall between the points of a mesh of the whole box
        low, high = nodes.quantile([SETTINGS.tail_mass, 1 - SETTINGS.tail_mass]).reshape(2, -1)
        ends = domain.project(np.array([low - (high - low) / 4, high + (high - low) / 4]))
        domain = Box(dict(zip(domain.names, ends.T)))
    pdf = lambda points: density.pdf(density.domain.to_user_points(points))
    points = domain.make_mesh(SETTINGS.density_point_count)
    values = pdf(points)
    return PlotData(points, values / values.sum(), domain.names, domain, pdf)
