"""Each kind of start finds a maximum that the atoms and the grid do not lead to."""

import numpy as np
import pytest
from scipy.special import logsumexp

import measurecvx as mc
from benchmarks.evidence.families import FAMILIES
from measurecvx.kernels import as_kernel
from measurecvx.solver.block import Block, Family
from measurecvx.solver.pricing.certificate import Certificate
from measurecvx.solver.pricing.grid.table import Part
from measurecvx.solver.pricing.oracle import Scope, solve_pricing_problem
from measurecvx.solver.pricing.settings import disable_heuristics
from measurecvx.solver.pricing.starts.structured import generate_structured_starts
from measurecvx.solver.pricing.state import PricingState


@pytest.fixture(autouse=True)
def ignore_floating_point_warnings():
    with np.errstate(all="ignore"):
        yield


def build_block(domain, function, is_likelihood=False, scan_size=None):
    kernel = as_kernel(function, domain, log=is_likelihood)
    return Block(domain, [Part(kernel, is_likelihood, is_likelihood)], Family(np.ones(1)), scan_size)


def test_row_refinement_puts_the_maximum_of_each_narrow_row_on_the_grid():
    y = np.random.default_rng(0).random((20, 2))
    block = build_block(mc.Box([(0, 1)] * 2), lambda b: -np.sum((y - b) ** 2, axis=1) / 2e-8, is_likelihood=True)
    assert block.scan.shifts[0] == pytest.approx(0, abs=0.02)


def test_a_least_curvature_start_finds_the_maximum_beside_an_atom():
    block = build_block(
        mc.Interval(0, 1), lambda x: 2e-3 * np.exp(-(((x - 0.535) / 0.004) ** 2)) - (x - 0.5) ** 2, scan_size=9
    )
    atoms = block.make_atoms(np.array([[0.5]]), weights=1.0)
    with disable_heuristics("random_starts"):
        result = solve_pricing_problem(
            block, atoms, np.ones(1), 1e-9, PricingState(np.random.default_rng(0)), Scope.GLOBAL
        )
    assert result.points[0, 0] == pytest.approx(0.535, abs=1e-3)


def test_ridge_starts_find_the_maxima_between_many_atoms():
    family = FAMILIES["many-atoms"]
    case = family.generate_case(5007)
    model = family.build_model(case)
    model.problem.solve(prove=False)
    assert family.judge_solution(case, model.get_solution()).name == "right"


def build_mirrored_certificate(symmetrize):
    """A certificate with two rows in three dimensions, at atoms in the positive orthant."""
    y = np.array([[0.3, 0.4, 0.5], [0.6, 0.5, 0.2]])
    log_kernel = lambda b: -20 * np.sum((y - symmetrize(b)) ** 2, axis=1)
    block = build_block(mc.Box([(-1, 1)] * 3), log_kernel, is_likelihood=True)
    atoms = block.make_atoms(np.sqrt(y), weights=0.5)
    return Certificate(block, atoms, 1 / (atoms.weights @ atoms.columns))


def generate_start_points(certificate, *disabled, seed=0):
    with disable_heuristics(*disabled):
        groups, _ = generate_structured_starts(certificate, PricingState(np.random.default_rng(seed)))
    return np.vstack([points for points, _ in groups])


def test_row_mode_starts_include_modes_far_from_the_atoms():
    certificate = build_mirrored_certificate(np.square)
    starts = generate_start_points(certificate, "perturbation_starts", "single_row_starts", "ridge_starts")
    mirrored = starts[(starts < 0).any(axis=1)]
    assert len(mirrored) >= 2
    assert certificate.evaluate(mirrored) == pytest.approx(certificate.thresholds[0], rel=0.05)


@pytest.mark.parametrize(("symmetrize", "expected_count"), [(lambda b: b, 0), (np.square, 10)])
def test_perturbations_are_added_only_when_rows_have_several_modes(symmetrize, expected_count):
    certificate = build_mirrored_certificate(symmetrize)
    others = generate_start_points(certificate, "perturbation_starts")
    assert len(generate_start_points(certificate)) - len(others) == expected_count


def price_likelihood(domain, log_kernel, points, seed=0):
    """The highest maximum that a final pricing call finds, as a multiple of the threshold, for equal weights."""
    block = build_block(domain, log_kernel, is_likelihood=True)
    atoms = block.make_atoms(points, weights=1 / len(points))
    w = 1 / (atoms.weights @ atoms.columns)
    result = solve_pricing_problem(block, atoms, w, 1e-9, PricingState(np.random.default_rng(seed)), Scope.FINAL)
    return result.upper_bounds[0] / len(w)


@pytest.mark.parametrize(
    ("heuristic", "atom", "widths"),
    [
        ("row_refinement", np.full(2, 0.3), [1e-8, 2e-6]),  # the row's best grid point is near its higher mode
        ("row_mode_starts", np.zeros(3), [1e-4, 5e-5]),  # it is the atom
    ],
)
def test_a_narrow_mode_of_one_row_is_found_under_a_wide_row(heuristic, atom, widths):
    hidden = np.full(len(atom), 0.71)

    def compute_log_kernel(b):
        modes = -np.sum((b - np.array([atom, hidden])) ** 2, axis=1) / widths + np.log([1, 20])
        return np.array([-np.sum((b - atom) ** 2), logsumexp(modes)])

    price = lambda: price_likelihood(mc.Box([(0, 1)] * len(atom)), compute_log_kernel, atom[None])
    assert price() == pytest.approx((20 + np.exp(-np.sum((hidden - atom) ** 2))) / 2, rel=1e-3)
    with disable_heuristics(heuristic):
        assert price() == pytest.approx(1)


def test_a_perturbation_finds_a_maximum_that_is_no_row_s_best_and_has_a_low_basin():
    lattice = np.stack(np.meshgrid([0.1, 0.35, 0.6, 0.85], *[[0.15, 0.5, 0.85]] * 2), axis=-1).reshape(-1, 3)
    modes = np.random.default_rng(0).permutation(lattice).reshape(12, 3, 3)

    def compute_log_kernel(b):
        square = np.sum((b - np.array([0.47, 0.33, 0.67])) ** 2)
        shared = np.log(0.25) - 45 * square / (square + 1e-5) - 10 * square
        return np.logaddexp(logsumexp(-np.sum((b - modes) ** 2, axis=2) / 4e-4, axis=1), shared)

    price = lambda: price_likelihood(mc.Box([(0, 1)] * 3), compute_log_kernel, modes[:, 0])
    with disable_heuristics("single_row_starts"):
        assert price() == pytest.approx(12 * 0.25, rel=1e-3)
    with disable_heuristics("single_row_starts", "perturbation_starts"):
        assert price() == pytest.approx(1)


def test_a_remote_mode_start_finds_a_mode_where_several_coordinates_are_small():
    def compute_log_kernel(b):
        near = -10 * np.sum((b - 0.6) ** 2)
        remote = 1 - np.sum(np.log((b[:4] + 1e-3) / 0.02) ** 2) * 8 - np.sum((b[4:] - 0.5) ** 2)
        return np.logaddexp(near, remote) * np.ones(1)

    def count_successes():
        domain = mc.Box([(0, 1)] * 10)
        maxima = [price_likelihood(domain, compute_log_kernel, np.full((1, 10), 0.6), seed) for seed in range(3)]
        return np.isclose(maxima, np.e, rtol=0.02).sum()

    assert count_successes() >= 2  # the starts are random
    with disable_heuristics("remote_modes"):
        assert count_successes() == 0
