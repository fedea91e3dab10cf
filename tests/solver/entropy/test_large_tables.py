"""Sampled covariances and steps in single precision, on members of the exponential family, which are the optima."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy

import measurecvx as mc
from measurecvx.solver.entropy import parameter_path, settings, tilted_density
from measurecvx.solver.entropy.sampled_covariance import sample_nodes

OUTCOME_COUNT = 4000
FEATURE_COUNT = 30


@pytest.fixture(autouse=True)
def treat_every_table_as_large(monkeypatch):
    large = replace(settings.COVARIANCE, max_small_entry_count=0, max_exact_operations=0, scan_byte_count=2**16)
    for module in (parameter_path, tilted_density):
        monkeypatch.setattr(module, "COVARIANCE", large)


@pytest.fixture
def scan_dtypes(monkeypatch):
    """The type code of the table in each pass over it."""
    codes = []
    scan_table = tilted_density.TiltedDensity._scan_table

    def record_scan(self, table, *args):
        codes.append(table.dtype.char)
        return scan_table(self, table, *args)

    monkeypatch.setattr(tilted_density.TiltedDensity, "_scan_table", record_scan)
    return codes


def simulate_family(strength=0.2):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(OUTCOME_COUNT, FEATURE_COUNT))
    return features, features @ rng.normal(0, strength, FEATURE_COUNT)


def build_problem(features, moments, log_reference=lambda outcome: 0.0 * outcome):
    density = mc.Density(mc.Finite(range(OUTCOME_COUNT)))
    means = density.expect(mc.vectorized(lambda outcome: features[outcome.astype(int)]))
    return mc.Problem(cp.Minimize(density.kl(log_reference)), [means == moments]), density


def assert_finds_member(features, logits, **options):
    expected = softmax(logits)
    problem, density = build_problem(features, expected @ features, **options)
    assert problem.solve() == pytest.approx(-entropy(expected), rel=1e-8)
    assert problem.status == "optimal"
    assert all(record.bound <= -entropy(expected) + 1e-12 for record in problem.history)
    residuals = (density.pdf(range(OUTCOME_COUNT)) - expected) @ features
    row_sizes = features.std(axis=0) + 2e-3 * np.abs(expected @ features)  # as the solver defines them
    assert (np.abs(residuals) <= 2e-9 * row_sizes).all()


def test_most_passes_are_in_single_precision_and_a_late_one_corrects_them(scan_dtypes):
    assert_finds_member(*simulate_family())
    assert scan_dtypes.count("f") >= 3
    assert "fd" in "".join(scan_dtypes)


@pytest.mark.parametrize(
    "transform",
    [
        lambda features: features + 9,
        lambda features: features + 1e4,
        lambda features: features * 1e40,
        lambda features: features * 1e-30,
        lambda features: features * np.logspace(-9, 9, FEATURE_COUNT),
        lambda features: features[:, :1] + 1e-3 * features,
        lambda features: np.column_stack([features, np.full(OUTCOME_COUNT, 0.1)]),
        lambda features: np.column_stack([features, features[:, 0] - features[:, 1]]),
        lambda features: np.column_stack([features, np.arange(OUTCOME_COUNT) == 7]),
    ],
)
def test_features_that_single_precision_may_not_resolve(transform):
    features, logits = simulate_family()
    assert_finds_member(transform(features), logits)


def test_a_concentrated_member():
    assert_finds_member(*simulate_family(strength=0.7))


def test_a_reference_that_excludes_outcomes():
    features, logits = simulate_family()
    logits[:500] = -np.inf
    assert_finds_member(features, logits, log_reference=lambda outcome: np.where(outcome < 500, -np.inf, 0.0))


def test_moments_outside_the_hull_are_infeasible():
    problem, _ = build_problem(simulate_family()[0], np.full(FEATURE_COUNT, 0.8))
    assert problem.solve() == np.inf


def test_warm_starts_accumulate_no_error():
    features, logits = simulate_family()
    moments = cp.Parameter(FEATURE_COUNT)
    problem, density = build_problem(features, moments)
    for factor in (1.0, -1.0, 0.5, 1.2, 1.0):
        moments.value = softmax(factor * logits) @ features
        problem.solve()
        np.testing.assert_allclose(density.pdf(range(OUTCOME_COUNT)) @ features, moments.value, rtol=0, atol=2e-9)


def test_a_sample_has_each_heavy_node_once_with_its_own_mass():
    masses = softmax(2 * simulate_family()[1])
    indices, weights = sample_nodes(masses, 500)
    is_heavy = masses[indices] >= 1 / 500
    np.testing.assert_array_equal(indices[is_heavy], np.flatnonzero(masses >= 1 / 500))
    np.testing.assert_array_equal(weights[is_heavy], masses[indices[is_heavy]])
    assert weights.sum() == pytest.approx(1, abs=1 / 500)
