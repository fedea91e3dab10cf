"""Starts beside the atoms that should split in two."""

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.numerics.finite_differences import STENCILS, decompose_symmetric
from measurecvx.solver.pricing.certificate import Certificate, Starts
from measurecvx.solver.pricing.local.newton import StencilObjective, estimate_derivatives
from measurecvx.solver.pricing.starts.settings import NONSMOOTH


def generate_least_curvature_starts(certificate: Certificate) -> Starts:
    """Points where the certificate falls more slowly than a parabola along an atom's direction of least curvature.

    A second maximum there has a basin too small for a random point to find.
    """
    atoms = certificate.atoms
    freedom = certificate.block.domain.freedom
    chart = certificate.block.scan.partitioned_domain.chart(atoms.points)
    rows = np.arange(len(atoms))
    steps = np.array(NONSMOOTH.least_curvature_steps)

    def evaluate(points: Array, indices: Indices) -> Array:
        return certificate.evaluate(points, atoms.members[indices])

    def evaluate_stencils(points: Array, indices: Indices) -> Array:
        return certificate.evaluate_stencils(points, atoms.members[indices], NONSMOOTH.least_curvature_row_fraction)

    directions = STENCILS.spacings_per_radius * atoms.spacing
    if freedom > 1:
        _, _, hessian, spacing = estimate_derivatives(
            chart, StencilObjective(evaluate, evaluate_stencils), rows, atoms.spacing
        )
        is_fixed = (chart.lower == 0) | (chart.upper == 0)
        hessian *= ~(is_fixed[:, :, None] | is_fixed[:, None])
        hessian -= np.eye(freedom) * (is_fixed * 2 * np.abs(hessian).sum(axis=(1, 2))[:, None])[:, None]
        directions = STENCILS.spacings_per_radius * spacing * decompose_symmetric(hessian)[1][:, :, -1]
    points = chart.move(steps[:, None] * directions[:, None])
    values = evaluate(points.reshape(-1, points.shape[2]), rows.repeat(len(steps))).reshape(len(atoms), -1)
    curvatures = (certificate.atom_values[:, None] - values) / steps**2
    curvatures[(points == atoms.points[:, None]).all(axis=2)] = np.inf
    flattest = curvatures.argmin(axis=1)
    at_atom = np.where(np.isfinite(curvatures[:, :2]), curvatures[:, :2], curvatures[:, 1::-1]).mean(axis=1)
    is_selected = (curvatures[rows, flattest] < 0.6 * at_atom) & (at_atom < np.inf)
    return points[rows, flattest][is_selected], atoms.members[is_selected]
