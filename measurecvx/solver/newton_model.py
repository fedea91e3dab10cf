"""The Newton model of a program around an iterate, in the weights, the atoms' moves and x."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import Array, Indices
from measurecvx.domains import Chart
from measurecvx.solver.block import Atoms
from measurecvx.solver.program import Duals, Iterate
from measurecvx.solver.working_set import WorkingSet


@dataclass(frozen=True)
class Moves:
    """The directions in which a block's k atoms may slide, along the p axes of their `chart`.

    A move u displaces its atom by `radius` · u / weight, changes the integrals by u times its row of `columns`, and
    costs ½ uᵀ `curvature` u / weight. `columns` has one row for each True in `is_free` (k, p). `column_norms` (k,) are
    the 1-norms of the atoms' own columns, with the rows weighted by `row_weights`.
    """

    chart: Chart
    radius: Array
    is_free: Array
    columns: Array
    curvature: Array
    row_weights: Array | None = None
    column_norms: Array | None = None
    working_set: WorkingSet | None = None
    """The atoms that have moves, if the others were frozen."""

    def compute_displacements(self, moves: Array, weights: Array) -> Array:
        """How far (k, p) the `moves` take each atom in its chart, given the new `weights`."""
        displacements = np.zeros(self.is_free.shape)
        displacements[self.is_free] = moves
        displacements /= np.maximum(weights[:, None], np.abs(displacements)) + 1e-300
        displacements *= self.radius * (weights[:, None] > 0)
        # An interior-point solver stops just short of a face.
        margin = 1e-7 * self.radius * self.is_free
        at_upper = np.where(displacements >= self.chart.upper - margin, self.chart.upper, displacements)
        return np.where(displacements <= self.chart.lower + margin, self.chart.lower, at_upper)

    def find_blocked_atoms(self, old: Atoms, new: Atoms, displacements: Array) -> Array:
        """Which atoms met a kink or a jump when they moved from `old` to `new` by `displacements` (k, p) radii.

        A smooth column leaves its tangent by about its norm times the squared displacement.
        """
        errors = new.columns - old.columns
        np.subtract.at(errors, self.is_free.nonzero()[0], displacements[self.is_free][:, None] * self.columns)
        lengths = np.abs(displacements).sum(axis=1)
        return np.abs(errors) @ self.row_weights > self.column_norms * (3 * lengths**2 + 1e-4 * lengths + 1e-12)

    def pin_atoms(self, is_pinned: Array) -> Moves:
        """The same moves, without those of the atoms in the mask `is_pinned` (k,)."""
        is_free = self.is_free & ~is_pinned[:, None]
        return replace(self, is_free=is_free, columns=self.columns[is_free[self.is_free]])

    def scatter_atoms(self, indices: Indices, chart: Chart) -> Moves:
        """The same moves, for the atoms at the sorted `indices` among those of `chart`. The others have none."""

        def expand_array(array: Any, fill_value: float) -> Array:
            expanded = np.full((len(chart.lower), *array.shape[1:]), fill_value, array.dtype)
            expanded[indices] = array
            return expanded

        return replace(
            self,
            chart=chart,
            radius=expand_array(self.radius, 1),
            is_free=expand_array(self.is_free, 0),
            curvature=expand_array(self.curvature, 0),
            column_norms=expand_array(self.column_norms, 1),
        )

    def pad_atoms(self, atom_count: int) -> Moves:
        """The same moves for `atom_count` atoms, of which the later ones are fixed. They serve a model, not a step."""

        def pad_array(array: Array) -> Array:
            return np.concatenate([array, np.zeros((atom_count - len(array), *array.shape[1:]), array.dtype)])

        chart = replace(self.chart, lower=pad_array(self.chart.lower), upper=pad_array(self.chart.upper))
        return Moves(chart, pad_array(self.radius), pad_array(self.is_free), self.columns, pad_array(self.curvature))


@dataclass(frozen=True)
class NewtonStep:
    """A minimizer of the model: the new weights and the moves, each for all blocks in turn, and the change of x.

    `is_spurious` marks the weights that an interior-point solver left just above zero.
    """

    weights: Array
    moves: Array
    x: Array
    slack: Array | None = None
    duals: Duals | None = None
    is_spurious: Array | None = None

    def remove_spurious_weights(self) -> NewtonStep:
        if self.is_spurious is None:
            return self
        return replace(self, weights=np.where(self.is_spurious, 0, self.weights), is_spurious=None)


class NewtonModel:
    """gradient·d + ½ |factorᵀ d|² + ½ uᵀ penalty u, in the step d = (weights, moves u, x).

    Attributes:
        proximal_weight: If positive, the penalty is instead this times each weight's and move's square, divided by
            the weight. The step is then the nearest feasible one.
        starts: The index of each block's first weight.
        directions: The change of the integrals for each weight and each move.
        moving_atoms: The index of the weight that each move belongs to.
        fixed_mass_indices: The weights that belong to a fixed mass. Each such mass is a group, whose sum is kept.
        groups: The group of each of those weights.
    """

    def __init__(
        self, iterate: Iterate, moves: Sequence[Moves | None] | None = None, proximal_weight: float = 0.0
    ) -> None:
        program = iterate.program
        self.iterate = iterate
        self.proximal_weight = proximal_weight
        self.moves = moves or [None] * len(program.blocks)
        self.weights = _concatenate([atoms.weights for atoms in iterate.atoms], float)
        self.starts = list(itertools.accumulate(map(len, iterate.atoms), initial=0))
        parts = [program.embed_columns(index, atoms.columns) for index, atoms in enumerate(iterate.atoms)]
        parts += [program.embed_columns(index, move.columns) for index, move in enumerate(self.moves) if move]
        self.directions = parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty((0, 0))])
        self.gradient: Array = self.directions @ iterate.gradient[: program.integral_count]
        if program.variable_count:
            self.gradient = np.concatenate([self.gradient, iterate.gradient[program.integral_count :]])
        self._block_moves = [(start, move) for start, move in zip(self.starts, self.moves) if move]
        self.moving_atoms = _concatenate([start + move.is_free.nonzero()[0] for start, move in self._block_moves], int)

        indices = []
        groups = []
        self.group_count = 0
        for block, atoms, start in zip(program.blocks, iterate.atoms, self.starts):
            if not block.family.has_free_mass:
                indices.append(np.arange(start, start + len(atoms)))
                groups.append(atoms.members + self.group_count)
                self.group_count += len(block.family)
        self.fixed_mass_indices = _concatenate(indices, int)
        self.groups = _concatenate(groups, int)
        self.masses = np.bincount(self.groups, self.weights[self.fixed_mass_indices], self.group_count)
        self.subtract_group_means(self.gradient)

    def subtract_group_means(self, values: Array) -> None:
        """Subtract each group's weighted mean from `values`, whose first axis runs over the step, in place."""
        indices = self.fixed_mass_indices
        if self.group_count == 1:
            group = slice(indices[0], indices[-1] + 1)
            values[group] -= self.weights[group] @ values[group] / self.masses[0]
        elif self.group_count:
            fractions = self.weights[indices] / self.masses[self.groups]
            averaging = sp.csr_array((fractions, (self.groups, np.arange(len(indices)))))
            values[indices] -= (averaging @ values[indices])[self.groups]

    @cached_property
    def group_sums(self) -> Array:
        """The matrix (groups, weights) that sums each group's weights."""
        matrix = np.zeros((self.group_count, len(self.weights)))
        matrix[self.groups, self.fixed_mass_indices] = 1
        return matrix

    @cached_property
    def curved_indices(self) -> Indices:
        """The entries of the step that have rows in `factor`: the weights, the moves and the curved variables."""
        count = len(self.directions)
        return np.concatenate([np.arange(count), count + self.iterate.program.curved_variables])

    @cached_property
    def _curved_directions(self) -> Array:
        """The change of v for each of `curved_indices`."""
        program = self.iterate.program
        if not len(program.curved_variables):
            return self.directions
        x_directions = np.zeros((len(program.curved_variables), len(program.cost)))
        x_directions[np.arange(len(x_directions)), program.integral_count + program.curved_variables] = 1
        return np.vstack([np.pad(self.directions, ((0, 0), (0, program.variable_count))), x_directions])

    @cached_property
    def objective_factor(self) -> Array:
        """The factor of the objective's Hessian."""
        program = self.iterate.program
        factor = program.compute_hessian_factor(self.iterate.v, self._curved_directions)
        if not all(term.function.is_logarithmic for term in program.terms):
            # A large common part of a group's columns would swamp their differences. A logarithm has none.
            factor = np.array(factor)
            self.subtract_group_means(factor)
        return factor

    @cached_property
    def row_factors(self) -> list[Array]:
        """The factor of the Hessian of each smooth function of the constraints."""
        smooth = self.iterate.program.smooth_rows
        factors = [] if smooth is None else smooth.compute_factors(self.iterate.v, self._curved_directions)
        for factor in factors:
            self.subtract_group_means(factor)
        return factors

    @cached_property
    def factor(self) -> Array:
        """The factor of the Lagrangian's Hessian, at the iterate's multipliers."""
        if not self.row_factors:
            return self.objective_factor
        weighted = [np.sqrt(weight) * B for weight, B in zip(self.iterate.function_weights, self.row_factors)]
        return np.hstack([self.objective_factor, *weighted])

    @cached_property
    def penalty(self) -> tuple[Indices, Indices, Array]:
        """The rows, columns and entries of the moves' block-diagonal penalty, indexed as the step is."""
        if self.proximal_weight:
            diagonal = np.arange(len(self.directions))
            return diagonal, diagonal, self.proximal_weight / np.r_[self.weights, self.weights[self.moving_atoms]]
        rows = []
        columns = []
        entries = []
        offset = len(self.weights)
        for start, move in self._block_moves:
            step_indices = offset - 1 + move.is_free.cumsum().reshape(move.is_free.shape)
            atom, i, j = (move.is_free[:, :, None] & move.is_free[:, None]).nonzero()
            rows.append(step_indices[atom, i])
            columns.append(step_indices[atom, j])
            entries.append(move.curvature[atom, i, j] / self.weights[start + atom])
            offset += len(move.columns)
        return _concatenate(rows, int), _concatenate(columns, int), _concatenate(entries, float)

    @cached_property
    def move_bounds(self) -> tuple[Array, Array]:
        """The least and the greatest u / weight of each move: its trust radius, or the domain's face if nearer."""
        lower = [(move.chart.lower / move.radius)[move.is_free] for _, move in self._block_moves]
        upper = [(move.chart.upper / move.radius)[move.is_free] for _, move in self._block_moves]
        return np.maximum(_concatenate(lower, float), -1), np.minimum(_concatenate(upper, float), 1)

    def flatten_step(self, step: NewtonStep) -> Array:
        """The vector d of `step`."""
        return np.concatenate([step.weights - self.weights, step.moves, step.x])

    def compute_direction(self, step: NewtonStep) -> Array:
        """The change of v that the model predicts for `step`."""
        return np.concatenate([self.flatten_step(step)[: len(self.directions)] @ self.directions, step.x])


def _concatenate(parts: list[Array], dtype: type) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, dtype=dtype) if parts else np.empty(0, dtype)
