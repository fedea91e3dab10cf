"""Removable singularities: the limit of a formula where it is 0/0, or so close to 0/0 that it loses its digits."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from measurecvx.arrays import Array
from measurecvx.domains.base import Domain
from measurecvx.graph.builder import Node, copy_to_builder, extract_graph, list_ancestors
from measurecvx.graph.evaluate import Graph
from measurecvx.graph.operations import Take
from measurecvx.kernels.settings import SINGULARITIES


def build_singularity_flags(graph: Graph, sample: Array) -> Graph | None:
    """Build the graph that is true near a zero of a denominator, if `sample` (n, dim) shows that one has zeros."""
    if not any(
        getattr(step.operation, "function", None) in (np.divide, np.power, np.reciprocal) for step in graph.steps
    ):
        return None
    output = copy_to_builder(graph)[0]
    factors = list(
        {node.index: node for parent in list_ancestors([output]) for node in _list_divisors(parent)}.values()
    )
    flags = []
    for factor, values in zip(factors, extract_graph(factors).evaluate(sample) if factors else ()):
        entries = np.flatnonzero((np.fmin.reduce(values) <= 0) & (np.fmax.reduce(values) >= 0))
        if not entries.size:
            continue
        # A difference is near zero beside its terms, whatever the width of the domain.
        is_difference = factor.function in (np.add, np.subtract)
        terms = abs(factor.inputs[0]).broadcast_to(factor.shape).take(entries) if is_difference else None
        scale = np.median(np.abs(np.nan_to_num(values[:, entries])), axis=0) if terms is None else terms
        flags.append(abs(factor.take(entries)) <= SINGULARITIES.near_zero_fraction * scale)
    return extract_graph([output.builder.concatenate(flags)]) if flags else None


def _list_divisors(node: Node) -> Iterator[Node]:
    """List the factors of the denominator of `node`, if it is a quotient."""
    is_negative_power = (
        node.function is np.power and node.inputs[1].value is not None and node.inputs[1].value.min() < 0
    )
    pending = [node.inputs[1]] if node.function is np.divide else []
    pending += node.inputs[:1] if is_negative_power or node.function is np.reciprocal else ()
    visited = set()
    while pending:
        factor = pending.pop()
        if factor.value is not None or factor.index in visited:
            continue
        visited.add(factor.index)
        if factor.function is np.multiply:
            pending += factor.inputs
        elif factor.function in (np.negative, np.square, np.absolute, np.power, np.divide, np.sqrt) or (
            isinstance(factor.operation, Take) and factor.inputs[0].inputs
        ):
            pending.append(factor.inputs[0])
        else:
            yield factor


def extrapolate_limits(evaluate: Callable[[Array], Array], domain: Domain, points: Array) -> tuple[Array, Array]:
    """Estimate the limits (n, size) of `evaluate` at `points` (n, dim) from within `domain`, with their errors.

    Each comes from Richardson extrapolation. It is NaN unless two generic inward directions converge and agree, and
    the opposite direction, if it converges, agrees too.
    """
    chart = domain.chart(points)
    inward = np.where(chart.upper >= -chart.lower, chart.upper, chart.lower)
    outward = np.where(chart.upper >= -chart.lower, chart.lower, chart.upper)
    lengths = 0.5 ** np.arange(SINGULARITIES.step_count)[:, None]
    estimates = []
    for irrational, slack in ((2**0.5, inward), (3**0.5, inward), (5**0.5, np.where(outward == 0, inward, outward))):
        proportions = 0.2 + 0.8 * (irrational * np.arange(1, domain.freedom + 1) % 1)
        direction = proportions * slack.clip(-SINGULARITIES.first_step, SINGULARITIES.first_step)
        values = evaluate(chart.move(lengths * direction[:, None]).reshape(-1, domain.dim))
        estimates.append(_extrapolate_to_zero(values.reshape(len(points), len(lengths), -1)))
    limits, errors, scales = np.array(estimates).swapaxes(0, 1)
    tolerance = SINGULARITIES.limit_tolerance * scales[:2].max(axis=0)
    error = np.maximum(errors[:2].max(axis=0), np.abs(limits[1] - limits[0]))
    is_contradicted = (errors[2] <= tolerance) & (np.abs(limits[2] - limits[0]) > 4 * tolerance)
    limit = np.where(errors[0] <= errors[1], limits[0], limits[1])
    return np.where((error <= tolerance) & ~is_contradicted, limit, np.nan), error


def _extrapolate_to_zero(values: Array) -> tuple[Array, Array, Array]:
    """From `values` (n, steps, size) at halving steps, find the best extrapolant, its error and the values' size."""
    windows = np.lib.stride_tricks.sliding_window_view(values, SINGULARITIES.extrapolation_order, axis=1)
    extrapolants = windows @ _compute_richardson_weights(SINGULARITIES.extrapolation_order)
    changes = np.abs(np.diff(extrapolants, axis=1))
    errors = changes[:, :-1] + changes[:, 1:]
    scales = np.abs(windows[:, 1:-1]).max(axis=-1)
    # Where cancellation is complete, the values are constant, and seem to have converged.
    is_constant = np.ptp(windows[:, 1:-1], axis=-1) == 0
    is_informative = ~is_constant | is_constant.all(axis=1, keepdims=True)
    scores = np.nan_to_num(np.where(is_informative, errors / (scales + 1e-300), np.nan), nan=np.inf, posinf=np.inf)
    best = scores.argmin(axis=1)[:, None]
    limit, error, scale = (
        np.take_along_axis(array, best, 1)[:, 0] for array in (extrapolants[:, 1:-1], errors, scales)
    )
    return limit, error, scale


@cache
def _compute_richardson_weights(order: int) -> Array:
    return np.linalg.solve(np.vander(0.5 ** np.arange(order), increasing=True).T, np.eye(order)[0])
