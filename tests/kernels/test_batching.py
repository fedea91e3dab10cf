"""A batched kernel gives the values of the user's own function, called at one point at a time."""

import functools
import math
import tracemalloc
from dataclasses import dataclass
from math import erf
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.stats
from numpy import array, cos
from scipy import sparse, special, stats
from scipy.integrate import quad, solve_ivp
from scipy.interpolate import CubicSpline
from scipy.stats import norm

from measurecvx.domains import Box, Finite, Interval
from measurecvx.kernels import as_kernel, vectorized

RNG = np.random.default_rng(0)
LINE, SPACE = Interval(0.1, 2), Box([(0.1, 2), (0.5, 3), (-1, 1)])
Y, T, THREE = RNG.normal(size=12), np.linspace(0.1, 3, 12), np.array([0.3, 1.0, 2.0])
IDS, COUNTS, A = np.repeat(np.arange(4), 3), RNG.poisson(2, 12), RNG.normal(size=(12, 3))
TABLE, POLARS = pd.DataFrame({"y": Y, "t": T}), pl.DataFrame({"y": Y})
COLUMN, FROZEN, SPLINE, SPARSE = POLARS["y"], stats.gamma(2.0, scale=0.5), CubicSpline(T, Y), sparse.csr_array(A)
CHEBYSHEV = np.polynomial.Chebyshev([1, 2], domain=[0, 3])
LOGPDF, BASIS = stats.t.logpdf, [math.sin, lambda x: math.cos(x), np.exp]


def compute_features(x):
    return np.array([1, x, x**2])


def fill_array(beta):
    jacobian = np.zeros((2, 3))
    jacobian[0, 0] = beta[0]
    jacobian[1] = beta**2
    jacobian[:, 2] += 1
    return jacobian


def accumulate_terms(x):
    total = np.zeros(12)
    for power in range(3):
        total += T * x**power
    total[total > 3] = 3
    return total


def import_inside(x):
    import math

    from scipy.stats import laplace

    return [math.exp(x), laplace.pdf(x)]


def scatter_entries(x):
    totals = np.zeros(4)
    np.add.at(totals, IDS, (Y - x) ** 2)
    return totals


def integrate_by_euler(beta):
    level, path = 1.0, []
    for _ in range(20):
        level -= 0.05 * beta[0] * level / (beta[1] + level)
        path.append(level)
    return np.array(path)


def piecewise(x):
    if x < 0.5:
        return [0, x]
    return [math.log(x), 1] if x < 1.5 else (x, -x)


def overwrites_its_argument(beta):
    beta *= 2
    beta[0] = 1
    return beta


@dataclass
class Model:
    y: np.ndarray

    def predict(self, beta):
        K, V, _ = beta
        return math.exp(-K) / V * T

    def __call__(self, beta):
        return np.bincount(IDS, norm.logpdf(self.y, self.predict(beta), 0.1 + 0.1 * self.predict(beta)))


class Study(NamedTuple):
    predict: object

    def logf(self, beta):
        return np.bincount(IDS, stats.laplace.logpdf(Y, self.predict(beta)))


OF_A_NUMBER = [
    lambda x: -0.5 * (Y - x) ** 2,
    lambda x: (THREE - x) ** 3 + x**7,
    lambda x: 3,
    lambda x: THREE,
    np.exp,
    math.exp,
    lambda x: np.outer(compute_features(x), compute_features(x)),
    lambda x: array([1, cos(x), erf(x)]),
    lambda x: np.r_[1, np.cos(T * x), x],
    lambda x: np.c_[T * x, T],
    lambda x: x ** np.arange(4),
    lambda x: [f(x) for f in BASIS],
    lambda x: np.exp(np.max(x)),
    lambda x: np.sum(np.exp(x) * np.full(3, 0.2)),
    lambda x: np.cumsum([np.exp(x), 0 * x]),
    lambda x: max(x - 1, 0) + min([x, 1, 0.5]) + abs(float(x) - 1),
    lambda x: (x > 1.99) + (x > 1.98),
    lambda x: int(x > 1) - (x > 0.5),
    lambda x: 0.5 <= x < 1,
    lambda x: np.asarray([x, 1], dtype=float) if isinstance(x, float) else None,
    lambda x: np.full(2, x) + np.ones_like(x),
    lambda x: np.where(x < T, np.log(T - x), -1),
    lambda x: np.select([x < 1, x < 1.5], [x, 2 * x], -1),
    lambda x: np.clip(Y * x, -1, 1).mean() + np.std(Y * x, ddof=1),
    lambda x: np.polyval(THREE, x) + np.interp(x, T, Y) + np.digitize(x, T) + SPLINE(x),
    lambda x: np.trapezoid(np.exp(-x * T), T),
    lambda x: np.diff(norm.cdf(T, x), prepend=0, append=1),
    lambda x: norm.logpdf(Y, x),
    lambda x: norm.pdf(Y, loc=x, scale=T) + norm.sf(x) + norm.logcdf(Y, 0, x) + norm.logsf(x, Y),
    lambda x: scipy.stats.norm(x, 2).logpdf(Y),
    lambda x: stats.poisson.pmf(COUNTS, x * T),
    lambda x: FROZEN.logpdf(x * T) + LOGPDF(Y, 3, loc=x),
    lambda x: special.logsumexp([Y * x, T], axis=0, b=[[0.3], [0.7]]),
    lambda x: special.softmax(THREE * x) + special.gammaln(x),
    lambda x: -((TABLE.y - x * TABLE["t"]) ** 2),
    lambda x: np.exp(-x * TABLE.t).to_numpy(),
    lambda x: (COLUMN - x) * (POLARS["y"] - x),
    functools.partial(lambda scale, x, shift: scale * math.sqrt(x) + shift, 2, shift=1),
    lambda x: np.polynomial.legendre.legvander(x, 3)[0] + CHEBYSHEV(x),
    lambda x: np.maximum.reduce([x, 1, 2 * x - 1]) + np.average(Y * x, weights=T) + np.count_nonzero(x > T),
    lambda x: np.linspace(1, x, 4),
    import_inside,
    scatter_entries,
    accumulate_terms,
    piecewise,
]
OF_A_VECTOR = [
    lambda x: x,
    lambda x: -0.5 * x @ x,
    lambda x: A @ x + np.dot(x, A.T) + SPARSE @ x,
    lambda x: A[:3] @ np.outer(x, x) @ A.T,
    lambda x: np.outer(x, x) @ np.diag(x) @ x + x @ np.outer(x, THREE),
    lambda x: np.sum((A - x) ** 2, axis=-1) + np.linalg.norm(A - x, axis=1) + np.linalg.norm(x, 1),
    lambda x: (A * x).sum(axis=0, keepdims=True).T * x.prod() + x.max(),
    lambda x: np.r_[x, x[0] * x[1]][[3, 0, 0]] + x[::-1] + x[THREE > 0],
    lambda x: np.vstack([x, THREE, [1, x[0], 2]]),
    lambda x: np.concatenate(([1], x, x**2)).reshape(-1, 1),
    lambda x: np.stack([x, 2 * x], axis=-1).ravel(),
    lambda x: np.block([[np.outer(x, x), x[:, None]], [x, 1]]),
    lambda x: np.outer(x, x)[np.triu_indices(3)],
    lambda x: np.append(np.tile(x, 2), np.roll(x, 1)),
    lambda x: np.kron(x, [1, x[0]]) + np.trace(np.outer(x, x)),
    lambda x: np.linalg.solve(np.eye(3) + np.outer(x, x), x) + np.linalg.slogdet(np.eye(3) + np.outer(x, x))[1],
    lambda x: np.einsum("ij,j", A, x) + np.einsum("ij,jk,ik->i", A - x, np.eye(3), A - x),
    lambda x: np.subtract.outer(T, x) + np.sort(x) + np.cumprod(x),
    lambda x: np.add.reduceat(np.exp(-x[0] * T), [0, 5, 7]),
    lambda x: np.all(x > 0.6) | (x[0] < 0.3),
    lambda x: stats.multivariate_normal.logpdf(A, mean=x, cov=np.diag(THREE)),
    lambda x: stats.multivariate_normal(THREE, 2.0).pdf(x),
    lambda x: max(x) + sum(x) + math.hypot(*x),
    lambda x: np.tensordot(A, np.outer(x, x), 1) + np.linalg.solve(A[:3], x) + np.tensordot(x, A, (0, 1))[0],
    fill_array,
    integrate_by_euler,
    overwrites_its_argument,
    Model(Y),
    Study(lambda beta: math.exp(beta[0]) * T).logf,
]


def evaluate_pointwise(function, domain, points):
    with np.errstate(all="ignore"):
        points = points[:, 0].tolist() if domain.scalar else points.copy()
        return np.array([np.asarray(function(point), dtype=float) for point in points])


@pytest.mark.parametrize(("function", "domain"), [(f, LINE) for f in OF_A_NUMBER] + [(f, SPACE) for f in OF_A_VECTOR])
def test_natural_kernels_batch_and_give_the_same_values(function, domain):
    kernel = as_kernel(function, domain)
    assert kernel.is_batched
    for count in (1, 3, 12, 40):
        points = domain.scan(40)[-count:]
        expected, values = evaluate_pointwise(function, domain, points), kernel.evaluate(points)
        assert kernel.shape == expected.shape[1:]
        np.testing.assert_allclose(values, expected.reshape(len(points), -1), rtol=1e-11, atol=1e-13)
        values += 1  # the caller owns the result
        np.testing.assert_array_equal(points, domain.scan(40)[-count:])
    assert kernel.verify_values(points)
    kernel.check_unchanged()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: quad(np.cos, 0, 3 * x)[0],
        lambda x: solve_ivp(lambda t, c: -x * c, (0, 1), [1.0], t_eval=[0.5, 1]).y[0],
        lambda x: (TABLE.y - x).groupby(IDS).sum(),
        lambda x: {True: 1.0, False: x}[x > 1],
        lambda x: np.asarray_chkfinite(x) * (np.max(x) < 1.999),
    ],
)
def test_other_kernels_are_called_point_by_point(function, capfd):
    kernel, points = as_kernel(function, LINE), LINE.scan(5)
    assert not kernel.is_batched
    np.testing.assert_array_equal(
        kernel.evaluate(points), evaluate_pointwise(function, LINE, points).reshape(len(points), -1)
    )
    assert capfd.readouterr() == ("", "")


def test_confirm_discards_a_graph_that_the_checks_let_through():
    def function(x):
        return x + (x == 1.2345) if x.__class__.__name__ == "float" else x

    kernel, edge = as_kernel(function, LINE), np.array([[1.2345]])
    assert kernel.is_batched
    assert not kernel.verify_values(edge)
    assert not kernel.is_batched
    assert kernel.evaluate(edge) == 1.2345 + 1


def test_blocks_bound_the_temporaries():
    data, points = np.linspace(0, 1, 50_000), LINE.scan(300)
    kernel = as_kernel(lambda x: np.mean((data - x) ** 2), LINE)
    tracemalloc.start()
    values = kernel.evaluate(points)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(values, (points - 0.5) ** 2 + data.var())
    assert peak_bytes < 3 * data.nbytes


def test_a_branch_for_every_point_falls_back_to_a_loop():
    def count_halvings(x):
        count, edge = 0, 0.0
        while edge < x:
            count, edge = count + 1, edge + 2**-7
        return count

    points = LINE.scan(300)
    np.testing.assert_array_equal(as_kernel(count_halvings, LINE).evaluate(points), np.ceil(points * 2**7))


def test_a_long_program_counts_as_costly_and_is_batched_only_for_many_points():
    calls = []

    def compute_decay(rate):
        calls.append(1)
        level = 1.0
        for _ in range(400):
            level -= rate * level / 400
        return level

    kernel = as_kernel(compute_decay, LINE)
    assert not kernel.is_batched
    for count, expected_calls in ((5, 5), (501, 0)):
        calls.clear()
        points = LINE.scan(501)[:count]
        np.testing.assert_allclose(kernel.evaluate(points), (1 - points / 400) ** 400)
        assert len(calls) == expected_calls


def test_single_precision_data_does_not_round_the_point():
    single, points = Y.astype(np.float32), LINE.scan(7)
    kernel = as_kernel(lambda x: (single - x) ** 2, LINE)
    assert kernel.is_batched
    assert kernel.verify_values(points)
    np.testing.assert_allclose(kernel.evaluate(points), (single.astype(float) - points) ** 2, rtol=1e-15)


def test_finite_points_can_index_a_table():
    domain = Finite([0, 1, 2])
    np.testing.assert_array_equal(as_kernel(lambda w: THREE[int(w)], domain).evaluate(domain.scan(3))[:, 0], THREE)
    np.testing.assert_array_equal(as_kernel(lambda w: w in (0, 2), domain).evaluate(domain.scan(3))[:, 0], [1, 0, 1])


def test_vectorized_kernels_get_points_along_the_first_axis():
    function, points = vectorized(lambda x: x[:, :2] * x[:, 2:]), SPACE.scan(30)
    np.testing.assert_array_equal(as_kernel(function, SPACE).evaluate(points), function(points))
    assert as_kernel(vectorized(np.exp), LINE).shape == ()
    assert as_kernel(function, SPACE).evaluate(points[:0]).shape == (0, 2)


@pytest.mark.parametrize("function", [lambda x: 1.0, lambda x: np.array([x, x, x]), lambda x: np.outer(x, x)])
def test_a_vectorized_kernel_with_the_wrong_shape_is_refused(function):
    with pytest.raises(ValueError, match="shape"):
        as_kernel(vectorized(function), LINE)
