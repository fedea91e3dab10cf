"""Stencils on the rows that matter, against whole columns."""

import numpy as np
import pytest

import measurecvx as mc
from measurecvx.kernels import as_kernel
from measurecvx.solver.block import Block, Family
from measurecvx.solver.pricing.certificate import Certificate
from measurecvx.solver.pricing.grid.table import Part
from measurecvx.solver.sparse_stencils import select_rows


@pytest.fixture(scope="module")
def block():
    """A likelihood of 400 narrow rows, beside a plain kernel."""
    means = np.random.default_rng(0).random((400, 2))
    box = mc.Box([(0, 1)] * 2)
    likelihood = as_kernel(lambda b: -2000 * np.sum((means - b) ** 2, axis=1), box, log=True)
    with np.errstate(all="ignore"):
        return Block(box, [Part(likelihood, True, True), Part(as_kernel(lambda b: b**2, box))], Family(np.ones(1)))


@pytest.fixture(scope="module")
def stencils():
    rng = np.random.default_rng(1)
    return rng.uniform(0.1, 0.9, (100, 1, 2)) + np.r_[np.zeros((1, 2)), 1e-5 * rng.standard_normal((5, 2))]


def test_few_rows_give_the_differences_of_whole_columns(block, stencils):
    expected = block.compute_columns(stencils.reshape(-1, 2), np.zeros(600, dtype=int)).reshape(100, 6, -1)
    sparse = select_rows(block, stencils[:, 1:], expected[:, 0], np.ones(block.size), 1e-9)
    assert sparse.is_used.mean() < 0.1
    centres, rows, values = sparse.compute_entries()
    columns = expected[:, :1].repeat(5, axis=1)
    columns[centres, :, rows] = values
    np.testing.assert_allclose(columns, expected[:, 1:], rtol=0, atol=1e-10)


def test_certificate_is_exact_at_the_centres(block, stencils):
    w = np.random.default_rng(2).uniform(0.5, 2, block.size)
    certificate = Certificate(block, block.make_atoms(stencils[:1, 0], weights=1.0), w)
    expected = certificate.evaluate(stencils.reshape(-1, 2)).reshape(100, 6)
    values = certificate.evaluate_stencils(stencils, np.zeros(100, dtype=int), 1e-3)
    np.testing.assert_allclose(values[:, 0], expected[:, 0], rtol=1e-14)
    assert 1e-9 < np.abs(values / expected - 1).max() < 1e-4


@pytest.mark.parametrize("row_count", [100, 4000])
def test_the_omitted_rows_cost_the_gradient_no_more_in_a_large_study(stencils, row_count):
    means = np.random.default_rng(0).random((row_count, 2))
    box = mc.Box([(0, 1)] * 2)
    likelihood = as_kernel(lambda b: -20 * np.sum(np.log1p(8 * (means - b) ** 2), axis=1), box, log=True)
    with np.errstate(all="ignore"):
        block = Block(box, [Part(likelihood, True, True)], Family(np.ones(1)))
    certificate = Certificate(block, block.make_atoms(stencils[:1, 0], weights=1.0), np.ones(row_count))
    stencils = stencils.repeat(8, axis=0)
    expected = np.log(certificate.evaluate(stencils.reshape(-1, 2)).reshape(-1, 6))
    values = np.log(certificate.evaluate_stencils(stencils, np.zeros(len(stencils), dtype=int), 0.0, is_adaptive=True))
    # One row's logarithm changes by about 3e-4 over a stencil.
    assert 0 < np.abs(values - expected).max() < 1e-6
