"""A free mass may have to be large where its kernels are small. Dividing the kernels by a function changes nothing."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import linprog

import measurecvx as mc

RATES = [30, 40, 80]


def make_free_measure():
    return mc.Measure(mc.Interval(0, 1), mass=None)


@pytest.mark.parametrize("rate", RATES)
def test_the_greatest_mass_is_finite(rate):
    mu = make_free_measure()
    prob = mc.Problem(cp.Maximize(mu.mass()), [mu.expect(lambda x: np.exp(-rate * x)) <= 1])
    assert prob.solve() == pytest.approx(np.exp(rate))
    assert prob.status == "optimal"


@pytest.mark.parametrize("capped", [False, True])
@pytest.mark.parametrize("rate", RATES)
def test_the_best_ratio_lies_where_both_kernels_are_faint(rate, capped):
    mu = make_free_measure()
    gain = mu.expect(lambda x: (1 + np.exp(-(((x - 0.8) / 0.03) ** 2))) * np.exp(-rate * x))
    limits = [mu.expect(lambda x: np.exp(-rate * x)) <= 1] + [mu.mass() <= np.exp(rate)] * capped
    assert mc.Problem(cp.Maximize(gain), limits).solve() == pytest.approx(2)
    assert mu.atoms == pytest.approx([0.8], abs=1e-4)


@pytest.mark.parametrize("rate", RATES)
def test_only_a_vast_mass_is_feasible(rate):
    mu = make_free_measure()
    beyond = mu.expect(lambda x: (x - 0.9) * np.exp(-rate * x))
    prob = mc.Problem(cp.Minimize(mu.expect(lambda x: x * np.exp(-rate * x))), [beyond >= 0.1])
    assert prob.solve() == pytest.approx(1)


def test_a_faint_cost_stops_a_likelihood():
    """Two events far apart, each of which gets an intensity of one: log 1 − 1, twice."""
    mu, events = make_free_measure(), np.array([0.1, 0.9])
    likelihood = cp.sum(mu.log_expect(lambda x: -40 * x - 200 * (x - events) ** 2))
    assert mc.Problem(cp.Maximize(likelihood - mu.expect(lambda x: np.exp(-40 * x)))).solve() == pytest.approx(-2)


@pytest.mark.parametrize("power", [1, 2, 4])
def test_a_kernel_that_touches_zero_sets_no_limit(power):
    mu = make_free_measure()
    prob = mc.Problem(cp.Maximize(mu.mass()), [mu.expect(lambda x: abs(x * x - 0.5) ** power) <= 1])
    prob.solve()
    assert prob.status == "unbounded"


@pytest.mark.parametrize("unit", [1e-4, 1e-7])
def test_a_narrow_positive_minimum_limits_the_mass(unit):
    mu = mc.Measure(mc.Interval(-20, 40), mass=None)
    budget = mu.expect(lambda x: unit**4 + (x - 7) ** 4) <= unit**4
    problem = mc.Problem(cp.Maximize(mu.expect(lambda x: x - 7)), [budget])
    assert problem.solve() == pytest.approx(unit * 3**0.75 / 4, rel=1e-6, abs=0)
    assert problem.status == "optimal"


@pytest.mark.parametrize("seed", range(8))
def test_against_a_linear_program_without_the_common_factor(seed):
    rng, mu, grid = np.random.default_rng(seed), make_free_measure(), np.linspace(0, 1, 4001)
    rates, phases = 4 * rng.normal(size=3), rng.uniform(0, 6, 3)
    waves = lambda x: np.cos(rates * x + phases) + np.array([0.3, 1.5, 0])
    gain, budget, balance = mu.expect(lambda x: waves(x) * np.exp(-45 * x * x))
    value = mc.Problem(cp.Maximize(gain), [budget <= 1, balance <= 0]).solve()
    columns = waves(grid[:, None]).T
    assert value == pytest.approx(-linprog(-columns[0], columns[1:], [1, 0]).fun, abs=1e-5)
