"""Likelihoods of many rows, solved in a compressed form."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import measurecvx as mc
from measurecvx import likelihoods
from measurecvx.compiler.compression import CompressedLikelihood
from measurecvx.kernels.likelihoods import compression


def simulate_large_sample(name, m=12_000):
    rng = np.random.default_rng(1)
    theta = rng.choice([1.0, 2.0, 4.0], m)
    sd = rng.uniform(1, 1.3, m)
    sizes = rng.integers(20, 30, m)
    if name == "equal":
        return likelihoods.normal(theta + rng.normal(size=m))
    if name == "unequal":
        return likelihoods.normal(theta + sd * rng.normal(size=m), np.where(np.arange(m) % 50, sd, np.inf))
    if name == "plane":
        return likelihoods.normal(np.c_[theta, 0 * theta] / 4 + rng.normal(size=(m, 2)) / 2, cov=[[1, 0.3], [0.3, 1]])
    if name == "exposure":
        return likelihoods.poisson(rng.poisson(theta * sd), sd)
    return likelihoods.binomial(rng.binomial(sizes, theta / 5), sizes)


def assert_optimal_for_every_row(likelihood, weights, fit):
    terms = logsumexp([likelihood(atom) for atom in fit.prior.atoms], b=fit.prior.weights[:, None], axis=0)
    assert fit.loglik == pytest.approx(weights @ terms, rel=1e-12)
    certificate = [weights @ np.exp(likelihood(point) - terms) for point in [*fit.domain.mesh(200), *fit.prior.atoms]]
    assert max(certificate) - weights.sum() <= fit.problem.gap + 1e-8
    assert fit.problem.gap <= 1e-7 * weights.sum()


@pytest.mark.parametrize("name", ["equal", "unequal", "plane", "exposure", "tied"])
def test_a_large_sample_is_solved_in_few_rows_and_reported_for_all(name, monkeypatch):
    likelihood = simulate_large_sample(name)
    errors = []
    estimate_errors = CompressedLikelihood.estimate_errors

    def record_errors(*args):
        errors.append(estimate_errors(*args))
        return errors[-1]

    weights = np.random.default_rng(2).integers(0, 3, len(likelihood)).astype(float)
    monkeypatch.setattr(CompressedLikelihood, "estimate_errors", record_errors)
    fit = mc.npmle(likelihood, sample_weight=weights, prove=False)
    assert_optimal_for_every_row(likelihood, weights, fit)
    compressed, compressed_weights = likelihood.build_kernel(fit.domain).compress_rows(weights)
    assert compressed.size < len(likelihood) / 4
    assert compressed_weights.sum() == pytest.approx(weights.sum())
    assert errors[0][1] < 5e-8 * weights.sum()


def test_an_inaccurate_compression_is_detected(monkeypatch):
    monkeypatch.setattr(
        compression, "_recombine_columns", lambda basis, weights: (np.array([0]), weights.sum(keepdims=True))
    )
    likelihood = simulate_large_sample("equal", 3000)
    assert_optimal_for_every_row(likelihood, np.ones(3000), mc.npmle(likelihood))


def test_a_hand_written_problem_reports_every_row():
    counts = np.random.default_rng(0).poisson([2, 9] * 500)
    mu = mc.Measure(mc.Interval(0, 20))
    rows = mu.log_expect(likelihoods.poisson(counts))
    problem = mc.Problem(cp.Minimize(-cp.mean(rows)), [mu.mean() <= 5])
    nu = mc.Measure(mu.domain)
    reference = cp.mean(nu.log_expect(lambda b: stats.poisson.logpmf(counts, b)))
    assert problem.solve() == pytest.approx(mc.Problem(cp.Minimize(-reference), [nu.mean() <= 5]).solve(), abs=1e-6)
    assert rows.value.mean() == pytest.approx(-problem.value)
    np.testing.assert_allclose(rows.dual_value, np.full(1000, 1e-3))


def test_an_impossible_row_keeps_its_index_among_duplicates():
    with pytest.raises(ValueError, match="Observation 700 "):
        mc.npmle(likelihoods.binomial([0] * 700 + [1] + [2] * 300, 2), mc.Finite([0, 1]))


def test_duplicates_are_merged_even_if_a_sample_has_few():
    rng = np.random.default_rng(0)
    trials = rng.integers(5, 200, 40_000)
    successes = rng.binomial(trials, rng.beta(2, 5, len(trials)))
    kernel = likelihoods.binomial(successes, trials).build_kernel(mc.Interval(0, 1))
    parts = list(kernel.split_rows(np.ones(len(trials))))
    assert sum(part.size for part, _ in parts) == len(set(zip(successes, trials)))
    point = np.array([[0.3]])
    total = sum(part.evaluate(point)[0] @ weights for part, weights in parts)
    assert total == pytest.approx(stats.binom.logpmf(successes, trials, 0.3).sum())
