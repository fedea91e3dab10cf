"""Problems in one density and cvxpy's own variables."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from measurecvx.arrays import Array
from measurecvx.compiler.affine import pull_back
from measurecvx.compiler.assemble import Compiled, Compiler
from measurecvx.compiler.discretize import build_weighted_sum, get_points
from measurecvx.compiler.trees import substitute_nodes
from measurecvx.domains import Domain
from measurecvx.expressions.density import Density
from measurecvx.expressions.leaves import Functional, Integral, is_symmetric
from measurecvx.formulations.base import Formulation, Outcome
from measurecvx.formulations.divergence import find_divergence
from measurecvx.formulations.flatness import has_singular_covariance
from measurecvx.kernels import DeadlineExceededError, Kernel
from measurecvx.solver.block import Block
from measurecvx.solver.conic.backends import select_solver
from measurecvx.solver.driver import Driver
from measurecvx.solver.entropy.algorithm import EntropyNewton, EntropySolution, Estimate
from measurecvx.solver.entropy.cells import Cells
from measurecvx.solver.entropy.distribution import DensityDistribution
from measurecvx.solver.entropy.quadrature import Quadrature, get_initial_node_count
from measurecvx.solver.entropy.settings import CELLS, QUADRATURE
from measurecvx.solver.entropy.smoothing import SmoothedNewton
from measurecvx.solver.entropy.tilted_density import TiltedDensity
from measurecvx.solver.entropy.windows import WindowedSolver, build_first_cells
from measurecvx.solver.initialization import make_initial_iterate
from measurecvx.solver.phase_one import find_feasible_start
from measurecvx.solver.pricing.grid.table import Part
from measurecvx.solver.program import Program
from measurecvx.solver.run import Run
from measurecvx.solver.scale.core import grade_domain, select_domain
from measurecvx.solver.status import RestartRequiredError, Status, SubproblemError


class DensityFormulation(Formulation):
    """The divergence is taken out of the objective, and the rest is compiled as it would be for a measure."""

    def __init__(self, objective: Any, constraints: Sequence[cp.Constraint], leaves: Sequence[Functional]) -> None:
        super().__init__(objective, constraints, leaves)
        self.density = next(leaf.measure for leaf in leaves if isinstance(getattr(leaf, "measure", None), Density))
        # With no divergence, the entropy smooths the problem.
        self.divergence = find_divergence(self.minimized, constraints, leaves, self.density) or self.density.entropy()
        self.integrals = [leaf for leaf in leaves if isinstance(leaf, Integral)]
        self.kernels = [leaf.kernel for leaf in self.integrals] + [k for k in [self.divergence.reference] if k]
        self.is_batched = all(kernel.is_batched for kernel in self.kernels)
        self.compiler = Compiler(substitute_nodes(self.minimized, {id(self.divergence): cp.Constant(0.0)}), constraints)
        self._last_solution: tuple[object, Quadrature, Estimate] | None = None

    def clear(self) -> None:
        self.density.clear()

    def check_kernels(self) -> None:
        for kernel in self.kernels:
            kernel.check_unchanged()

    def discretize(self, points: Any) -> cp.Problem:
        """The problem in the masses of the points. On a box, each stands for an equal part of the volume."""
        self.compiler.require_cone_form()
        domain = self.density.domain
        reference = self.divergence.reference
        support_points = get_points(self.density, points)
        logs = reference.evaluate(support_points)[:, 0] if reference else np.zeros(len(support_points))
        if not domain.is_bounded:
            raise ValueError(f"{domain} has no finite volume to share among the points. Give the Density finite ends.")
        point_volume = Cells.tile_domain(domain, 1).volume / len(support_points) if domain.freedom else 1.0
        logs += np.log(point_volume)
        weights = cp.Variable(len(support_points), name=self.density.name(), nonneg=True)
        is_possible = logs > -np.inf
        replacements = {id(leaf): build_weighted_sum(leaf, support_points, weights) for leaf in self.integrals}
        divergence = -cp.sum(cp.entr(weights)) - np.where(is_possible, logs, 0.0) @ weights
        replacements[id(self.divergence)] = self.divergence.sign * divergence
        added = [cp.sum(weights) == 1, *([] if is_possible.all() else [weights[~is_possible] == 0])]
        if self.density.upper is not None:
            added.append(weights <= self.density.upper * point_volume)
        return cp.Problem(
            substitute_nodes(self.objective, replacements),
            [*(substitute_nodes(c, replacements) for c in self.constraints), *added],
        )

    def solve(self, driver: Driver) -> Outcome:
        options = driver.options
        if options.method not in ("auto", "conic"):
            raise ValueError(f'method="{options.method}" moves atoms, and a Density has none. Use method="auto".')
        if options.prove and self.density.domain.freedom:
            raise ValueError(
                "Cannot prove a bound for a Density on a box, because the quadrature's error is an estimate. "
                "Solve without prove=True."
            )
        weight = self._get_divergence_weight()
        domain = self.density.domain
        if domain.freedom == domain.dim and has_singular_covariance(self.constraints):
            return Outcome.without_optimum(Status.INFEASIBLE)
        try:
            return driver.run_with_restarts(lambda _: self._attempt_solve(weight, driver))
        except DeadlineExceededError:
            return Outcome(Status.TIME_LIMIT)

    def _attempt_solve(self, weight: float, driver: Driver) -> Outcome:
        compiled, solution, support = self._solve_program(weight, driver)
        if solution.estimate is not None and not self._verify_kernels(solution.quadrature.cells, solution.estimate):
            self._last_solution = None
            raise RestartRequiredError
        return self._write_back(compiled, solution, support, weight)

    def _get_divergence_weight(self) -> float:
        """The divergence's coefficient, at the parameters' present values."""
        pieces = pull_back(self.minimized)[0]
        weight = self.divergence.sign * sum(float(c[0]) for node, c in pieces if node is self.divergence)
        if not (
            0 < weight < np.inf or (weight == 0 and self.density.upper is not None and not self.divergence.reference)
        ):
            raise ValueError(
                f"The coefficient of {self.divergence.name()} must be positive and finite, not {weight:g}. "
                "Without it, the optimum has atoms: use mc.Measure."
            )
        return weight

    def _solve_program(self, weight: float, driver: Driver) -> tuple[Compiled, EntropySolution, Array | None]:
        """Solve, and return the ends (dim, 2) of the density's support too if the domain is graded."""
        options = driver.options
        compiled = self.compiler.compile(options.scan, is_conic=options.method == "conic")
        domain = self._select_domain(compiled.layout.blocks)
        # A smoothed solution is too sharp to start from, once a parameter has changed.
        if weight and options.warm_start and self._last_solution and self._last_solution[0] is compiled.layout:
            quadrature, warm_start = self._last_solution[1:]
        else:
            quadrature = self._build_quadrature(domain, compiled.layout.blocks, options.scan)
            warm_start = None
        self._last_solution = None
        tilted = warm_start.tilted if warm_start else quadrature.make_density(np.zeros(compiled.program.integral_count))
        first = np.r_[tilted.z, np.zeros(compiled.program.variable_count)]
        if compiled.program.terms and not compiled.program.compute_value(first) < np.inf:
            if not all(term.function.has_cone_form for term in compiled.program.terms):
                raise ValueError("mc.convex must be finite at the reference density, with every variable at zero.")
            compiled = self.compiler.compile(options.scan, is_conic=True)
            if compiled.program.rows:
                driver = replace(driver, options=select_solver(options, compiled.program.rows.cones))

        def solve_window(quadrature: Quadrature, tilted: TiltedDensity, warm_start: Estimate | None) -> EntropySolution:
            algorithm = EntropyNewton if weight else SmoothedNewton
            return driver.run(algorithm(compiled.program, weight or 1.0, quadrature, driver, tilted, warm_start))

        support = None
        if domain is self.density.domain:
            solution = solve_window(quadrature, tilted, warm_start)
        else:
            find_points = partial(_find_feasible_points, compiled.program, domain, driver)
            solver = WindowedSolver(domain, self.density.domain, solve_window, find_points, self._collect_seed_points())
            solution = solver.solve(quadrature, tilted, warm_start)
            support = solver.support
        estimate = solution.estimate
        if (
            estimate
            and solution.status is not Status.STALLED
            and len(estimate.tilted.p) == len(solution.quadrature.log_weights)
        ):
            self._last_solution = (compiled.layout, solution.quadrature, estimate)
        return compiled, solution, support

    def _select_domain(self, blocks: Sequence[Block]) -> Domain:
        """The density's domain, or a graded version whose core suits both the constraints and the reference."""
        domain = self.density.domain
        reference = [Part(self.divergence.reference, log=True, likelihood=True)] if self.divergence.reference else []
        candidates = [block.domain for block in blocks]
        if reference or not blocks:
            candidates.append(select_domain(domain, reference, None))
        corners = [end for item in candidates if item is not domain for end in (item.core.lower, item.core.upper)]
        if not corners:
            return domain
        parts = [*reference, *(part for block in blocks for part in block.parts)]
        return grade_domain(domain, parts, np.c_[np.min(corners, axis=0), np.max(corners, axis=0)])

    def _collect_seed_points(self) -> Array:
        return np.vstack(
            [np.empty((0, self.density.domain.dim)), *(kernel.get_seed_points() for kernel in self.kernels)]
        )

    def _build_quadrature(self, domain: Domain, blocks: Sequence[Block], nodes: int | None) -> Quadrature:
        size = sum(kernel.size for kernel in self.kernels)
        upper = self.density.upper or np.inf
        orders = CELLS.orders if upper == np.inf else CELLS.bounded_orders
        node_count = nodes or get_initial_node_count(domain.freedom, size, self.is_batched)
        if domain is self.density.domain:
            cells = Cells.tile_domain(domain, node_count, orders)
        else:
            cells = build_first_cells(domain, node_count, orders, min_volume=4 / upper)
        cells = cells.cut(self._collect_seed_points())
        quadrature = Quadrature(
            cells, partial(_evaluate_kernels, self.divergence.reference, blocks), self.is_batched, np.log(upper)
        )
        if not (quadrature.log_weights > -np.inf).any():
            raise ValueError(f"logq is -inf everywhere on {domain} that was tried. Check it, or shrink the domain.")
        return quadrature

    def _verify_kernels(self, cells: Cells, estimate: Estimate) -> bool:
        """Whether batching gave the kernels' own values, at nodes spread through the density."""
        masses = estimate.tilted.p.reshape(-1, cells.size).sum(axis=1).cumsum()
        indices = np.searchsorted(
            masses, (np.arange(QUADRATURE.verified_node_count) + 0.5) / QUADRATURE.verified_node_count
        ).clip(max=len(cells) - 1)
        points = cells[indices].compute_rule()[0][cells.size // 2 :: cells.size]
        return all([kernel.verify_values(points) for kernel in self.kernels])

    def _write_back(
        self, compiled: Compiled, solution: EntropySolution, support: Array | None, weight: float
    ) -> Outcome:
        density = self.density
        estimate = solution.estimate
        quadrature = solution.quadrature
        outcome = Outcome(solution.status, is_proved=not density.domain.freedom)
        if solution.status.has_no_optimum:
            return Outcome.without_optimum(solution.status, outcome.is_proved)
        if estimate is None:
            return replace(outcome, bound=solution.bound)
        tilted = estimate.tilted
        tolerance = 0.01 * solution.driver.options.tol
        table = (
            None if density.domain.freedom else np.minimum(tilted.logits - tilted.log_normalizer, quadrature.log_upper)
        )
        parts = [(part, shift) for block in compiled.layout.blocks for part, shift in _iterate_shifted_parts(block)]
        evaluate = partial(_evaluate_parts, self.divergence.reference, parts)
        exponent = (evaluate, tilted.theta, tilted.origin, tilted.log_normalizer, quadrature.log_upper)
        density.distribution = DensityDistribution(
            *exponent, quadrature.cells, self.is_batched, tolerance, table, support
        )
        density.cached_values[self.divergence.id] = tilted.kl
        for leaf in self.integrals:
            rows = compiled.layout.leaf_slices[leaf.id]
            z = tilted.z[rows]
            w = estimate.weight * tilted.theta[rows]
            density.cached_values[leaf.kernel] = np.log(z) + compiled.layout.get_log_shifts(leaf) if leaf.log else z
            leaf.set_multiplier(w, z, is_symmetric(z.reshape(leaf.shape)))
        value = weight * tilted.kl + compiled.write_back(np.r_[tilted.z, estimate.x], estimate.y)
        return replace(
            outcome, value=value, bound=estimate.bound, scale=estimate.scale, violation=estimate.scaled_violation
        )


def _find_feasible_points(program: Program, domain: Domain, driver: Driver) -> Array | None:
    """The atoms (n, dim) of a measure that meets the constraints, or None if no measure does."""
    phase_one_run = Run(program.without_objective(), driver.make_subproblem_driver())
    try:
        with suppress(ValueError):  # a density's kernels may be infinite on the faces, where a measure's may not
            if atoms := find_feasible_start(phase_one_run, make_initial_iterate(phase_one_run.program)).atoms:
                return atoms[0].select_active().points
    except SubproblemError:
        return None
    return np.empty((0, domain.dim))


def _evaluate_kernels(reference: Kernel | None, blocks: Sequence[Block], points: Array) -> tuple[Array, Array]:
    logs = reference.evaluate(points)[:, 0] if reference else np.zeros(len(points))
    return logs, blocks[0].compute_columns(points, np.zeros(len(points), np.intp)) if blocks else np.empty(
        (len(points), 0)
    )


def _iterate_shifted_parts(block: Block) -> Iterator[tuple[Part, Array | None]]:
    """Each part with its log shift. A block with no log kernel needs no grid."""
    return ((part, block.scan.shifts[index].copy() if part.log else None) for index, part in enumerate(block.parts))


def _evaluate_parts(
    reference: Kernel | None, parts: Sequence[tuple[Part, Array | None]], points: Array
) -> tuple[Array, Array]:
    """As `_evaluate_kernels`, but without the solver's blocks, so that a solved density pickles."""
    columns = [np.empty((len(points), 0))]
    for part, shift in parts:
        values = part.kernel.evaluate(points)
        columns.append(values if shift is None else np.exp(values - shift))
    return _evaluate_kernels(reference, [], points)[0], np.hstack(columns)
