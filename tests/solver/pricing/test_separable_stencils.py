"""Stencils that are computed from a likelihood's features agree with the kernel's own values."""

import numpy as np
import pytest

import measurecvx as mc
from measurecvx.kernels import as_kernel
from measurecvx.solver.block import Block, Family
from measurecvx.solver.pricing.grid.table import Part
from measurecvx.solver.pricing.separable_stencils import compute_separable_changes


def compute_both_changes(spacing, offset):
    rng = np.random.default_rng(0)
    y = offset + rng.normal(size=(100, 2))
    domain = mc.Box([(offset - 3, offset + 3)] * 2)
    likelihood = Part(as_kernel(lambda b: -np.sum((y - b) ** 2, axis=1), domain, log=True), True, True)
    block = Block(domain, [likelihood, Part(as_kernel(np.sin, domain))], Family(np.ones(1)))
    points = offset + rng.uniform(-2, 2, (7, 1, 2)) + spacing * np.array([[0, 0], [1, 0], [0, -1], [1, 1]])
    columns = block.make_atoms(points.reshape(-1, 2)).columns.reshape(7, 4, -1)
    w = rng.normal(size=102)
    return compute_separable_changes(block, points, columns[:, 0], w, 1e-9), (columns[:, 1:] - columns[:, :1]) @ w


def test_changes_are_right_to_second_order():
    changes, expected = compute_both_changes(1e-5, 0.0)
    np.testing.assert_allclose(changes, expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize(("spacing", "offset"), [(0.3, 0.0), (1e-5, 1e5)])
def test_wide_stencils_and_cancelling_features_are_declined(spacing, offset):
    assert compute_both_changes(spacing, offset)[0] is None
