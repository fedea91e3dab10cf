"""Assemble a split objective, a layout and cone data into the solver's program."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import Array
from measurecvx.compiler.compression import CompressedLikelihood, compress_likelihoods
from measurecvx.compiler.cone_form import ConeData, ConeForm
from measurecvx.compiler.identify import check_identifiability
from measurecvx.compiler.layout import Layout, build_layout
from measurecvx.compiler.lifting import LiftedFunction, Lifter
from measurecvx.compiler.split import SmoothPart, SplitObjective, split_objective
from measurecvx.compiler.terms.logs import Logs
from measurecvx.compiler.trees import find_nodes, substitute_nodes
from measurecvx.compiler.whitening import RotatedIntegral, whiten_criteria
from measurecvx.compiler.zero_likelihood import require_positive_likelihood
from measurecvx.expressions.convex import Convex
from measurecvx.expressions.leaves import Functional, LogIntegral
from measurecvx.solver.program import Program
from measurecvx.solver.scale.regrading import regrade_from_constants
from measurecvx.solver.smooth_rows import SmoothRows
from measurecvx.solver.term import Term


@dataclass(frozen=True)
class Compiled:
    """A program, with what is needed to read its solution in the user's terms."""

    program: Program
    layout: Layout
    split: SplitObjective
    compressed: list[CompressedLikelihood]
    form: ConeForm | None = None
    data: ConeData | None = None
    function_constants: Sequence[float] = field(default=(), kw_only=True)
    """What each lifted function adds to the sum of its terms."""

    def write_back(self, v: Array, y: Array | None) -> float:
        """Give cvxpy's variables and constraints their values, and return the objective recomputed from them."""
        value = self.program.compute_value(v)
        if self.form is None or self.data is None:
            return value
        smooth = self.program.smooth_rows
        function_values = () if smooth is None else smooth.compute_values(v) + self.function_constants
        recomputed = self.form.write_back(self.data, v, y, function_values)
        return value - float(self.data.cost @ v + self.data.constant) + recomputed


class Compiler:
    """Compiles min `objective` subject to `constraints`. The grids and cvxpy's canonicalization are cached.

    The `linked` variables get known columns in the cone data. Smooth terms outside the sum that is the
    objective take a Newton model only if `allows_smooth_rows`.
    """

    def __init__(
        self,
        objective: cp.Expression,
        constraints: Sequence[cp.Constraint],
        linked: Sequence[cp.Variable] = (),
        allows_smooth_rows: bool = False,
    ) -> None:
        self.objective = objective
        self.constraints = constraints
        self.linked = linked
        self.allows_smooth_rows = allows_smooth_rows
        self.leaves = find_nodes([objective, *constraints], Functional)
        self._is_whitened = False
        self.clear_cache()

    def clear_cache(self) -> None:
        """Discard the cached layout and cone forms, after a kernel's values have changed."""
        self._layout: tuple[tuple, Layout] | None = None
        self._forms: dict[bool, tuple[tuple, ConeForm]] = {}
        self.compressed: list[CompressedLikelihood] = []

    def compile(self, scan: int | None = None, is_conic: bool = False, allows_compression: bool = False) -> Compiled:
        """The program at the parameters' present values.

        If `is_conic`, every term takes its cone form. If `allows_compression`, likelihoods may be compressed.
        """
        compiled = self._compile_on_present_domains(scan, is_conic, allows_compression)
        if regrade_from_constants(compiled.program):
            return self._compile_on_present_domains(scan, is_conic, allows_compression)
        return compiled

    def _compile_on_present_domains(self, scan: int | None, is_conic: bool, allows_compression: bool) -> Compiled:
        if is_conic:
            self.require_cone_form()
        parts = split_objective(self.objective)
        compressed: list[CompressedLikelihood] = []
        if allows_compression:
            parts, compressed = compress_likelihoods(parts, self.constraints, self.compressed)
            self.compressed = compressed
        conic = self._separate_conic_part(parts, is_conic)
        splits = [parts, *(function.split for function in conic.functions)]
        layout = self._get_layout(splits, compressed, scan)
        if not self._is_whitened and self._whiten_objective(layout):
            return self._compile_on_present_domains(scan, is_conic, allows_compression)
        require_positive_likelihood(parts, layout)
        restated = check_identifiability(self.objective, self.constraints, layout)
        constants = [_compute_constant(split, layout) for split in splits]
        offset = parts.constant + constants[0]
        trivial_bound = parts.trivial_bound
        if not is_conic and parts.is_affine and not self.constraints and not parts.variables and not self.linked:
            cost = np.zeros(layout.size)
            for leaf, coefficients in parts.others:
                cost[layout.leaf_slices[leaf.id]] = coefficients
            terms = tuple(_build_term(term, layout, {}, layout.size) for term in parts.terms)
            program = Program(layout.blocks, terms, cost, offset, trivial_bound=trivial_bound)
            return Compiled(program, layout, parts, compressed)
        form = self._get_cone_form(conic, splits, layout, is_conic, restated)
        data = form.build_data(layout.leaf_slices, layout.size)

        def build_terms(smooth_parts: list[SmoothPart]) -> tuple[Term, ...]:
            return tuple(_build_term(term, layout, data.linked, len(data.cost)) for term in smooth_parts)

        terms = build_terms(parts.terms)
        scale_terms = build_terms(parts.scale_terms)
        rows = data.rows
        if rows is not None and (C := data.function_coefficients) is not None:
            smooth = SmoothRows(tuple(build_terms(split.terms) for split in splits[1:]), C)
            rows = replace(rows, b=rows.b - C @ np.array(constants[1:]), smooth=smooth)
        if is_conic:
            program = Program(
                layout.blocks, (), data.cost, data.constant, rows, terms + scale_terms, offset, trivial_bound
            )
        else:
            constant = data.constant + constants[0]
            program = Program(layout.blocks, terms, data.cost, constant, rows, scale_terms, offset, trivial_bound)
        return Compiled(program, layout, parts, compressed, form, data, function_constants=constants[1:])

    @property
    def has_cone_form(self) -> bool:
        return all(node.is_constant() for node in find_nodes([self.objective, *self.constraints], Convex))

    def require_cone_form(self) -> None:
        if not self.has_cone_form:
            raise ValueError(
                'mc.convex has no cone form, so there is no discretize(), dual() or method="conic". Write the function '
                "with cvxpy's atoms to use those."
            )

    def _separate_conic_part(self, parts: SplitObjective, is_conic: bool) -> _ConicPart:
        """What cvxpy must compile: everything if `is_conic`, and otherwise all but the smooth terms."""
        if is_conic:
            return _ConicPart(self.objective, self.constraints, [], [])
        lifter = Lifter()
        lift = lifter.lift_arguments if self.allows_smooth_rows else lambda node: node
        # A node that became a term may also lie inside one of the others, where it must stay.
        replacements = {id(node): lift(node) for node, _ in parts.others}
        replacements |= {id(node): cp.Constant(np.zeros(node.shape)) for node in parts.nodes}
        constraints = [lift(constraint) for constraint in self.constraints]
        objective = substitute_nodes(self.objective, replacements)
        removed = [parts.nodes, *(function.split.nodes for function in lifter.functions)]
        return _ConicPart(objective, constraints, lifter.functions, [[id(node) for node in nodes] for nodes in removed])

    def _whiten_objective(self, layout: Layout) -> bool:
        """Rotate the objective's ill-conditioned information matrices. Return whether there were any."""
        self._is_whitened = True
        if (whitened := whiten_criteria(self.objective, layout)) is self.objective:
            return False
        self.objective = whitened
        # A rotated integral adds to the multiplier of its original, so it comes later.
        leaves = find_nodes([whitened, *self.constraints], Functional)
        self.leaves = sorted(leaves, key=lambda leaf: isinstance(leaf, RotatedIntegral))
        self.clear_cache()
        return True

    def _get_layout(
        self, splits: list[SplitObjective], compressed: list[CompressedLikelihood], scan: int | None
    ) -> Layout:
        logs = [term for split in splits for term in split.terms if isinstance(term.function, Logs) and term.is_direct]
        likelihoods = {leaf.id for term in logs for leaf, _ in term.parts}
        kernels = {item.leaf.id: item.kernel for item in compressed}
        key = (scan, likelihoods, kernels)
        if self._layout is None or self._layout[0] != key:
            self._layout = (key, build_layout(self.leaves, likelihoods, kernels, scan))
        return self._layout[1]

    def _get_cone_form(
        self, conic: _ConicPart, splits: list[SplitObjective], layout: Layout, is_conic: bool, restated: dict[int, Any]
    ) -> ConeForm:
        objective = substitute_nodes(conic.objective, restated)
        leaves = find_nodes([objective, *conic.constraints], LogIntegral)
        shifts = {leaf.id: layout.get_log_shifts(leaf) for leaf in leaves}
        key = (conic.removed_ids, [shift.tobytes() for shift in shifts.values()])
        # Which entries of a vector are lifted can depend on a parameter, so a form with functions is not reused.
        is_reusable = not restated and not (
            conic.functions and find_nodes([self.objective, *self.constraints], cp.Parameter)
        )
        if not is_reusable or is_conic not in self._forms or self._forms[is_conic][0] != key:
            variables = [x for split in splits for x in split.variables]
            linked = list({x.id: x for x in (*variables, *self.linked)}.values())
            form = ConeForm(objective, conic.constraints, shifts, linked, conic.functions, self.constraints)
            self._forms[is_conic] = (key, form)
        return self._forms[is_conic][1]


@dataclass(frozen=True)
class _ConicPart:
    """A problem less its smooth terms, the `functions` lifted out of it, and the ids of the nodes that were removed."""

    objective: cp.Expression
    constraints: Sequence[cp.Constraint]
    functions: list[LiftedFunction]
    removed_ids: list[list[int]]


def _compute_constant(split: SplitObjective, layout: Layout) -> float:
    """What the nodes of `split` that became terms add to the sum of those terms."""
    return split.absorbed + sum(_compute_log_shift(term, layout) for term in split.terms)


def _compute_log_shift(term: SmoothPart, layout: Layout) -> float:
    """The constant that the shifts of log kernels contribute to `term`."""
    if not isinstance(term.function, Logs):
        return 0.0
    logs = ((leaf, i, j) for leaf, (i, j, _) in term.parts if isinstance(leaf, LogIntegral))
    return -sum(float(term.function.weights[i] @ layout.get_log_shifts(leaf)[j]) for leaf, i, j in logs)


def _build_term(term: SmoothPart, layout: Layout, linked: dict[int, sp.csr_array], width: int) -> Term:
    """The term as a function of the solver's vector."""
    entries = []
    count = len(term.offset)
    for leaf, (i, j, c) in term.parts:
        if isinstance(leaf, Functional):
            entries.append((i, j + layout.leaf_slices[leaf.id].start, c))
        else:
            product = (sp.csr_array((c, (i, j)), (count, leaf.size)) @ linked[leaf.id]).tocoo()
            entries.append((product.row, product.col, product.data))
    merged = entries[0] if len(entries) == 1 else tuple(np.concatenate(part) for part in zip(*entries))
    return Term.from_entries(term.function, merged, term.offset, width, layout.size)
