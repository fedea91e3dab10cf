"""A proof that starts from an earlier one's boxes and row models is as sharp as one from scratch."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize

import measurecvx as mc
from measurecvx.kernels import as_kernel
from measurecvx.solver.branch_and_bound import cache as cache_module
from measurecvx.solver.branch_and_bound.cache import ProofCache
from measurecvx.solver.branch_and_bound.search import prove_upper_bound
from measurecvx.solver.branch_and_bound.separable import SeparableTerm

SQUARE = mc.Box([(-4, 4)] * 2)
Y = np.random.default_rng(0).uniform(-3, 3, (40, 2))


def build_log_kernel(y):
    return lambda b: -2 * np.sum((y - b) ** 2, axis=1)


def find_maximum(y, w, shift):
    evaluate = lambda b: np.exp(build_log_kernel(y)(b) - shift) @ w
    starts = sorted(y, key=evaluate)[-4:]
    results = [optimize.minimize(lambda b: -evaluate(b) / evaluate(starts[-1]), start, tol=1e-8) for start in starts]
    best = min(results, key=lambda result: result.fun)
    return evaluate(best.x), best.x[None]


def assert_sharp(kernel, y, w, shift, cache):
    maximum, points = find_maximum(y, w, shift)
    prove = lambda factor: prove_upper_bound(SQUARE, [(kernel, w, shift)], factor * maximum, points, 5000, cache=cache)
    failed_proof = prove(1 - 1e-8)
    assert len(failed_proof.violating_points)
    assert failed_proof.upper_bound >= maximum
    proof = prove(1 + 1e-8)
    assert proof.is_proved
    assert proof.upper_bound >= maximum


def fill_cache(kernel):
    cache = ProofCache()
    for _ in range(3):
        assert_sharp(kernel, Y, np.ones(40), np.zeros(40), cache)
    return cache


CHANGES = {
    "multipliers": (1 + 0.1 * np.cos(np.arange(40)), np.zeros(40)),
    "signs": (np.cos(np.arange(40)), np.zeros(40)),
    "zeros": (np.arange(40) % 3.0, np.zeros(40)),
    "rows that were negligible": (np.where(Y[:, 0] > 2, 1e12, 1), np.zeros(40)),
    "shifts": (np.ones(40), np.sin(np.arange(40))),
    "distant shifts": (np.ones(40), np.full(40, 100.0)),
}


@pytest.mark.parametrize("max_entries", [2**25, 2**15])
@pytest.mark.parametrize("name", CHANGES)
def test_stored_models_hold_for_another_certificate(name, max_entries, monkeypatch):
    monkeypatch.setattr(cache_module, "CACHE", replace(cache_module.CACHE, max_table_entries=max_entries))
    kernel = as_kernel(build_log_kernel(Y), SQUARE, log=True)
    assert_sharp(kernel, Y, *CHANGES[name], fill_cache(kernel))


def test_stored_models_are_not_used_for_another_kernel():
    cache = fill_cache(as_kernel(build_log_kernel(Y), SQUARE, log=True))
    assert_sharp(as_kernel(build_log_kernel(0.9 * Y), SQUARE, log=True), 0.9 * Y, np.ones(40), np.zeros(40), cache)


def test_a_sweep_expands_few_rows_again(monkeypatch):
    def build_problem():
        mu = mc.Measure(SQUARE)
        return mc.Problem(cp.Maximize(cp.sum(mu.log_expect(build_log_kernel(Y)))), [mu.mean()[0] == mean])

    def count_boxes(term, point, indices, *arguments):
        box_counts[-1] += len(indices)
        enclose_rows(term, point, indices, *arguments)

    enclose_rows = SeparableTerm._enclose_rows
    monkeypatch.setattr(SeparableTerm, "_enclose_rows", count_boxes)
    mean = cp.Parameter()
    problem = build_problem()
    box_counts = []
    for mean.value in (0.1, 0.101, 0.102, 0.103):
        box_counts.append(0)
        problem.solve()
        assert (problem.status, problem.proved) == ("optimal", True)
    assert box_counts[-1] < 0.1 * box_counts[0]
    assert problem.value == pytest.approx(build_problem().solve(), abs=1e-5)
