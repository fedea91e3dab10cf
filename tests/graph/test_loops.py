"""Loops over rows and subjects become a few steps on arrays, with the function's own values."""

import math

import cvxpy as cp
import numpy as np
import pytest
from scipy import stats

import measurecvx as mc
from measurecvx.graph.tracing.recorder import record_function

RNG = np.random.default_rng(0)
PLANE = mc.Box([(0.2, 0.9), (1.1, 2)])
POINTS = PLANE.sample(9, RNG)
ROWS = np.round(RNG.normal(size=120), 2).tolist()
TIMES = [np.sort(RNG.uniform(0.2, 3, RNG.integers(0, 13))) for _ in range(150)]
MATRIX = RNG.normal(size=(3, 3))


def accumulate_by_subject(p):
    totals = np.zeros(len(TIMES))
    for subject, times in enumerate(TIMES):
        total = 0
        for index, time in enumerate(times):
            term = math.exp(-p[0] * time) / p[1]
            total = total - term if subject % 5 == 0 and index == 1 else total + term
        totals[subject] = total
    return totals


def reuse_partial_sums(p):
    partial_sums = np.cumsum(np.array([math.sin(p[0] * row) ** 2 / p[1] for row in ROWS]))
    return partial_sums[::7] - sum(math.cos(p[1] + row) for row in ROWS)


def integrate_each_subject(p):
    amounts = []
    for dose in ROWS[:40]:
        amount = 3 + dose
        for _ in range(5):
            amount = amount - 0.1 * p[0] * amount / (p[1] + amount)
        amounts.append(amount)
    return amounts


LOOPS = [
    lambda p: [-0.5 * (row - p[0]) ** 2 / p[1] for row in ROWS],
    lambda p: sum(abs(row - p[0]) * p[1] for row in ROWS),
    lambda p: [(p[0] < row) & (row < p[1]) for row in ROWS],
    lambda p: [max(row - p[0], 0.0) + (row > p[1]) for row in ROWS],
    lambda p: [p[0] ** (index % 7) * p[1] ** row for index, row in enumerate(ROWS)],
    lambda p: np.array([np.outer(p + row, MATRIX[0] * row) for row in ROWS]),
    lambda p: [stats.norm.logpdf(times, np.exp(-p[0] * times), p[1]).sum() for times in TIMES if len(times)],
    lambda p: [stats.triang.cdf(row * p[0], 0.3) + np.interp(row * p[1], [-9, 0, 9], [1, 0, 2]) for row in ROWS],
    accumulate_by_subject,
    reuse_partial_sums,
    integrate_each_subject,
]


def record_and_compare(function):
    graph = record_function(function, PLANE, np.shape(function(POINTS[0])))
    expected = [np.ravel(function(point)) for point in POINTS]
    np.testing.assert_allclose(graph.evaluate(POINTS)[0], expected, rtol=1e-13, atol=1e-13)
    return graph


@pytest.mark.parametrize("function", LOOPS)
def test_a_loop_leaves_few_steps(function):
    assert len(record_and_compare(function).sizes) < 70


@pytest.mark.parametrize(
    "function",
    [
        lambda p: [np.exp(np.sin(np.cos(np.tanh(np.r_[p, row] @ MATRIX) + 1) * 2) / 3).sum() for row in ROWS],
        lambda p: [np.sum(np.exp(p[0] * times + 1) * p[1]) for times in TIMES],
        lambda p: [np.sum(np.sin(p[0] * row + 1) ** 2 * np.linspace(0, 1, 2000)) for row in ROWS],
    ],
)
def test_a_loop_with_steps_that_are_not_merged(function):
    record_and_compare(function)


def test_a_likelihood_written_as_a_loop_is_solved_and_proved_as_an_array_is():
    values = []
    for log_kernel in (
        lambda p: [-0.5 * ((row - p[0]) / p[1]) ** 2 - math.log(p[1]) for row in ROWS],
        lambda p: stats.norm.logpdf(ROWS, *p) + 0.5 * math.log(2 * math.pi),
    ):
        problem = mc.Problem(cp.Maximize(cp.sum(mc.Measure(mc.Box([(-2, 2), (0.8, 2)])).log_expect(log_kernel))))
        values.append(problem.solve())
        assert problem.proved
    assert values[0] == pytest.approx(values[1], rel=1e-7)
