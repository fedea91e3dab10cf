"""Branch and bound proves a threshold just above a known maximum, and finds a point above one just below it."""

import time

import numpy as np
import pytest
from scipy import optimize, special

from measurecvx.domains import Ball, Box, Finite, Interval, Polytope, Simplex
from measurecvx.graph.enclosure.enclosure import Boxes
from measurecvx.kernels import Indicator, as_kernel, evaluation_context
from measurecvx.solver.branch_and_bound.polynomials import bound_polynomials, get_basis
from measurecvx.solver.branch_and_bound.search import prove_upper_bound
from measurecvx.solver.branch_and_bound.terms import restrict_enclosure

UNIT, SQUARE, GAINS = Interval(0, 1), Box([(0, 1), (0, 1)]), np.array([1.0, 3.0, 2.0])
TRIANGLE = Polytope([[-1, 0], [0, -1], [1, 2]], [0, 0, 2])
SEGMENT = Polytope([[1, 1], [-1, -1], [-1, 0], [0, -1]], [1, -1, 0, 0])
NARROW_MAXIMUM = lambda x: -((x - 0.8) ** 2) + 2 * np.exp(-(((x - 0.123456789) / 1e-8) ** 2))

MAXIMA = {
    "smooth": (Interval(0, 10), lambda x: x * np.exp(-x), np.exp(-1)),
    "constant": (Interval(0, 7), lambda x: np.sin(x) ** 2 + np.cos(x) ** 2, 1),
    "no point at all": (UNIT, lambda x: 3, 3),
    "narrow maximum": (UNIT, NARROW_MAXIMUM, 2 - (0.8 - 0.123456789) ** 2),
    "sharp parabola": (UNIT, lambda x: np.sin(x) - 1e16 * (x - 0.3) ** 2, np.sin(0.3)),
    "ridge": (SQUARE, lambda x: NARROW_MAXIMUM(x[0]) - (x[1] - 0.3) ** 2, 2 - (0.8 - 0.123456789) ** 2),
    "far from zero": (Interval(3e4, 3.03e4), lambda x: (60_200 * x - x**2 - 30_100**2) / 1e4, 0),
    "root at the edge": (UNIT, lambda x: -np.sqrt(x) - np.sqrt(1 - x) * 0.5, -0.5),
    "entropy at the edge": (UNIT, lambda x: special.xlogy(x, x) - x, 0),
    "kink": (UNIT, lambda x: 1 - abs(x - 1 / 3), 1),
    "convex kinks": (UNIT, lambda x: np.maximum(x - 0.3, 0) - 2 * max(x - 0.6, 0), 0.3),
    "oblique kink": (SQUARE, lambda x: -abs(x[0] - x[1]) - (x[0] - 0.3) ** 2, 0),
    "jump": (UNIT, lambda x: (x >= 0.3) - x, 0.7),
    "jumps that cancel": (Interval(-1, 1), lambda x: 1.0 * (3 * x < 1) + (3 * x >= 1) + (x < 0) + (x >= 0) - x * x, 2),
    "spike": (UNIT, lambda x: 1.0 * (x == 0.3), 1),
    "jumps in the plane": (SQUARE, lambda x: 1.0 * (x[0] < 0.3) + (x[0] >= 0.3) * (1 + (x[1] >= 0.7)) - x @ x, 1.42),
    "decided branch": (UNIT, lambda x: np.exp(x) if x > -1 else 0.0, np.e),
    "corner": (Box([(0, 1)] * 5), lambda x: np.exp(np.sum(x) / 5), np.e),
    "flat side": (Box([(0, 1), (2, 2)]), lambda x: x[1] * x[0] * (1 - x[0]), 0.5),
    "simplex inside": (Simplex(3), lambda x: np.prod(x), 1 / 27),
    "simplex face": (Simplex(3), lambda x: x[0] * x[1] ** 2 - x[2], 4 / 27),
    "simplex roots": (Simplex(3), lambda x: np.sqrt(x) @ [3, 4, -1], 5),
    "simplex vertex": (Simplex(4), lambda x: np.exp(x @ [1, 2, 0, 1]), np.exp(2)),
    "ball": (Ball([1, 0, 0], 2), lambda x: np.exp(x @ GAINS / 10), np.exp(0.1 + 0.2 * 14**0.5)),
    "whole sphere": (Ball([0, 0, 0], 1), lambda x: (x @ x) ** 2 - 0.9 * x @ x, 0.1),
    "polytope face": (TRIANGLE, lambda x: x[0] * x[1], 0.5),
    "whole face": (TRIANGLE, lambda x: (x[0] + 2 * x[1]) ** 2, 4),
    "flat polytope": (SEGMENT, lambda x: x[0] * x[1], 0.25),
    "finite": (Finite([1, 2, 5]), lambda x: {1: 0, 2: 7, 5: 1}[x], 7),
    "finite factor": (Finite([0, 1, 2]) * UNIT, lambda x: GAINS[int(x[0])] * np.sin(3 * x[1]), 3),
    "branch on a factor": (UNIT * Finite([0, 1]), lambda x: x[0] if x[1] else 2 - x[0], 2),
    "product": (Ball([0, 0], 1) * UNIT, lambda x: x[0] + x[1] + x[2] * (1 + x[0] - x[0]), 1 + 2**0.5),
}


def prove_function(domain, function, threshold, **options):
    return prove_upper_bound(
        domain, [(as_kernel(function, domain), np.ones(1), None)], threshold, domain.scan(2)[:0], **options
    )


@pytest.mark.parametrize("name", MAXIMA)
def test_a_true_threshold_is_proved_and_a_false_one_is_violated(name):
    domain, function, maximum = MAXIMA[name]
    margin = 1e-7 * max(abs(maximum), 1)
    proof = prove_function(domain, function, maximum + margin, budget=20_000)
    assert proof.is_proved
    assert len(proof.violating_points) == 0
    assert maximum - 1e-15 <= proof.upper_bound <= maximum + margin

    proof = prove_function(domain, function, maximum - margin, budget=20_000)
    assert not proof.is_proved
    assert proof.upper_bound >= maximum - 1e-15
    assert domain.contains(proof.violating_points).all()
    assert function(domain.to_user_points(proof.violating_points)[0]) > maximum - margin


def test_a_point_that_violates_the_threshold_comes_back_at_its_maximum():
    assert prove_function(UNIT, NARROW_MAXIMUM, 1e-7).violating_points[0, 0] == pytest.approx(0.123456789, abs=1e-12)


def test_log_kernels_with_weights_of_both_signs_and_impossible_rows():
    counts, domain = np.array([0.0, 1, 2, 7, 3]), Interval(0, 12)
    kernel = as_kernel(lambda rate: special.xlogy(counts, rate) - rate - 1e5, domain, log=True)
    w, shift = np.array([1, -0.5, 2, 3, 0]), special.gammaln(counts + 1) - 1e5
    grid = np.linspace(0, 12, 120_001)[:, None]
    tail = Indicator(domain, Interval(2, np.inf))
    maximum = np.max(np.exp(kernel.evaluate(grid) - shift) @ w + 0.5 * (grid[:, 0] >= 2))
    terms = [(kernel, w, shift), (tail, np.array([0.5]), None)]
    assert prove_upper_bound(domain, terms, maximum + 1e-7, grid[:1]).is_proved
    assert len(prove_upper_bound(domain, terms, maximum - 1e-7, grid[:1]).violating_points)


def repeated_measures():
    rng, times = np.random.default_rng(0), np.linspace(0.2, 1, 4)
    y = np.exp(-rng.uniform(0.4, 1.6, (30, 1)) * times) * (1 + 0.1 * rng.normal(size=(30, 4)))
    domain = Box([(0.1, 2), (0.5, 2)])
    return as_kernel(lambda b: np.sum(-50 * (y * b[1] * np.exp(b[0] * times) - 1) ** 2, axis=1), domain, log=True)


def test_a_likelihood_in_the_plane():
    kernel = repeated_measures()
    domain, grid = kernel.domain, kernel.domain.scan(10_000)
    evaluate = lambda points: np.exp(kernel.evaluate(np.atleast_2d(points))).sum(axis=1)
    maximum = optimize.minimize(
        lambda b: -evaluate(b)[0], grid[evaluate(grid).argmax()], method="Nelder-Mead", tol=1e-9
    )
    terms = [(kernel, np.ones(30), np.zeros(30))]
    assert prove_upper_bound(domain, terms, -maximum.fun * (1 + 1e-9), grid[:1]).is_proved
    np.testing.assert_allclose(
        prove_upper_bound(domain, terms, -maximum.fun * (1 - 1e-9), grid[:1]).violating_points[0], maximum.x, atol=1e-4
    )


def test_an_enclosure_restricted_to_smaller_boxes_holds_there():
    kernel, monomials, rng = repeated_measures(), get_basis(2, 4), np.random.default_rng(1)
    corners, parent_indices = rng.uniform(0.5, 1.5, (3, 2)), rng.integers(3, size=20)
    parents = Boxes(corners, corners + 0.05, 4)
    ends = np.sort(corners[parent_indices] + rng.uniform(0, 0.05, (2, 20, 2)), axis=0)
    boxes, t = Boxes(*ends, 4), rng.uniform(-1, 1, (20, 2))
    model = restrict_enclosure(kernel.enclose(parents.enclose_point()), parents, parent_indices, boxes, monomials).model
    polynomial = sum(raw * t[:, list(monomial)].prod(axis=1)[:, None] for monomial, raw in model.terms.items())
    assert (np.abs(kernel.evaluate(boxes.centre + boxes.radius * t) - polynomial) <= model.error).all()
    assert model.error.max() < 1e-2


def test_a_proof_that_stops_early_still_bounds():
    function = lambda x: np.sin(40 * x[0]) * np.cos(30 * x[1])
    proof = prove_function(SQUARE, function, 1 - 1e-13, budget=10)
    assert not proof.is_proved
    assert 1 <= proof.upper_bound < np.inf
    with evaluation_context(deadline=time.monotonic() - 1):
        assert prove_function(SQUARE, function, 2).upper_bound == np.inf


def test_a_threshold_within_rounding_of_the_maximum_ends_unproved_before_the_budget_does():
    proof = prove_function(UNIT, lambda x: 1e9 * x - 1e9 * x, 1e-12, budget=10_000)
    assert not proof.is_proved
    assert proof.box_count < 10_000


def test_a_function_that_treats_boxes_differently_is_refused():
    with pytest.raises(ValueError, match="prove"):
        prove_function(UNIT, lambda x: x if type(x).__name__ == "float" else 0 * x, 0.5)


@pytest.mark.parametrize(("d", "order"), [(1, 6), (1, 14), (2, 4), (2, 8), (3, 3)])
def test_polynomial_bounds_hold_at_random_points(d, order):
    rng, monomials = np.random.default_rng(d), get_basis(d, order)
    rows = rng.normal(size=(200, len(monomials.degrees))) * 0.4**monomials.degrees
    rows[::2, 1] *= 10  # monotone along the first axis
    limits = rng.normal(size=(200, 2, len(monomials.degrees))) * (monomials.degrees <= 2) * 0.5**monomials.degrees
    points = np.clip(rng.uniform(-1.2, 1.2, (4000, d)), -1, 1)
    powers = np.prod(points[:, None] ** monomials.exponents, axis=2).T
    for given, feasible in ((None, True), (limits, (limits @ powers <= 0).all(axis=1))):
        sampled = np.where(feasible, rows @ powers, -np.inf).max(axis=1)
        assert (bound_polynomials(monomials, rows, given, sampled + 0.01)[0] >= sampled).all()
