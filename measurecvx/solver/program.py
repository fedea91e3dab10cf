"""A problem as arrays and kernels, and an iterate of it.

    minimize    Σ terms(v) + cost·v + constant
    subject to  b − A v − C f(v) ∈ cones

The vector v = (z, x) holds the integrals z of each block in turn, then ordinary variables x. The smooth convex
functions f, if there are any, enter only the plain inequalities.
"""

import operator
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import EPSILON, Array, make_slices
from measurecvx.solver.block import Atoms, Block
from measurecvx.solver.conic.cones import Cones
from measurecvx.solver.conic.scaling import Magnitudes, RowScaling
from measurecvx.solver.smooth_rows import SmoothRows
from measurecvx.solver.term import Term

RELATIVE_ROUNDING = 4 * EPSILON


@dataclass(frozen=True)
class ConeRows:
    """The constraints b − A v − `smooth`(v) ∈ cones."""

    A: sp.csr_array
    b: Array
    cones: Cones
    smooth: SmoothRows | None = None

    @classmethod
    def make_empty(cls, width: int) -> ConeRows:
        return cls(sp.csr_array((0, width)), np.empty(0), Cones())

    def relax_smooth_rows(self) -> ConeRows:
        """The same rows, with 1 ≥ 0 instead of each that has a smooth function."""
        if self.smooth is None:
            return self
        is_linear = np.diff(self.smooth.coefficients.indptr) == 0
        return ConeRows(
            sp.csr_array(sp.diags_array(1.0 * is_linear) @ self.A), np.where(is_linear, self.b, 1.0), self.cones
        )


@dataclass(frozen=True, eq=False)
class Program:
    """What the solver minimizes."""

    blocks: tuple[Block, ...]
    terms: tuple[Term, ...]
    cost: Array
    constant: float = 0.0
    rows: ConeRows | None = None
    scale_terms: tuple[Term, ...] = ()
    """Terms that were compiled into the cones, but still set the scale of the tolerance."""
    offset: float = 0.0
    """The constant part of the objective beside all its terms, which has no bearing on the scale."""
    trivial_bound: float = -np.inf
    """A value that the objective cannot go below, as zero is for a norm."""

    @cached_property
    def block_slices(self) -> list[slice]:
        """The slice of v that holds each block's integrals."""
        return make_slices(block.size for block in self.blocks)

    @cached_property
    def integral_count(self) -> int:
        return sum(block.size for block in self.blocks)

    @cached_property
    def variable_count(self) -> int:
        return len(self.cost) - self.integral_count

    @cached_property
    def is_continuous(self) -> bool:
        """Whether some atoms can slide."""
        return any(block.domain.freedom for block in self.blocks)

    @property
    def smooth_rows(self) -> SmoothRows | None:
        return None if self.rows is None else self.rows.smooth

    @cached_property
    def all_terms(self) -> tuple[Term, ...]:
        """The smooth terms of the objective and of the constraints. With none, the Newton model is exact."""
        return self.terms + (self.smooth_rows.terms if self.smooth_rows else ())

    @cached_property
    def curved_variables(self) -> Array:
        """The indices of the entries of x that a smooth term depends on."""
        is_used = np.zeros(len(self.cost), dtype=bool)
        for term in self.all_terms:
            is_used[term.matrix if isinstance(term.matrix, slice) else term.matrix.indices] = True
        return np.flatnonzero(is_used[self.integral_count :])

    @cached_property
    def has_uncurved_cost(self) -> bool:
        """Whether some entry of x has a cost but no curvature, so that only cone rows could bound it."""
        return bool(np.delete(self.cost[self.integral_count :], self.curved_variables).any())

    @cached_property
    def is_least_squares(self) -> bool:
        """Whether a Newton step needs no conic solver."""
        return self.rows is None and bool(self.terms) and not self.has_uncurved_cost

    @cached_property
    def has_objective(self) -> bool:
        return bool(self.terms) or self.has_linear_cost

    @cached_property
    def has_linear_cost(self) -> bool:
        return bool(self.cost.any())

    @cached_property
    def magnitudes(self) -> Magnitudes:
        """The estimator of the sizes of the rows' affine part and of the variables, in the user's units."""
        rows = self.rows or ConeRows.make_empty(len(self.cost))
        return Magnitudes(rows.A, rows.b, rows.cones, self.integral_count)

    def compute_value(self, v: Array) -> float:
        smooth_value = sum(term.function.value(term.compute_argument(v)) for term in self.terms)
        return float(smooth_value + self.constant + (self.cost @ v if self.has_linear_cost else 0.0))

    def compute_gradient(self, v: Array) -> Array:
        gradient = self.cost.copy()
        for term in self.terms:
            term.add_gradient(v, gradient)
        return gradient

    def estimate_error(self, v: Array) -> float:
        """How far the objective's tangent at `v` may exceed the objective. A bound must be lowered by this."""
        return sum(term.function.estimate_error(term.compute_argument(v)) for term in self.terms)

    def compute_hessian_factor(self, v: Array, directions: Array) -> Array:
        """B such that B Bᵀ is the objective's Hessian at `v`, restricted to the rows of `directions`."""
        parts = [term.function.factor(term.compute_argument(v), term.map_directions(directions)) for term in self.terms]
        return parts[0] if len(parts) == 1 else np.hstack([np.empty((len(directions), 0)), *parts])

    def compute_max_step(self, v: Array, direction: Array) -> float:
        """The longest step from `v` along `direction`, up to one, that every smooth term allows."""
        steps = (
            t.function.compute_max_step(t.compute_argument(v), t.map_directions(direction)) for t in self.all_terms
        )
        return min([1.0, *steps])

    def embed_columns(self, block_index: int, columns: Array) -> Array:
        """One block's `columns` (k, size) as changes (k, integral_count) of all the integrals."""
        if len(self.blocks) == 1:
            return columns
        block_slice = self.block_slices[block_index]
        return np.pad(columns, ((0, 0), (block_slice.start, self.integral_count - block_slice.stop)))

    def compute_size(self, v: Array) -> float:
        """The size of the objective at `v`: the sum of the magnitudes of its terms."""
        size = sum(term.function.compute_size(term.compute_argument(v)) for term in self.terms)
        if self.scale_terms:
            pairs = [(term.function, term.compute_argument(v)) for term in (*self.terms, *self.scale_terms)]
            sizes, values = np.array([(function.compute_size(u), function.value(u)) for function, u in pairs]).T
            if np.isfinite(values).all():
                return float(sizes.sum() + abs(self.compute_value(v) - self.offset - values.sum()))
            size += sum(function.compute_size(u) for function, u in pairs[len(self.terms) :] if function.is_logarithmic)
        if not self.has_linear_cost:
            return float(size)
        integral_costs = [
            self.cost[block_slice][rows] @ v[block_slice][rows]
            for block_slice, block in zip(self.block_slices, self.blocks)
            for rows in block.part_slices
        ]
        return float(size + np.abs(integral_costs).sum() + abs(self.cost @ v - sum(integral_costs)))

    def without_constant(self) -> Program:
        """The same program less its constant, whose rounding error could hide the gap."""
        offset = self.offset - self.constant
        return replace(self, constant=0.0, offset=offset, trivial_bound=self.trivial_bound - self.constant)

    def without_objective(self) -> Program:
        return Program(self.blocks, (), np.zeros(len(self.cost)), rows=self.rows)

    def make_iterate(self, atoms: Sequence[Atoms], x: Array | None = None) -> Iterate:
        """The iterate with `atoms` for each block, and `x` or zeros."""
        return Iterate(self, tuple(atoms), np.zeros(self.variable_count) if x is None else x)


@dataclass(frozen=True)
class Duals:
    """The multipliers `y` of the cone rows, and `scaled_y` of the same rows after `scaling`."""

    y: Array
    scaled_y: Array
    scaling: RowScaling


@dataclass(frozen=True, eq=False)
class Iterate:
    """A measure for each block, and values for x."""

    program: Program
    atoms: tuple[Atoms, ...]
    x: Array
    cone_point: Array | None = None
    """A point of the cones near b − A v."""
    duals: Duals | None = None
    is_converged: bool = False
    """Whether sliding has converged here."""

    def with_atoms(self, atoms: Sequence[Atoms], has_same_integrals: bool = False) -> Iterate:
        """The iterate with other `atoms`, or itself if they are its own. Equal integrals keep their cached values."""
        if all(map(operator.is_, atoms, self.atoms)):
            return self
        if not has_same_integrals:
            return Iterate(self.program, tuple(atoms), self.x, self.cone_point, self.duals)
        iterate = copy(self)
        object.__setattr__(iterate, "atoms", tuple(atoms))
        return iterate

    def with_block_atoms(self, block_index: int, atoms: Atoms) -> Iterate:
        return self.with_atoms([*self.atoms[:block_index], atoms, *self.atoms[block_index + 1 :]])

    def with_weights(self, weights: Array) -> Iterate:
        """The same points with the concatenated `weights`, rescaled to each fixed mass."""
        triples = zip(self.program.blocks, self.atoms, make_slices(map(len, self.atoms)))
        return self.with_atoms([block.normalize_weights(atoms.with_weights(weights[s])) for block, atoms, s in triples])

    def drop_inactive_atoms(self) -> Iterate:
        return self.with_atoms([atoms.select_active() for atoms in self.atoms], has_same_integrals=True)

    def add_columns(self, *columns: Sequence[Atoms]) -> Iterate:
        """The iterate with more points of zero weight. Each of `columns` has atoms for each block."""
        new_atoms = []
        for old, *additions in zip(self.atoms, *columns):
            atoms = sum((addition.with_weights(0.0) for addition in additions), old)
            if atoms is not old and (is_redundant := atoms.find_duplicates() & (atoms.weights == 0)).any():
                atoms = atoms[~is_redundant]
            new_atoms.append(atoms)
        return self.with_atoms(new_atoms, has_same_integrals=True)

    @property
    def weights(self) -> Array:
        """The concatenated weights of all blocks."""
        return np.concatenate([np.empty(0), *(atoms.weights for atoms in self.atoms)])

    @property
    def mass(self) -> float:
        return sum(float(atoms.weights.sum()) for atoms in self.atoms)

    @property
    def atom_count(self) -> int:
        return sum(int(np.count_nonzero(atoms.weights)) for atoms in self.atoms)

    @cached_property
    def v(self) -> Array:
        parts = [atoms.weights @ atoms.columns for atoms in self.atoms]
        return parts[0] if len(parts) == 1 and not len(self.x) else np.concatenate([*parts, self.x])

    @cached_property
    def absolute_v(self) -> Array:
        """v without cancellation: the integrals of |F|, then |x|."""
        if not len(self.x) and all(block.is_logarithmic for block in self.program.blocks):
            return self.v
        parts = [atoms.weights @ np.abs(atoms.columns) for atoms in self.atoms]
        return np.concatenate([*parts, np.abs(self.x)])

    @cached_property
    def value(self) -> float:
        """The objective, or +inf outside the domain of any smooth term, those of the constraints included."""
        if self.program.smooth_rows and not np.isfinite(self.function_values).all():
            return np.inf
        return self.program.compute_value(self.v)

    @cached_property
    def function_values(self) -> Array:
        """The values of the constraints' smooth functions."""
        smooth = self.program.smooth_rows
        return np.empty(0) if smooth is None else smooth.compute_values(self.v)

    @cached_property
    def function_jacobian(self) -> Array:
        smooth = self.program.smooth_rows
        return np.empty((0, len(self.v))) if smooth is None else smooth.compute_jacobian(self.v)

    @property
    def function_weights(self) -> Array:
        """The weight of each smooth function in the Lagrangian."""
        if self.duals is None or (smooth := self.program.smooth_rows) is None:
            return np.zeros(len(self.function_values))
        return np.maximum(self.duals.y @ smooth.coefficients, 0.0)

    @cached_property
    def rows(self) -> ConeRows | None:
        """The program's rows, with their smooth functions replaced by tangents, which relaxes them."""
        rows = self.program.rows
        if rows is None or rows.smooth is None:
            return rows
        C = rows.smooth.coefficients
        intercepts = self.function_values - self.function_jacobian @ self.v
        return ConeRows(rows.A + C @ sp.csr_array(self.function_jacobian), rows.b - C @ intercepts, rows.cones)

    @cached_property
    def magnitudes(self) -> Magnitudes:
        """The estimator of the sizes of `rows` and of the variables."""
        if (rows := self.rows) is None or rows is self.program.rows:
            return self.program.magnitudes
        return Magnitudes(rows.A, rows.b, rows.cones, self.program.integral_count)

    def estimate_error(self) -> float:
        """How far the Lagrangian's tangent here may exceed it. A bound must be lowered by this."""
        smooth = self.program.smooth_rows
        error = self.program.estimate_error(self.v)
        return error if smooth is None else error + smooth.estimate_error(self.v, self.function_weights)

    @cached_property
    def size(self) -> float:
        return self.program.compute_size(self.v)

    @cached_property
    def gradient(self) -> Array:
        return self.program.compute_gradient(self.v)

    @cached_property
    def w(self) -> Array:
        """Minus the Lagrangian's gradient in v: the integrals' multipliers, then the dual residual of x."""
        w = -self.gradient
        if self.program.rows is not None and self.duals is not None:
            magnitudes = self.program.magnitudes
            w[magnitudes.used_integrals] -= self.duals.y @ magnitudes.A_z
            w[self.program.integral_count :] -= self.duals.y @ magnitudes.A_x
            if self.program.smooth_rows:
                w -= self.function_weights @ self.function_jacobian
        return w

    @cached_property
    def rounding_error(self) -> float:
        """The rounding error to expect in the value."""
        magnitude = np.abs(self.gradient) @ self.absolute_v + abs(self.value) + abs(self.program.constant)
        if self.program.smooth_rows:
            function_sizes = np.abs(self.function_values) + np.abs(self.function_jacobian) @ self.absolute_v
            magnitude += self.function_weights @ function_sizes
        return RELATIVE_ROUNDING * float(magnitude)

    @cached_property
    def constraint_slack(self) -> Array:
        """b − A v − C f(v)."""
        if (rows := self.program.rows) is None:
            return np.empty(0)
        slack = rows.b - rows.A @ self.v
        return slack if rows.smooth is None else slack - rows.smooth.coefficients @ self.function_values

    @cached_property
    def lagrangian(self) -> float:
        return self.value if self.duals is None else self.value - float(self.duals.y @ self.constraint_slack)

    def compute_dual_offset(self, w: Array) -> float:
        """The bound for multipliers `w` near the iterate's own, before the certificate's supremum is subtracted."""
        count = self.program.integral_count
        # The dual residual of x should be zero. What remains of it is charged at the size of x.
        return float(self.lagrangian + w[:count] @ self.v[:count] - np.abs(w[count:]) @ np.abs(self.x))

    @cached_property
    def residual(self) -> Array:
        """What must be added to b − A v to put it in the cones. For a nonlinear cone it may be an overestimate."""
        slack = self.constraint_slack
        if self.program.rows is None:
            return slack
        cones = self.program.rows.cones
        residual = -slack if self.cone_point is None else self.cone_point - slack
        residual[: cones.zero] = -slack[: cones.zero]
        residual[cones.zero : cones.linear] = np.maximum(-slack[cones.zero : cones.linear], 0)
        return residual

    @cached_property
    def violation(self) -> float:
        """The largest residual, relative to the size of its row."""
        if self.program.rows is None:
            return 0.0
        if self.duals is None or (self.program.smooth_rows and self.value == np.inf):
            return np.inf
        scaling = self.duals.scaling
        shrinkage = 0.0
        if scaling.row_scales is not None and scaling.floor is not None:
            # The rows may have been far larger when they were scaled: at a start with heavy tails, or a steep tangent.
            absolute_z = self.absolute_v[self.magnitudes.used_integrals]
            floor = scaling.floor if self.program.smooth_rows is None else np.zeros_like(absolute_z)
            row_scales = self.magnitudes.compute_row_scales(absolute_z, floor)
            shrinkage = float((scaling.row_scales / np.where(row_scales > 0, row_scales, np.inf)).max())
        scaled_residual = (np.abs(scaling(self.residual)) - scaling.rounding_error).max(initial=0.0)
        return float(scaled_residual) * max(shrinkage / 10, 1.0)

    def compute_penalty(self, duals: Duals | None = None) -> float:
        """The residuals, weighted by the multipliers `duals`, or by the iterate's own."""
        if (duals := duals or self.duals) is None or self.program.rows is None:
            return 0.0
        products = duals.scaled_y * duals.scaling(self.residual)
        # Within a nonlinear cone only the sum counts: the rest of a residual is tangent to the cone.
        return float(np.abs(np.add.reduceat(products, self.program.rows.cones.starts)).sum())
