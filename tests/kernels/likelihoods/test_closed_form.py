"""The closed-form likelihoods: their values and their input."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.special import logsumexp

import measurecvx as mc
from measurecvx import likelihoods
from measurecvx.solver.branch_and_bound.search import prove_upper_bound

rng = np.random.default_rng(0)
Y = rng.normal(size=7)
SD = rng.uniform(0.5, 2, 7)
PAIRS = rng.normal(size=(7, 2))
ROOTS = rng.normal(size=(7, 2, 2))
COVS = ROOTS @ ROOTS.mT + 0.1 * np.eye(2)
COUNTS = np.array([0, 1, 4, 9, 9, 2, 0])
SIZES = np.array([3, 1, 9, 9, 30, 5, 0])
LINE = mc.Interval(-3, 3)
PLANE = mc.Box([(-3, 3), (-3, 3)])
UNIT = mc.Interval(0, 1)


def build_correlated_reference(covs):
    return lambda b: [stats.multivariate_normal.logpdf(y, b, cov) for y, cov in zip(PAIRS, covs)]


FAMILIES = {
    "normal": (likelihoods.normal(Y, 0.7), LINE, lambda b: stats.norm.logpdf(Y, b, 0.7)),
    "unequal": (likelihoods.normal(Y, SD), LINE, lambda b: stats.norm.logpdf(Y, b, SD)),
    "on a box": (likelihoods.normal(Y, SD), mc.Box(a=(-3, 3)), lambda b: stats.norm.logpdf(Y, b, SD)),
    "by row": (likelihoods.normal(PAIRS, SD), PLANE, lambda b: stats.norm.logpdf(PAIRS, b, SD[:, None]).sum(1)),
    "by coordinate": (likelihoods.normal(PAIRS, [1, 2]), PLANE, lambda b: stats.norm.logpdf(PAIRS, b, [1, 2]).sum(1)),
    "shared cov": (likelihoods.normal(PAIRS, cov=COVS[0]), PLANE, build_correlated_reference([COVS[0]] * 7)),
    "cov by row": (likelihoods.normal(PAIRS, cov=COVS), PLANE, build_correlated_reference(COVS)),
    "poisson": (likelihoods.poisson(COUNTS, SIZES), UNIT, lambda b: stats.poisson.logpmf(COUNTS, b * SIZES)),
    "binomial": (likelihoods.binomial(COUNTS, SIZES), UNIT, lambda b: stats.binom.logpmf(COUNTS, SIZES, b)),
}


@pytest.mark.parametrize(("likelihood", "domain", "reference"), FAMILIES.values(), ids=FAMILIES)
class TestEachFamily:
    def test_values_are_scipys_up_to_the_edges(self, likelihood, domain, reference):
        points = domain.mesh(9)
        expected = [reference(point) for point in points]
        np.testing.assert_allclose(
            likelihood.build_kernel(domain).evaluate(domain.read_points(points)), expected, atol=1e-12
        )
        copy = pickle.loads(pickle.dumps(likelihood))
        np.testing.assert_allclose([copy(point) for point in points], expected, atol=1e-12)

    def test_derivatives_match_differences(self, likelihood, domain, reference):
        kernel = likelihood.build_kernel(domain)
        points = np.full((2, domain.dim), [[0.3], [0.6]])
        _, first, second = kernel.compute_derivatives(points)
        for axis, step in enumerate(1e-5 * np.eye(domain.dim)):
            above = kernel.compute_derivatives(points + step)
            below = kernel.compute_derivatives(points - step)
            np.testing.assert_allclose(first[:, axis], (above[0] - below[0]) / 2e-5, rtol=1e-6, atol=1e-7)
            np.testing.assert_allclose(second[:, axis], (above[1] - below[1]) / 2e-5, rtol=1e-6, atol=1e-7)

    def test_the_fit_is_optimal_and_its_certificate_can_be_proved(self, likelihood, domain, reference):
        fit = mc.npmle(likelihood, domain)
        terms = logsumexp([reference(atom) for atom in fit.prior.atoms], b=fit.prior.weights[:, None], axis=0)
        assert fit.loglik == pytest.approx(terms.sum(), abs=1e-9)
        assert max(np.exp(reference(point) - terms).mean() for point in domain.mesh(50)) < 1 + 1e-6
        certificate = [(likelihood.build_kernel(domain), np.ones(7), terms)]
        atoms = domain.read_points(fit.prior.atoms)
        assert prove_upper_bound(domain, certificate, 7 + 1e-5, atoms).is_proved
        assert not prove_upper_bound(domain, certificate, 7 - 1e-5, atoms).is_proved


@pytest.mark.parametrize(
    "wrap",
    [
        tuple,
        iter,
        lambda x: pd.Series(x, index=[2, 0, 1]),
        lambda x: pd.Series(x, dtype="Int64"),
        lambda x: pd.Series(x, dtype="category"),
        pl.Series,
        lambda x: np.array(x, dtype=np.uint8),
        lambda x: np.array(x, dtype=np.float32),
        lambda x: pd.DataFrame({"x": x}),
    ],
)
def test_columns_are_read_by_position(wrap):
    likelihood = likelihoods.binomial(wrap([1, 2, 3]), pd.Series([4, 5, 6]))
    np.testing.assert_allclose(likelihood(0.4), stats.binom.logpmf([1, 2, 3], [4, 5, 6], 0.4))


def test_a_scalar_is_broadcast_to_any_column_and_the_data_are_copied():
    sd = np.array([1.0, 2.0])
    likelihood = likelihoods.normal(3, sd)
    sd[:] = 9
    np.testing.assert_allclose(likelihood(0), stats.norm.logpdf(3, 0, [1, 2]))
    np.testing.assert_allclose(likelihoods.poisson(2, [1, 3])(2), stats.poisson.logpmf(2, [2, 6]))
    frame = pl.DataFrame({"a": [1.0, 2.0, 3.0], "b": [0, 1, 0]})
    np.testing.assert_allclose(likelihoods.normal(frame)([0, 0]), stats.norm.logpdf(frame.to_numpy()).sum(1))


def test_an_infinite_error_removes_an_entry():
    np.testing.assert_array_equal(likelihoods.normal([np.nan, 1e300], np.inf)(1.0), 0)
    half = stats.norm.logpdf(1, 0.5, 2)
    assert likelihoods.normal([[7, 1]], [[np.inf, 2]])([0, 0.5]) == pytest.approx(half)
    cov = [[[np.inf, 0], [0, 4]], [[1, 0.5], [0.5, 1]]]
    assert likelihoods.normal([[np.nan, 1], [0, 0]], cov=cov)([0, 0.5])[0] == pytest.approx(half)


@pytest.mark.parametrize(
    ("build_likelihood", "pattern"),
    [
        (lambda: likelihoods.normal([]), "y is empty"),
        (lambda: likelihoods.normal([1, None]), "y must be finite.* row 1 is missing"),
        (lambda: likelihoods.normal(pd.Series([1, 2, pd.NA])), "row 2 is missing"),
        (lambda: likelihoods.normal(np.ma.array([1, 2], mask=[1, 0])), "row 0 is missing"),
        (lambda: likelihoods.normal([[1, 2], [3, np.inf]]), "y must be finite.* row 1 is inf"),
        (lambda: likelihoods.normal([[1, 2], [3]]), "rows of y"),
        (lambda: likelihoods.normal([1, 2], [1, 0]), "sd must be positive, but row 1 is 0"),
        (lambda: likelihoods.normal([1, 2, 3], [1]), "y has 3 rows, but sd has 1"),
        (lambda: likelihoods.normal(np.eye(2), [1, 2]), "each row or one for each coordinate"),
        (lambda: likelihoods.normal(PAIRS, np.ones((7, 3))), "sd has shape"),
        (lambda: likelihoods.normal(PAIRS, 2, cov=np.eye(2)), "not both"),
        (lambda: likelihoods.normal(PAIRS, cov=np.eye(3)), "cov must have shape"),
        (lambda: likelihoods.normal(PAIRS, cov=[[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: likelihoods.normal(PAIRS[:2], cov=[np.eye(2), np.ones((2, 2))]), "definite, but row 1"),
        (lambda: likelihoods.poisson([2, 1.5]), "counts must be a whole number.* row 1 is 1.5"),
        (lambda: likelihoods.poisson([1, 2], [1, -1]), "exposure.* row 1"),
        (lambda: likelihoods.poisson([0, 2], 0), "exposure must be positive.* row 1"),
        (lambda: likelihoods.binomial([1, 3], 2), "at most trials, but row 1 is 3"),
        (lambda: likelihoods.binomial([1, 1], [2, 2, 2]), "successes has 2 rows, but trials has 3"),
        (lambda: mc.npmle(likelihoods.poisson([1]), mc.Interval(-1, 2)), "outside"),
        (lambda: mc.npmle(likelihoods.normal(PAIRS), LINE), "coordinates"),
    ],
)
def test_bad_data_is_named(build_likelihood, pattern):
    with pytest.raises(ValueError, match=pattern):
        build_likelihood()


@pytest.mark.parametrize("y", [["1", "2"], pd.Series([1.0, "<0.5"]), [1j], pd.to_datetime(["2020-01-01"])])
def test_a_nonnumeric_column_is_a_type_error(y):
    with pytest.raises(TypeError, match="y must hold real numbers"):
        likelihoods.normal(y)


def test_narrow_rows_among_wide_rows_each_get_an_atom():
    modes = np.array([-7.123456, 0.5, 31.7])
    fit = mc.npmle(likelihoods.normal([*modes, 10, 10], [1e-7] * 3 + [1, 1]))
    np.testing.assert_allclose(fit.prior.atoms, [-7.123456, 0.5, 10, 31.7], atol=1e-8)
    np.testing.assert_allclose(fit.prior.weights, [0.2, 0.2, 0.4, 0.2], atol=1e-6)


def test_the_default_domain_holds_an_atom_outside_the_data():
    # Two long, thin ellipses cross at (0, 10), far from either centre.
    make_covariance = lambda x: 4 * np.outer([x, 10], [x, 10]) + 1e-2 * np.eye(2)
    fit = mc.npmle(likelihoods.normal([[-1, 0], [1, 0]], cov=[make_covariance(1), make_covariance(-1)]))
    np.testing.assert_allclose(fit.prior.atoms, [[0, 10]], atol=0.05)
