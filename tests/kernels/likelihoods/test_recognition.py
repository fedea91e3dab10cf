"""A long kernel that is normal in its point is compressed, with the result and the proof of its full rows."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import measurecvx as mc
from measurecvx.kernels import as_kernel
from measurecvx.kernels.likelihoods.recognition import recognize_normal

RNG = np.random.default_rng(0)
SD = RNG.uniform(0.8, 1.2, 6000)
Y = RNG.normal(RNG.choice([-2, 0, 3], 6000), SD)
WEIGHTS = RNG.integers(0, 3, 6000)
DOMAIN = mc.Interval(-6, 8)
NORMAL_KERNELS = {
    "square": lambda x: -0.5 * (Y - x) ** 2,
    "unequal errors": lambda x: stats.norm.logpdf(Y, x, SD),
    "exponential family": lambda x: Y * x - x**2 / 2 + SD,
}


@pytest.mark.parametrize("name", NORMAL_KERNELS)
def test_recognized_kernel_is_solved_on_all_its_rows(name):
    log_kernel = NORMAL_KERNELS[name]
    assert recognize_normal(as_kernel(log_kernel, DOMAIN, log=True), WEIGHTS) is not None
    mu = mc.Measure(DOMAIN)
    log_likelihoods = mu.log_expect(log_kernel)
    problem = mc.Problem(cp.Maximize(WEIGHTS @ log_likelihoods))
    problem.solve()
    assert problem.status == "optimal"
    assert problem.proved
    expected = logsumexp([log_kernel(atom) for atom in mu.atoms], b=mu.weights[:, None], axis=0)
    np.testing.assert_allclose(log_likelihoods.value, expected, atol=1e-10)
    assert problem.value == pytest.approx(WEIGHTS @ expected, rel=1e-12)
    certificate = [WEIGHTS @ np.exp(log_kernel(x) - expected) for x in [*np.linspace(-6, 8, 300), *mu.atoms]]
    assert max(certificate) - WEIGHTS.sum() <= problem.gap + 1e-9


@pytest.mark.parametrize(
    "log_kernel",
    [
        lambda x: -0.5 * (Y - x) ** 2 + 1e-7 * np.sin(x),
        lambda x: -0.5 * (Y - x) ** 2 + (x == 1.5),
        lambda x: -0.5 * (Y - x) ** 2 * (np.arange(len(Y)) > 0),
        lambda x: 0.01 * (Y - x) ** 2,
        lambda x: -np.abs(Y - x),
        lambda x: -0.5 * (Y + 1e6 - x) ** 2,
    ],
)
def test_other_kernels_are_not_recognized(log_kernel):
    assert recognize_normal(as_kernel(log_kernel, DOMAIN, log=True), WEIGHTS) is None
