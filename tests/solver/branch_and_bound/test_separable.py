"""The enclosure of a separable likelihood term contains its values, and gives the same proofs as the graph's."""

import numpy as np
import pytest
from scipy import optimize, special

from measurecvx.domains import Box, Interval
from measurecvx.graph.enclosure.enclosure import Boxes
from measurecvx.kernels import as_kernel
from measurecvx.solver.branch_and_bound.budget import get_taylor_order
from measurecvx.solver.branch_and_bound.polynomials import get_basis
from measurecvx.solver.branch_and_bound.search import prove_upper_bound
from measurecvx.solver.branch_and_bound.separable import SeparableTerm
from measurecvx.solver.branch_and_bound.settings import SEPARABLE
from measurecvx.solver.branch_and_bound.terms import evaluate_terms

RNG = np.random.default_rng(0)
Y = RNG.uniform(0.5, 2, (60, 3))
HOURS = np.array([0.5, 1, 2])
KERNELS = {
    "normal": (Interval(0, 3), lambda x: -20 * (Y[:, 0] - x) ** 2),
    "narrow": (Interval(0, 3), lambda x: -1e5 * (Y[:, 0] - x) ** 2),
    "kink": (Interval(0, 3), lambda x: -5 * (Y[:, 0] - abs(x - 1)) ** 2),
    "quartic": (Interval(0, 3), lambda x: -Y[:, 0] * x**4 + 3 * Y[:, 1] * x),
    "curves": (Box([(0.1, 2), (0.4, 2)]), lambda b: -np.sum((Y * b[1] / np.exp(-b[0] * HOURS) - 1) ** 2, axis=1)),
    "one variable": (Box([(0, 3), (0, 1)]), lambda b: -4 * (Y[:, 0] - b[0]) ** 2),
    "space": (Box([(0, 3)] * 3), lambda b: -np.sum((Y - b) ** 2, axis=1) + Y[:, 0] * np.sin(b[0] * b[2])),
}


@pytest.mark.parametrize("row_count", [60, 1])  # the error of one row has no slack from the others
@pytest.mark.parametrize("radius", [0.3, 0.1, 0.02, 1e-4])
@pytest.mark.parametrize("name", KERNELS)
def test_enclosure_contains_the_term(name, radius, row_count):
    domain, function = KERNELS[name]
    rng = np.random.default_rng(1)
    kernel = as_kernel(function, domain, log=True)
    w = rng.normal(size=kernel.size) * (rng.random(kernel.size) < 0.9)
    w[row_count:] = 0
    w[0] = 1
    shift = rng.normal(size=kernel.size)
    basis = get_basis(domain.dim, SEPARABLE.orders[domain.dim - 1])
    centres = rng.uniform(domain.lower + radius, domain.upper - radius, (40, domain.dim))
    boxes = Boxes(centres - radius, centres + radius, get_taylor_order(domain.dim))
    with np.errstate(all="ignore"):
        term = SeparableTerm(kernel.separation, w, shift, basis)
        model = term.enclose(boxes.enclose_point(), rng.choice([0, 1e-9], len(centres)))[0].model
        coefficients = basis.stack_coefficients(model, (len(centres),))
        is_finite = np.isfinite(model.error)
        assert is_finite.mean() > 0.9 or radius > 1e-4
        for _ in range(30):
            t = rng.uniform(-1.5, 1.5, centres.shape).clip(-1, 1)
            expected = evaluate_terms([(kernel, w, shift)], boxes.centre + boxes.radius * t)
            assert (np.abs(basis.evaluate(coefficients, t) - expected) <= model.error)[is_finite].all()
    assert np.median(model.error) < 1e-7 or radius > 1e-4


@pytest.mark.parametrize(
    ("domain", "function"),
    [
        (Interval(0, 3), lambda x: -20 * (Y[:, 0] - x) ** 2),
        (Interval(1e6, 1e6 + 3), lambda x: -20 * (Y[:, 0] + 1e6 - x) ** 2),  # the separated form cancels
        (
            Interval(0, 3),
            lambda x: special.xlogy(np.round(4 * Y[:, 0] - 2), x) - 5 * x + Y[:, 0] ** 2,
        ),  # a feature is infinite at 0
    ],
)
def test_proof_is_sharp(domain, function):
    kernel = as_kernel(function, domain, log=True)
    assert kernel.separation is not None
    terms = [(kernel, np.ones(kernel.size), np.zeros(kernel.size))]
    grid = np.linspace(domain.lower, domain.upper, 3001)
    start = grid[evaluate_terms(terms, grid).argmax()]
    compute_loss = lambda offset: -evaluate_terms(terms, domain.project(start[None] + offset))[0]
    maximum = -optimize.minimize_scalar(compute_loss, bounds=(-1e-3, 1e-3), options={"xatol": 1e-10}).fun
    assert prove_upper_bound(domain, terms, maximum * (1 + 1e-6), grid[:0]).is_proved
    failed_proof = prove_upper_bound(domain, terms, maximum * (1 - 1e-6), grid[:0])
    assert not failed_proof.is_proved
    assert len(failed_proof.violating_points)
