"""Information matrices that are singular for every measure, because no design can identify some parameters."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from measurecvx.arrays import Array
from measurecvx.compiler.affine import Jacobian, extract_affine_map, get_constant_value
from measurecvx.compiler.layout import Layout
from measurecvx.compiler.settings import REDUCTION
from measurecvx.compiler.terms.definite import SINGULARITY_TOLERANCE, symmetrize
from measurecvx.compiler.trees import find_nodes, iterate_nodes
from measurecvx.expressions.leaves import Integral


def check_identifiability(
    objective: cp.Expression, constraints: Sequence[cp.Constraint], layout: Layout
) -> dict[int, Any]:
    """Raise if a criterion needs what no design can identify.

    A `matrix_frac` that needs none of it is restated without it. Those replacements are returned, by `id`.
    """
    replacements = {}
    for part in (objective, *constraints):
        for node in iterate_nodes([part]):
            if isinstance(node, cp.constraints.PSD):
                _require_definite_bound(node.args[0], objective, layout)
            is_fraction = isinstance(node, cp.MatrixFrac) and node.args[0].is_constant()
            if is_fraction or isinstance(node, cp.log_det | cp.tr_inv):
                matrix = node.args[-1]
            elif isinstance(node, cp.lambda_max) and part is objective:  # lambda_min(M) is −lambda_max(−M)
                matrix = -node.args[0]
            else:
                continue
            mapped = extract_affine_map(matrix) if matrix.ndim == 2 else None
            if mapped is None or mapped[1].any() or not all(isinstance(leaf, Integral) for leaf, _ in mapped[0]):
                continue
            root, axes, is_null = _find_null_space(mapped[0], matrix.shape[0], layout)
            if not is_null[0]:
                continue
            direction = axes[:, 0]
            if is_fraction:
                targets = get_constant_value(node.args[0]).reshape(len(root), -1) / root[:, None]
                missing = axes[:, is_null] @ (axes[:, is_null].T @ targets)
                if (
                    np.abs(missing).max() <= REDUCTION.estimability_tolerance * np.abs(targets).max()
                    and not is_null.all()
                ):
                    basis = axes[:, ~is_null] / root[:, None]
                    replacements[id(node)] = cp.matrix_frac(basis.T @ node.args[0], basis.T @ matrix @ basis)
                    continue
                direction = missing[:, np.abs(missing).max(axis=0).argmax()]
            raise ValueError(_describe_null_direction(direction, root))
    return replacements


def _find_null_space(parts: list[tuple[Any, Jacobian]], order: int, layout: Layout) -> tuple[Array, Array, Array]:
    """A matrix of integrals, for measures with irregular weights on the whole scan, with its diagonal scaled to one.

    Returns the roots of that diagonal, the eigenvectors, and which of them are null.
    """
    spectrum = _compute_spectrum(parts, order, layout, is_core_only=True)
    if spectrum[2].any() and any(layout.parts[leaf.id][0].is_graded for leaf, _ in parts):
        # The core of a wide domain may be too narrow to identify what the whole domain does.
        whole = _compute_spectrum(parts, order, layout, is_core_only=False)
        return whole if whole[2].sum() < spectrum[2].sum() else spectrum
    return spectrum


def _compute_spectrum(
    parts: list[tuple[Any, Jacobian]], order: int, layout: Layout, is_core_only: bool
) -> tuple[Array, Array, Array]:
    total = np.zeros(order * order)
    for leaf, (i, j, c) in parts:
        block, index = layout.parts[leaf.id]
        compute_mean = block.compute_mean if is_core_only else block.scan.mean
        total += np.bincount(i, c * compute_mean(index, irregular=True)[j], len(total))
    mean = symmetrize(total)
    root = np.sqrt(np.where(mean.diagonal() > 0, mean.diagonal(), 1.0))
    eigenvalues, axes = np.linalg.eigh(mean / np.outer(root, root))
    return root, axes, np.abs(eigenvalues) <= SINGULARITY_TOLERANCE * order


def _require_definite_bound(matrix: cp.Expression, objective: cp.Expression, layout: Layout) -> None:
    """Raise if M >> K S Kᵀ leaves S singular while the objective holds log_det(S), as in Ds-optimal design."""
    inside = find_nodes(find_nodes([objective], cp.log_det), cp.Variable)
    targets = {variable.id for variable in inside if not isinstance(variable, Integral)}
    if not targets or matrix.ndim != 2 or (mapped := extract_affine_map(matrix)) is None or mapped[1].any():
        return
    integrals = [part for part in mapped[0] if isinstance(part[0], Integral)]
    others = [part for part in mapped[0] if part[0].id in targets]
    if not integrals or len(integrals) + len(others) < len(mapped[0]):
        return
    root, axes, is_null = _find_null_space(integrals, matrix.shape[0], layout)
    for direction in axes.T[is_null] if is_null[0] else ():
        form = np.outer(
            *[np.where(np.abs(direction) > REDUCTION.estimability_tolerance, direction, 0) / root] * 2
        ).ravel()
        if any((np.bincount(j, c * form[i]) < 0).any() for _, (i, j, c) in others):
            raise ValueError(_describe_null_direction(direction, root))


def _describe_null_direction(direction: Array, root: Array) -> str:
    involved = np.flatnonzero(np.abs(direction) > 1e-5 * np.abs(direction).max())
    coefficients = (direction / root)[involved]
    coefficients /= np.abs(coefficients).max() * np.sign(coefficients[0])
    combination = " ".join(
        f"{coefficient:+.4g}·θ[{index}]" for coefficient, index in zip(coefficients, involved)
    ).lstrip("+")
    return (
        f"The matrix is singular, to rounding, for every measure: no design can identify the combination {combination} "
        "of the parameters. Remove or fix one of them, or centre regressors that are nearly collinear."
    )
