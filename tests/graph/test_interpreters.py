"""Derivatives, single rows and switching functions, each against values of the function itself."""

import math

import numpy as np
import pytest
from scipy import interpolate, sparse, special, stats

from measurecvx.domains import Box, Interval
from measurecvx.graph.differentiate import build_derivative_graph
from measurecvx.graph.partials import _PARTIALS
from measurecvx.graph.rows import build_row_graph
from measurecvx.kernels import as_kernel

RNG = np.random.default_rng(0)
PLANE = Box([(0.2, 0.9), (1.1, 2)])
POINTS = PLANE.sample(7, RNG)
TIMES = np.linspace(0.1, 3, 12)
SUBJECTS = RNG.permutation([0, 0, 0, 0, 0, 1, 3, 3, 4, 4, 4, 4])
MATRIX = RNG.normal(size=(12, 2))
SPARSE = sparse.random_array((5, 12), density=0.4, rng=RNG).tocsr()
SPLINE = interpolate.CubicSpline(TIMES, np.sin(TIMES))
KERNELS = [
    lambda p: np.bincount(SUBJECTS, stats.norm.logpdf(TIMES, np.exp(-p[0] * TIMES) / p[1], 0.2 + p[0])),
    lambda p: np.sum((MATRIX - p) ** 3, axis=1) + special.expit(MATRIX @ p),
    lambda p: np.r_[np.outer(p, p).ravel(), np.cumsum(TIMES ** p[0]), p[1]],
    lambda p: SPARSE @ special.exprel((p[0] - p[1]) * TIMES),
    lambda p: np.sqrt(np.maximum(TIMES - p[1], 0) + 1) * (p[0] < TIMES) + SPLINE(p[0] * TIMES),
    lambda p: [p[0] ** 2 if p[0] < 0.5 else p[1] / p[0], special.logsumexp(MATRIX * p)],
]


def assert_derivatives_match_differences(kernel, points):
    values, first, second = kernel.compute_derivatives(points)
    np.testing.assert_allclose(values, kernel.evaluate(points))
    for axis, step in enumerate(1e-6 * np.eye(points.shape[1])):
        ahead, behind = kernel.compute_derivatives(points + step), kernel.compute_derivatives(points - step)
        np.testing.assert_allclose(first[:, axis], (ahead[0] - behind[0]) / 2e-6, rtol=1e-6, atol=1e-7)
        np.testing.assert_allclose(second[:, axis], (ahead[1] - behind[1]) / 2e-6, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("function", KERNELS)
def test_derivatives_match_differences(function):
    assert_derivatives_match_differences(as_kernel(function, PLANE), POINTS)


@pytest.mark.parametrize(
    "ufunc", sorted((f for f in _PARTIALS if isinstance(f, np.ufunc)), key=repr), ids=lambda f: f.__name__
)
def test_each_partial_derivative_matches_differences(ufunc):
    is_known = [partial is not None for partial in _PARTIALS[ufunc]]

    def function(p):
        arguments = [p[1] + 1, p[1], p[0] + 2 * (ufunc is np.arccosh)][-ufunc.nin :]
        return ufunc(*(argument if known else 2.5 for argument, known in zip(arguments, is_known)))

    graph = build_derivative_graph(as_kernel(function, PLANE).graph, order=1)
    for axis, step in enumerate(1e-6 * np.eye(2)):
        differences = (graph.evaluate(POINTS + step)[0] - graph.evaluate(POINTS - step)[0]) / 2e-6
        np.testing.assert_allclose(graph.evaluate(POINTS)[1][:, axis], differences[:, 0], rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("function", KERNELS)
def test_row_graph_matches_whole_columns(function):
    kernel = as_kernel(function, PLANE)
    points, rows = POINTS.repeat(kernel.size, axis=0), np.tile(np.arange(kernel.size), len(POINTS))
    values = build_row_graph(kernel.graph, kernel.size).evaluate(points, rows)[0]
    np.testing.assert_allclose(values.ravel(), kernel.evaluate(POINTS).ravel(), rtol=1e-13, atol=1e-15)


def test_one_row_of_a_population_model_costs_one_subject():
    subjects, times = np.arange(3000) // 3, np.linspace(1, 4, 3000)
    kernel = as_kernel(lambda p: np.bincount(subjects, -((times - np.exp(-p[0] * times) / p[1]) ** 2)), PLANE)
    assert sum(kernel.row_graph.graph.sizes) < sum(kernel.graph.sizes) / 300
    points, rows = PLANE.sample(50, RNG), np.arange(50) * 20
    np.testing.assert_allclose(kernel.evaluate_rows(points, rows), kernel.evaluate(points)[np.arange(50), rows])


@pytest.mark.parametrize(
    ("function", "jump_count"),
    [
        (lambda x: (x >= TIMES) / x, 12),
        (lambda x: np.where(x == TIMES, 1, 0), 24),
        (lambda x: 5.0 if 0.7 < x < 0.7 + 1e-12 else x, 2),
        (lambda x: abs(x - 0.3) <= 1e-9, 2),
        (lambda x: (x - 0.3) ** 2 < 1e-16, 2),
        (lambda x: math.exp(x) > 2.5, 1),
        (lambda x: x**5 + x**3 >= TIMES, 12),
        (lambda x: x // 0.1, 39),
        (lambda x: np.ceil(x) + round(x) + np.trunc(x - 2.25), 10),
        (lambda x: np.digitize(x, TIMES), 12),
    ],
)
def test_breakpoints_are_the_adjacent_floats_of_every_jump(function, jump_count):
    (breakpoints,) = as_kernel(function, Interval(0.05, 3.95)).switching.breakpoints
    np.testing.assert_array_equal(np.nextafter(breakpoints.below, np.inf), breakpoints.above)
    pairs = set(zip(breakpoints.below[breakpoints.is_jump].tolist(), breakpoints.above[breakpoints.is_jump].tolist()))
    assert sum(np.max(np.abs(1.0 * function(above) - function(below))) > 0.1 for below, above in pairs) == jump_count


def test_switching_functions_know_their_rows_and_coordinates():
    function = lambda p: np.r_[np.bincount(SUBJECTS, np.maximum(TIMES - p[1], 0)), p @ p <= 2]
    switching = as_kernel(function, PLANE).switching
    crossed = np.flatnonzero((TIMES > 1.1) & (TIMES < 2))
    assert switching.is_jump.tolist() == [False] * len(crossed) + [True]
    assert switching.axes.tolist() == [[False, True]] * len(crossed) + [[True, True]]
    assert switching.rows.toarray().nonzero()[1].tolist() == [*SUBJECTS[crossed], 5]
    np.testing.assert_allclose(switching.breakpoints[1].below, TIMES[crossed])
    values, gradients = switching.differentiate(POINTS)
    np.testing.assert_allclose(values[:, -1], 2 - np.sum(POINTS**2, axis=1))
    np.testing.assert_allclose(gradients[:, :, -1], -2 * POINTS)


def test_smooth_kernel_has_no_switching_function_and_an_opaque_one_is_unknown():
    assert as_kernel(lambda p: stats.norm.pdf(TIMES, *p) + abs(p[0]), PLANE).switching.count == 0
    assert as_kernel(lambda p: stats.triang.pdf(p[0], 0.5), PLANE).switching is None
