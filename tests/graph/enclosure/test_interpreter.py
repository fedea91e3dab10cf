"""An enclosure holds the value that mpmath gives, at every point of its box."""

import math
import operator

import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats
from scipy.integrate import quad

from measurecvx.domains import Box, Interval
from measurecvx.graph.enclosure.enclosure import Boxes
from measurecvx.kernels import Indicator, Kernel, One, Outer, Power, as_kernel, vectorized

mp = mp.mp.clone()
mp.dps = 60


def expit(x):
    return 1 / (1 + mp.exp(-x))


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


# Each function for NumPy and for mpmath, with the least argument that it takes.
UNARY = {
    "exp": (np.exp, mp.exp, None),
    "expm1": (np.expm1, mp.expm1, None),
    "exp2": (np.exp2, lambda x: 2**x, None),
    "log": (np.log, mp.log, 0),
    "log10": (np.log10, mp.log10, 0),
    "log1p": (np.log1p, mp.log1p, -1),
    "sqrt": (np.sqrt, mp.sqrt, 0),
    "sin": (np.sin, mp.sin, None),
    "cos": (np.cos, mp.cos, None),
    "tan": (np.tan, mp.tan, None),
    "arctan": (np.arctan, mp.atan, None),
    "tanh": (np.tanh, mp.tanh, None),
    "sinh": (np.sinh, mp.sinh, None),
    "cosh": (np.cosh, mp.cosh, None),
    "abs": (abs, abs, None),
    "floor": (np.floor, mp.floor, None),
    "sign": (np.sign, mp.sign, None),
    "expit": (special.expit, expit, None),
    "log_expit": (special.log_expit, lambda x: -mp.log1p(mp.exp(-x)), None),
    "exprel": (special.exprel, lambda x: mp.expm1(x) / x if x else mp.one, None),
    "ndtr": (special.ndtr, mp.ncdf, None),
    "log_ndtr": (special.log_ndtr, log_ndtr, None),
    "erf": (special.erf, mp.erf, None),
    "gammaln": (special.gammaln, mp.loggamma, 0),
    "entr": (special.entr, lambda x: -x * mp.log(x), 0),
    "arcsinh": (np.arcsinh, mp.asinh, None),
    "arccosh": (np.arccosh, mp.acosh, 1),
    "gammainc": (lambda x: special.gammainc(2.5, x), lambda x: mp.gammainc(2.5, 0, x, regularized=True), 0),
    "gammaincc": (lambda x: special.gammaincc(0.5, x), lambda x: mp.gammainc(0.5, x, regularized=True), 0),
    "j0": (special.j0, lambda x: mp.besselj(0, x), None),
    "jv": (lambda x: special.jv(3, x), lambda x: mp.besselj(3, x), None),
    "i1": (special.i1, lambda x: mp.besseli(1, x), None),
    "k0": (special.k0, lambda x: mp.besselk(0, x), 0),
    "kv": (lambda x: special.kv(1.5, x), lambda x: mp.besselk(1.5, x), 0),
    "exp1": (special.exp1, mp.e1, 0),
    "digamma": (special.digamma, mp.digamma, 0),
    "arctan2": (lambda x: np.arctan2(np.sin(x), 0.5 - x), lambda x: mp.atan2(mp.sin(x), 0.5 - x), None),
    "argmax": (lambda x: np.argmax([x, 1, -x]), lambda x: 0 if x >= 1 else 1 if x >= -1 else 2, None),
    "trunc": (np.trunc, lambda x: mp.sign(x) * mp.floor(abs(x)), None),
    "interp": (
        lambda x: np.interp(x, [-2, 0, 1, 3], [1, 0, 4, 4]),
        lambda x: min(-x / 2, 1) if x < 0 else min(4 * x, 4),
        None,
    ),
    "base": (lambda x: 0.3**x, lambda x: mp.mpf(0.3) ** x, None),
    **{f"power {p}": (lambda x, p=p: x**p, lambda x, p=p: x**p, None) for p in (2, 3, 9, -1, -2, -3)},
    **{f"power {p}": (lambda x, p=p: x**p, lambda x, p=p: x ** mp.mpf(p), 0) for p in (0.1, 1.5, 8.5, -0.5)},
}
BINARY = [
    *[(operation, operation) for operation in (operator.add, operator.sub, operator.mul)] * 2,
    (lambda a, b: a / (b - 0.3),) * 2,
    (np.maximum, max),
    (
        lambda a, b: special.betainc(1 + 1 / (1 + a * a), 2.5, 0.5 + b / (2 + b * b)),
        lambda a, b: mp.betainc(1 + 1 / (1 + a * a), 2.5, 0, 0.5 + b / (2 + b * b), regularized=True),
    ),
    (np.minimum, min),
    (np.logaddexp, lambda a, b: max(a, b) + mp.log1p(mp.exp(-abs(a - b)))),
    (lambda a, b: np.where(a > b, a * b, a - 1), lambda a, b: a * b if a > b else a - 1),
    (lambda a, b: 1.0 * ((a <= b) & (b < 1)), lambda a, b: mp.mpf(int(a <= b < 1))),
    (lambda a, b: special.xlog1py(a, b * b), lambda a, b: a * mp.log1p(b * b)),
    (lambda a, b: (1 + a * a) ** b, lambda a, b: (1 + a * a) ** b),
]


class Formula(Kernel):
    def __init__(self, formula, dim):
        self.formula, self.domain = formula, Box([(-np.inf, np.inf)] * dim)
        self.shape = np.shape(formula(np.full(dim, 1.7)))

    def evaluate(self, points):
        return np.array([np.ravel(self.formula(point)) for point in points])


def assert_encloses(kernel, exact, lower, upper, order, rng):
    """Check the interval and the Taylor model at corners and inner points. Returns the models' errors."""
    boxes = Boxes(lower, upper, order)
    enclosure = kernel.enclose(boxes.enclose_point())
    full = lambda raw: np.broadcast_to(raw, (len(lower), enclosure.size))
    with np.errstate(all="ignore"):
        lower_end, upper_end, error = map(full, (*enclosure.range, enclosure.model.error))
    terms = {monomial: full(raw) for monomial, raw in enclosure.model.terms.items()}
    for box in range(len(lower)):
        inner = np.clip(rng.uniform(lower[box], upper[box]), lower[box], upper[box])
        for point in (lower[box], upper[box], inner):
            x = [mp.mpf(float(value)) for value in point]
            t = [(value - c) / r if r else 0 for value, c, r in zip(x, boxes.centre[box], boxes.radius[box])]
            for entry, value in enumerate(exact(x)):
                at = box, entry
                assert lower_end[at] <= value <= upper_end[at], (point, value)
                if np.isfinite([error[at], *(raw[at] for raw in terms.values())]).all():
                    polynomial = mp.fsum(
                        mp.fprod([raw[at], *(t[i] for i in monomial)]) for monomial, raw in terms.items()
                    )
                    assert abs(value - polynomial) <= error[at], (lower[box], upper[box], point)
    return error


@pytest.mark.parametrize("name", UNARY)
@pytest.mark.parametrize("order", [2, 3, 6])
def test_each_function_at_every_scale(name, order):
    function, exact, lower_end = UNARY[name]
    rng = np.random.default_rng(order)
    centres = rng.choice([-1, 1], 30) * 10.0 ** np.r_[rng.uniform(-9, 3, 15), rng.uniform(-0.5, 1.6, 15)]
    radii = 10.0 ** np.r_[rng.uniform(-16, -3, 8), rng.uniform(-3, 1, 22)][rng.permutation(30)]
    lower = centres - radii if lower_end is None else lower_end + np.abs(centres)
    kernel = Formula(lambda x: function(x[0]), 1)
    assert_encloses(kernel, lambda x: [exact(x[0])], lower[:, None], (lower + 2 * radii)[:, None], order, rng)
    # The error falls with the order's power of the width.
    error = assert_encloses(
        kernel, lambda x: [exact(x[0])], (start := np.array([[0.7 + (lower_end == 1)]])), start + 0.002, order, rng
    )
    assert error <= 1e4 * 0.001 ** (order + 1) + 1e-11


@pytest.mark.parametrize("dim", [1, 2, 4])
def test_large_batches_have_the_models_of_small_ones(dim):
    # Small products are gathered, large ones loop over pairs, and a table of short rows is stored by columns.
    rng = np.random.default_rng(dim)
    table = rng.uniform(1, 2, (70, 3))
    formula = lambda x: np.sum(np.exp(-((table * np.sin(x[0]) - x[-1]) ** 2)) * np.log(table + x @ x), axis=1)
    kernel = as_kernel(formula, Box([(0, 2)] * dim))
    lower = rng.uniform(0, 1, (10, dim))
    enclose = lambda count: kernel.enclose(Boxes(lower[:count], lower[:count] + 0.05, 4).enclose_point()).model
    small = enclose(1)
    large = enclose(10)
    assert small.support.monomials == large.support.monomials
    np.testing.assert_allclose(large.coefficients[:, :1], small.coefficients, atol=1e-14)
    np.testing.assert_allclose(large.error[:1], small.error, rtol=1e-6)


def generate_expression(rng, dim, depth):
    """The same function twice: for NumPy and for mpmath."""
    if depth == 0:
        axis, scale, offset = rng.integers(dim), float(rng.normal()), float(rng.normal())
        return (lambda x: scale * x[axis] + offset,) * 2
    left = generate_expression(rng, dim, depth - 1)
    if rng.random() < 0.5:
        right = generate_expression(rng, dim, rng.integers(depth))
        operation = BINARY[rng.integers(len(BINARY))]
        return tuple(lambda x, f=f, a=a, b=b: f(a(x), b(x)) for f, a, b in zip(operation, left, right))
    *function, lower_end = UNARY[
        rng.choice([name for name in UNARY if name not in ("floor", "sign", "trunc", "arccosh")])
    ]
    # Arguments are kept moderate and within the function's domain.
    inside = (lambda a: 4 * a / (1 + a * a) + 0.125) if lower_end is None else (lambda a: 9 / (1 + a * a) + 0.125)
    return tuple(lambda x, f=f, a=a: f(inside(a(x))) for f, a in zip(function, left))


@pytest.mark.parametrize("seed", range(100))
def test_random_expressions_on_random_boxes(seed):
    rng = np.random.default_rng(seed)
    dim, order = 1 + seed % 3, int(rng.integers(2, 6))
    function, exact = generate_expression(rng, dim, 3)
    lower = rng.normal(size=(10, dim))
    widths = 10.0 ** (np.linspace(-9, 0.5, 10)[:, None] + rng.uniform(-1, 0, (10, dim)))
    error = assert_encloses(Formula(function, dim), lambda x: [exact(x)], lower, lower + widths, order, rng)
    assert np.isfinite(error[0]).all()


RNG = np.random.default_rng(1)
MATRIX, IDS = RNG.normal(size=(4, 2)), np.array([1, 0, 1, 2])


def fill_array(x):
    result = np.zeros(3, dtype=x.dtype)
    result[1:] = x * x[0]
    return result


@pytest.mark.parametrize(
    "function",
    [
        lambda x: MATRIX @ x**2 * (x @ x) + np.dot(x, MATRIX.T),
        lambda x: np.outer(np.r_[1, x], np.array([x[0] * x[1], 2, x[1]])),
        lambda x: np.sum((MATRIX - x) ** 2 / 3, axis=-1) + np.cumsum(MATRIX[:, 0] / (5 + x[0])),
        lambda x: np.stack([x, x[::-1] ** 3]).T @ np.outer(x, x),
        lambda x: np.concatenate([x[0] ** np.arange(9), np.diff(MATRIX[:, 1] * x[1])]),
        lambda x: np.prod(x) + np.max(MATRIX * x, axis=0) + (MATRIX * x).mean(),
        lambda x: (x[0] * x[1] - x[1] * x[0] + 1e8) - 1e8,
        lambda x: np.einsum("ij,j,k->ki", MATRIX - x, x, x),
        fill_array,
    ],
)
def test_array_operations(function):
    rng = np.random.default_rng(0)
    lower = rng.normal(size=(6, 2))
    upper = lower + 10.0 ** np.linspace(-12, 0, 6)[:, None]
    exact = lambda x: np.ravel(function(np.array(x, dtype=object)))
    assert (assert_encloses(Formula(function, 2), exact, lower, upper, 3, rng)[0] < 1e-6).all()


def test_bincount_math_and_builtins():
    function = lambda x: np.bincount(IDS, MATRIX[:, 0] * math.exp(x)) + max(x, 0.5) + float(x)
    exact = lambda x: [mp.fsum(MATRIX[row == IDS, 0]) * mp.exp(x[0]) + max(x[0], 0.5) + x[0] for row in range(3)]
    lower = np.linspace(0, 0.9, 7)[:, None]
    assert_encloses(as_kernel(function, Interval(0, 1)), exact, lower, lower + 0.1, 4, RNG)


def test_built_in_and_vectorized_kernels():
    square, lower = Box([(0, 2), (0, 2)]), np.array([[0, 0], [0.4, 0.9], [1.5, 1.5]])
    for kernel, exact in [
        (One(square), lambda x: [1]),
        (Power(square, 0.5), lambda x: [mp.sqrt(value) for value in x]),
        (Outer(square, [1, 0]), lambda x: [a * b for a in (x[0] - 1, x[1]) for b in (x[0] - 1, x[1])]),
        (Indicator(square, Box([(0.5, np.inf), (0, 1)])), lambda x: [int(x[0] >= 0.5 and x[1] <= 1)]),
        (as_kernel(vectorized(lambda x: x[:, 0] * x[:, 1]), square), lambda x: [x[0] * x[1]]),
    ]:
        assert_encloses(kernel, exact, lower, lower + 0.5, 3, RNG)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: stats.skewnorm.logpdf(1, x), "logpdf"),
        (lambda x: quad(np.cos, 0, x)[0], r"`quad` \(line \d+ of test_interpreter"),
        (special.dawsn, "dawsn"),
    ],
)
def test_what_cannot_be_enclosed_is_named(function, words):
    with pytest.raises(ValueError, match=f"prove.*{words}"):
        as_kernel(function, Interval(0, 1)).enclose(Boxes(np.zeros((1, 1)), np.ones((1, 1)), 3).enclose_point())


def build_matrix(x, library):
    return [
        [4 + x[0] ** 2, x[1], library.sin(x[0])],
        [x[1], 5 + x[1] ** 2, 1],
        [library.sin(x[0]), 1, 3 + library.exp(x[1])],
    ]


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (np.linalg.det, lambda a: [mp.det(a)]),
        (lambda a: np.linalg.slogdet(-a)[1], lambda a: [mp.log(mp.det(a))]),
        (lambda a: np.linalg.inv(np.triu(a)), lambda a: mp.matrix(np.triu(a.tolist()).tolist()) ** -1),
        (lambda a: np.linalg.solve(a, [1, 2, 3]), lambda a: mp.lu_solve(a, [1, 2, 3])),
        (lambda a: np.linalg.inv(np.stack([a, 2 * a])), lambda a: [*a**-1, *(2 * a) ** -1]),
        (np.linalg.cholesky, mp.cholesky),
    ],
)
def test_functions_of_a_matrix_that_depends_on_the_point(function, exact):
    kernel = Formula(lambda x: function(np.array(build_matrix(x, np))), 2)
    rng = np.random.default_rng(0)
    lower = rng.uniform(-1, 1, (6, 2))
    upper = lower + np.logspace(-4, 0, 6)[:, None]
    error = assert_encloses(kernel, lambda x: exact(mp.matrix(build_matrix(x, mp))), lower, upper, 4, rng)
    assert error[0].max() < 1e-10


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (lambda x: np.sin(x - 1) / (x - 1), lambda x: mp.sinc(x - 1)),
        (lambda x: (1 - np.cos(x - 1)) / (x - 1) ** 2, lambda x: mp.sinc((x - 1) / 2) ** 2 / 2),
        (
            lambda x: x / (x - 1) * (np.exp(-np.float64(2)) - np.exp(-2 * x)),
            lambda x: 2 * x * mp.exp(-2) * (mp.expm1(2 - 2 * x) / (2 - 2 * x) if x != 1 else 1),
        ),
    ],
)
def test_a_removable_singularity_on_an_interval(function, exact):
    radii = np.logspace(-7, -1, 7)[:, None]
    for offset in (0, 0.6, 1):
        lower, upper = 1 - (1 + offset) * radii, 1 + (1 - offset) * radii
        error = assert_encloses(as_kernel(function, Interval(0, 2)), lambda x: [exact(x[0])], lower, upper, 8, RNG)
        assert error.max() < 1e-8


def test_a_pole_is_not_taken_for_a_removable_singularity():
    kernel = as_kernel(lambda x: np.sin(x - 1) / (x - 1) ** 2, Interval(0, 2))
    enclosure = kernel.enclose(Boxes(np.array([[0.9]]), np.array([[1.2]]), 8).enclose_point())
    with np.errstate(all="ignore"):
        assert np.isinf(enclosure.range).all()


@pytest.mark.parametrize("function", [np.argmax, np.argmin])
def test_the_index_of_an_extreme_follows_numpy_with_ties_and_nan(function):
    def select_index(x):
        return function(np.stack([x, 1.0, np.where(x > 1.5, np.nan, 1.0), 2 - x, np.where(x > 1.7, np.nan, x)]))

    kernel = as_kernel(select_index, Interval(0, 2))
    points = np.linspace(0, 2, 21)
    assert kernel.is_enclosable
    assert kernel.evaluate(points[:, None])[:, 0].tolist() == [select_index(x) for x in points]
