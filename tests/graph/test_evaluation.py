"""A graph's values in each memory layout, and with repeated entries shared, against calls of the function."""

import numpy as np
import pytest
from scipy import special

from measurecvx.domains import Box
from measurecvx.graph.functions import ARITHMETIC_FUNCTIONS
from measurecvx.graph.operations import Elementwise
from measurecvx.graph.tracing.recorder import record_function

PLANE = Box([(-0.9, 0.9), (1.1, 2)])


def record_graph(function):
    return record_function(function, PLANE, np.shape(function(PLANE.upper)))


def evaluate_both(function, point_count):
    points = PLANE.sample(point_count, np.random.default_rng(0))
    return record_graph(function).evaluate(points)[0], np.array([np.ravel(function(point)) for point in points])


def count_costly_entries(graph):
    steps = [step for step in graph.steps if isinstance(step.operation, Elementwise)]
    return sum(step.size for step in steps if step.operation.function not in ARITHMETIC_FUNCTIONS)


@pytest.mark.parametrize("point_count", [1, 3, 700])
@pytest.mark.parametrize("length", [3, 12, 200])
@pytest.mark.parametrize(
    "function",
    [
        lambda p, t: np.outer(p[0] * t, p + 1)[::-1, 1],
        lambda p, t: np.r_[1.0, p, np.maximum(p[0] * t, t - 1) + 1, (p[0] < t) & (t < p[1])],
        lambda p, t: np.sum((t[:, None] - p) ** 2, axis=1) * np.sum(t * p[1]) + np.cumsum(t + p[1]),
        lambda p, t: np.sum(t[:, None] * p * p, axis=0),
        lambda p, t: (shifted := t - p[0]) * np.minimum(shifted[::-1], shifted) - shifted,
        lambda p, t: np.exp(-3000 * (t - p[0]) ** 2),
        lambda p, t: np.exp(p[1] - 3000 * (t - p[0]) ** 2) + 0.0,
        lambda p, t: t,
    ],
)
def test_values_are_the_functions_to_the_last_bit(function, length, point_count):
    times = np.linspace(0.1, 3, length)
    np.testing.assert_array_equal(*evaluate_both(lambda p: function(p, times), point_count))


@pytest.mark.parametrize("length", [3, 200])
@pytest.mark.parametrize("exponents", [np.arange(7), [0, 0], [16, 1], [2, 0.5], [3, -1], [40, 2], 5])
def test_powers(exponents, length):
    times = np.linspace(1, 3, length)[:, None]
    np.testing.assert_allclose(*evaluate_both(lambda p: (times + p[0]) ** np.array(exponents), 5), rtol=4e-15)


def test_a_costly_function_is_computed_once_for_each_distinct_argument():
    times = np.tile([0.0, -0.0, 1, 2, 4], 60)
    doses = np.repeat([1.0, 2, 5], 100)
    noise = np.random.default_rng(1).random(300)
    function = lambda p: noise - special.expit(np.exp(-p[0] * times) * doses / p[1]) * np.arctan2(times * p[1], -1)
    np.testing.assert_array_equal(*evaluate_both(function, 9))
    assert count_costly_entries(record_graph(function)) <= 5 + 15 + 5


def test_a_gathered_parameter_is_shared_too():
    groups = np.random.default_rng(1).integers(0, 2, (50, 4))
    function = lambda p: np.log1p(p[groups] ** 2).sum(axis=1)
    np.testing.assert_array_equal(*evaluate_both(function, 9))
    assert count_costly_entries(record_graph(function)) == 2


def test_evaluation_restores_the_buffer_size_of_numpy():
    expected = np.getbufsize()
    points = PLANE.sample(5000, np.random.default_rng(0))
    record_graph(lambda p: 2 * p).evaluate_block(points, [np.empty_like(points)])
    assert np.getbufsize() == expected
