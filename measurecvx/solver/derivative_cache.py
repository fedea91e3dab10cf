"""The derivatives of each atom's column, kept for as long as the atom does not move."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.domains import Chart
from measurecvx.solver.block import Atoms


class Derivatives(NamedTuple):
    """For k atoms, along the p axes of their chart."""

    jacobians: Sequence[Array] | Array
    """(k, p, size) of the columns."""
    hessians: Array
    """(k, p, p) of the certificate, at the multipliers of the time. They only set the rate of convergence."""
    spacing: Array
    """(k, p) the finite-difference steps that suit the atoms."""
    is_nonsmooth: Array
    """(k, p) whether there is a kink or a jump along an axis."""


class DerivativeCache:
    """The derivatives of one block's last sliding step in one run."""

    def __init__(self) -> None:
        self._entries: dict[bytes, tuple[Array, ...]] = {}
        self._step_count = 0

    def count_step(self) -> int:
        """Count a sliding step, and return its number in the run."""
        self._step_count += 1
        return self._step_count

    def get_derivatives(self, atoms: Atoms, chart: Chart, compute: Callable[[Indices], Derivatives]) -> Derivatives:
        """The derivatives of `atoms`, from `compute(indices)` for those that are new. Other entries are discarded."""
        # The column's sum tells whether the kernels have changed, and the bounds whether the chart has.
        identities = np.column_stack([atoms.members, atoms.points, atoms.columns.sum(axis=1), chart.lower, chart.upper])
        keys = [row.tobytes() for row in identities]
        self._entries = {key: self._entries[key] for key in keys if key in self._entries}
        if new_indices := [index for index, key in enumerate(keys) if key not in self._entries]:
            for index, jacobian, *others in zip(new_indices, *compute(np.array(new_indices))):
                self._entries[keys[index]] = (jacobian.copy(), *others)
        jacobians, *others = zip(*(self._entries[key] for key in keys))
        return Derivatives(jacobians, *map(np.array, others))
