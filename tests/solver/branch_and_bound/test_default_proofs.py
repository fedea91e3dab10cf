"""By default a solve proves its bound within a budget, and otherwise keeps the search's result."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy import special, stats

import measurecvx as mc
from measurecvx.compiler.interpolation import Rows, bound_row_sum
from measurecvx.kernels.likelihoods import compression
from measurecvx.solver.branch_and_bound import budget
from measurecvx.solver.branch_and_bound.search import Proof
from measurecvx.solver.pricing import oracle, proof
from measurecvx.solver.pricing.settings import disable_heuristics

UNIT = mc.Interval(0, 1)


def compute_narrow_bump(x):
    return np.exp(-np.sum((x - 0.123456) ** 2) / 1e-14)


def assert_proved(problem, expected):
    assert problem.solve() == pytest.approx(expected, rel=1e-6, abs=1e-9)
    assert (problem.status, problem.proved) == ("optimal", True)
    assert problem.gap <= 1e-7 * problem.scale
    assert repr(problem).endswith("(proved)")


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (lambda x: x + 2 * compute_narrow_bump(x), 2.123456),
        (lambda x: x + 2e-7 * stats.norm.pdf(x, 0.6, 1e-7), 0.6 + 2 / np.sqrt(2 * np.pi)),
        (lambda x: 3.0 if 0.2 < x < 0.2 + 1e-9 else x, 3),
        (lambda x: np.interp(x, [0, 0.7, 0.7 + 1e-8, 0.7 + 2e-8, 1], [0, 0, 4, 0, 1]), 4),
        (lambda x: np.floor(50 * x) % 7 - x, 5.88),
        (lambda x: -np.log(1 + x), 0),
        (lambda x: -(x**2), 0),
        (lambda x: -((x - 0.3) ** 2), 0),
        (lambda x: np.cos(x - 0.5) - 1, 0),
        (lambda x: -abs(x - 1 / 3), 0),
        (lambda x: 0 * x, 0),
    ],
)
def test_a_recordable_kernel_on_an_interval_is_proved(kernel, expected):
    assert_proved(mc.Problem(cp.Maximize(mc.Measure(UNIT).expect(kernel))), expected)


def test_a_zero_optimum_is_proved_for_a_fit_and_for_a_supremum():
    mu = mc.Measure(UNIT)
    assert_proved(mc.Problem(cp.Minimize(cp.sum_squares(mu.expect(lambda x: [x, x**2]) - [0.5, 0.3]))), 0)
    assert_proved(mc.Problem(cp.Maximize(mu.mean() - mu.moment(2)), [mu.moment(2) >= mu.mean()]), 0)
    t = cp.Variable()
    assert_proved(mc.Problem(cp.Minimize(t), [mc.sup(UNIT, lambda x: -np.log(1 + x), 1.0) <= t]), 0)


def test_a_jump_across_an_axis_is_proved_in_the_plane():
    # Rounding in the comparison's operand leaves a line of floats on which no enclosure can tell the side.
    mu = mc.Measure(mc.Box([(-3, 1), (0, 1)]))
    regressors = lambda x: np.array([1.0, (x[0] + 1.1) / 0.7 - 0.3 >= 0])
    assert_proved(
        mc.Problem(cp.Maximize(cp.log_det(mu.expect(lambda x: np.outer(regressors(x), regressors(x)))))), np.log(1 / 4)
    )


def test_suprema_and_worst_cases_are_proved():
    x = cp.Variable()
    assert_proved(
        mc.Problem(cp.Maximize(x), [mc.sup(UNIT, lambda t: t + 2 * compute_narrow_bump(t), x) <= 1]), 1 / 2.123456
    )
    loss = lambda t: cp.square(x - 1) + t + 2 * compute_narrow_bump(t)
    assert_proved(mc.Problem(cp.Minimize(mc.worst_case(mc.Measure(UNIT), loss))), 2.123456)


def test_infeasibility_is_proved_or_refuted():
    mu = mc.Measure(UNIT)
    problem = mc.Problem(cp.Minimize(mu.mean()), [mu.expect(compute_narrow_bump) >= 1.5])
    problem.solve()
    assert (problem.status, problem.proved) == ("infeasible", True)
    problem = mc.Problem(cp.Minimize(mu.mean()), [mu.expect(compute_narrow_bump) >= 0.5])
    assert problem.solve() == pytest.approx(0.123456 / 2, rel=1e-5)


@pytest.mark.parametrize("is_log", [False, True])
def test_a_likelihood_is_zero_everywhere_only_after_branch_and_bound(is_log):
    def solve(amplitude):
        mu = mc.Measure(mc.Box([(0, 1)] * 2))
        kernel = lambda x: np.maximum(compute_narrow_bump(x) - np.array([amplitude, -1]), 0)
        rows = mu.log_expect(lambda x: np.log(kernel(x))) if is_log else cp.log(mu.expect(kernel))
        return mc.Problem(cp.Maximize(cp.sum(rows))).solve()

    assert solve(0.5) == pytest.approx(np.log(0.5 * 2), abs=1e-6)
    with pytest.raises(ValueError, match="Observation 0 has zero likelihood everywhere") as error:
        solve(1.5)
    assert "search" not in str(error.value)


def test_a_proof_beyond_its_budget_leaves_the_result_of_the_search(monkeypatch):
    def solve(**options):
        mu = mc.Measure(mc.Box([(0, 1)] * 2))
        problem = mc.Problem(cp.Maximize(mu.expect(lambda x: np.sin(40 * x[0]) * np.cos(30 * x[1]) - x @ (x - 1) / 9)))
        problem.solve(**options)
        return problem

    assert solve().proved
    monkeypatch.setattr(budget, "BUDGET", replace(budget.BUDGET, floors=(1e6,), fraction=0.0))
    unproved, searched = solve(), solve(prove=False)
    assert (unproved.status, unproved.proved, unproved.bound) == ("optimal", False, searched.bound)
    assert repr(unproved).endswith("(not proved)")
    assert solve(prove=True).proved


def test_the_last_global_search_is_left_to_a_proof_on_an_interval(monkeypatch):
    monkeypatch.setattr(oracle, "generate_random_starts", None)
    mu = mc.Measure(UNIT)
    assert_proved(mc.Problem(cp.Maximize(mu.expect(lambda x: x * np.exp(-3 * x)))), np.exp(-1) / 3)


def test_the_global_search_is_made_up_for_when_the_proof_fails(monkeypatch):
    def solve():
        kernel = lambda x: x + 2 * np.exp(-(((x - 0.56) / 0.012) ** 2))
        problem = mc.Problem(cp.Maximize(mc.Measure(UNIT).expect(kernel)))
        problem.solve(scan=9)
        return problem

    no_points = np.empty((0, 1))
    monkeypatch.setattr(proof, "prove_upper_bound", lambda *_: Proof(np.inf, False, no_points, no_points))
    monkeypatch.setattr(oracle, "generate_random_starts", lambda *_: [(np.array([[0.55]]), np.zeros(1, dtype=int))])
    problem = solve()
    assert (problem.status, problem.proved) == ("optimal", False)
    assert problem.value == pytest.approx(2.56, abs=1e-4)
    with disable_heuristics("global_scope"):
        assert solve().value == pytest.approx(1)


def test_a_black_box_is_searched_and_the_fit_says_so():
    fit = mc.npmle(lambda b: -((np.arange(3) - float(repr(b))) ** 2), mc.Interval(0, 2))
    assert "(optimal, not proved)" in repr(fit)
    assert "(optimal, proved)" in repr(mc.npmle(lambda b: -((np.arange(3) - b) ** 2), mc.Interval(0, 2)))


def test_prove_must_be_a_boolean_or_none():
    with pytest.raises(TypeError, match="prove must be True, False or None, not 'yes'"):
        mc.Problem(cp.Maximize(mc.Measure(UNIT).mean())).solve(prove="yes")


def simulate_likelihood(family, size):
    rng = np.random.default_rng(0)
    rates = rng.choice([0.01, 0.3, 0.9], size)
    sizes = rng.integers(1, 400, size)
    if family == "normal":
        return mc.likelihoods.normal(rng.normal(rates, sizes**-0.5), sizes**-0.5)
    if family == "equal errors":
        return mc.likelihoods.normal(rng.normal(rates, 0.1), 0.1)
    if family == "poisson":
        exposure = sizes * rng.uniform(0.05, 0.1, size)
        return mc.likelihoods.poisson(rng.poisson(rates * exposure), exposure)
    return mc.likelihoods.binomial(rng.binomial(sizes, rates), sizes)


@pytest.mark.parametrize("family", ["normal", "poisson", "binomial"])
def test_interpolation_bounds_a_signed_sum_of_rows(family):
    kernel = simulate_likelihood(family, 60).build_kernel(UNIT)
    logs = kernel.evaluate(np.linspace(0, 1, 20_001)[:, None])
    shifts = logs.max(axis=0) - 1
    for index in range(0, 60, 7):
        weights = np.eye(60)[index] * (-1) ** index + 1e-3 * np.cos(np.arange(60))
        maximum = (np.exp(logs - shifts) @ weights).max()
        assert maximum <= bound_row_sum([Rows(kernel, weights, shifts)], 0, 1, 1e-9) < 20
    cancelling = [Rows(kernel, sign * np.ones(60), shifts) for sign in (1, -1)]
    assert 0 <= bound_row_sum(cancelling, 0, 1, 1e-9) < 2e-7


def test_merged_translates_cancel_the_rows_that_they_replace():
    kernel = simulate_likelihood("equal errors", 4000).build_kernel(UNIT)
    shifts = np.random.default_rng(1).normal(size=4000)
    # Groups of 100 rows are too small to be merged.
    groups = [Rows(kernel, np.ones(4000), shifts)[rows] for rows in np.arange(4000).reshape(-1, 100)]
    for sign in (1, -1):
        signed = [Rows(group.kernel, sign * group.weights, group.shifts) for group in groups]
        assert 0 <= bound_row_sum([*signed, Rows(kernel, -sign * np.ones(4000), shifts)], 0, 1, 1e-9) < 2e-5


@pytest.mark.parametrize("family", ["normal", "equal errors", "poisson", "binomial"])
def test_a_compressed_likelihood_is_proved_for_all_its_rows(family):
    likelihood = simulate_likelihood(family, 12_000)
    fit = mc.npmle(likelihood)
    assert fit.problem.proved
    assert fit.problem._formulation.compiler.compressed
    kernel = likelihood.build_kernel(fit.domain)
    log_marginals = special.logsumexp(kernel.evaluate(fit.prior.atoms[:, None]), b=fit.prior.weights[:, None], axis=0)
    certificate = np.exp(kernel.evaluate(fit.domain.scan(200)) - log_marginals).sum(axis=1)
    assert fit.loglik == pytest.approx(log_marginals.sum(), abs=1e-6)
    assert certificate.max() - len(likelihood) <= fit.problem.gap


def test_a_poor_compression_is_not_what_gets_proved(monkeypatch):
    likelihood = mc.likelihoods.normal(np.random.default_rng(0).normal([0, 3] * 1500))
    expected = mc.npmle(likelihood).loglik
    monkeypatch.setattr(
        compression, "_recombine_columns", lambda basis, weights: (np.array([0]), weights.sum(keepdims=True))
    )
    fit = mc.npmle(likelihood)
    assert fit.problem.proved
    assert fit.loglik == pytest.approx(expected, abs=3e-4)
