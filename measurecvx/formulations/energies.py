"""Problems with an energy, solved as a sequence of relaxations.

Each relaxation replaces the kernel by its Nyström approximation, so its bound holds for the problem itself. The energy
that it omits at its solution is added to the gap, and the next relaxation has that solution's atoms among its pivots.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from measurecvx.arrays import Array
from measurecvx.compiler.discretize import get_points
from measurecvx.compiler.trees import find_nodes, substitute_nodes
from measurecvx.expressions.energy import Energy, expand_energy, list_candidates
from measurecvx.expressions.leaves import Functional, Integral
from measurecvx.formulations.base import Formulation, Outcome
from measurecvx.formulations.substitution import (
    FormulationBuilder,
    SavedValues,
    Substitution,
    list_measures,
    substitute_leaves,
)
from measurecvx.kernels import evaluation_context
from measurecvx.kernels.features import Factorization
from measurecvx.solver.driver import Algorithm, Driver, RoundSummary, StepResult
from measurecvx.solver.settings import TOLERANCES
from measurecvx.solver.status import Status


@dataclass(frozen=True)
class RelaxationSettings:
    first_rank: int = 32
    max_rank: int = 512
    """A relaxation of this rank takes seconds, since its Newton model is dense."""
    growth: float = 2.0
    """The rank grows by at most this factor in a round, so that all the earlier rounds cost less than the last."""
    tolerance_fraction: float = 0.5
    """The part of `tol` that a relaxation may use. The rest is for the omitted energy."""
    first_tolerance: float = 1e-3
    gap_fraction: float = 0.05
    """A relaxation is solved only to this fraction of the last gap, since its own error is larger than that."""
    residual_fraction: float = 1e-2
    """A point whose residual is below this fraction of `tol` times the kernel's size is not worth a pivot."""
    neighbour_step: float = 0.01
    """In a chart of unit size. Pivots this near an atom give the approximation the kernel's slope there."""
    max_inner_rounds: int = 3
    """Rounds of a relaxation that can still be refined. More would only fit its own error."""
    max_rounds: int = 30


RELAXATION = RelaxationSettings()


@dataclass(frozen=True)
class _Relaxation:
    """For each energy, its factorization, the expression that replaces it, and the integral of its features."""

    factorizations: list[Factorization]
    expressions: list[cp.Expression]
    features: list[Integral | None]
    problem: Substitution


def expand_low_rank_energies(roots: Sequence[Any]) -> list[Any]:
    """The expressions or constraints `roots`, with a sum of squares for each energy of low rank."""
    leaves = [leaf for leaf in find_nodes(roots, Energy) if leaf.is_low_rank]
    replacements = {id(leaf): expand_energy(leaf.measure, leaf.factorization, leaf.name())[0] for leaf in leaves}
    return [substitute_nodes(root, replacements) for root in roots] if leaves else list(roots)


class EnergyFormulation(Formulation):
    """`build` gives the formulation of each relaxation."""

    def __init__(
        self,
        objective: Any,
        constraints: Sequence[cp.Constraint],
        leaves: Sequence[Functional],
        build: FormulationBuilder,
    ) -> None:
        super().__init__(objective, constraints, leaves)
        self.energies = [leaf for leaf in leaves if isinstance(leaf, Energy)]
        self.measures = list_measures(leaves)
        self.relaxation: _Relaxation | None = None
        """The last one, from which a warm start begins."""
        self._build = build

    @staticmethod
    def is_applicable(leaves: Sequence[Functional]) -> bool:
        return any(isinstance(leaf, Energy) for leaf in leaves)

    def solve(self, driver: Driver) -> Outcome:
        if not driver.options.warm_start:
            self.relaxation = None
        return driver.run(_Refinement(self, driver))

    def clear(self) -> None:
        if self.relaxation is not None:
            self.relaxation.problem.formulation.clear()

    def check_kernels(self) -> None:
        for leaf in self.leaves:
            if isinstance(leaf, Integral | Energy):
                (leaf.factorization.pair.joint if isinstance(leaf, Energy) else leaf.kernel).check_unchanged()

    def discretize(self, points: Any) -> cp.Problem:
        supports = [get_points(energy.measure, points) for energy in self.energies]
        exact = [energy.factorization.extend(support, len(support)) for energy, support in zip(self.energies, supports)]
        return self.build_relaxation(exact).problem.formulation.discretize(points)

    def build_relaxation(self, factorizations: list[Factorization]) -> _Relaxation:
        expansions = [
            expand_energy(leaf.measure, item, leaf.name()) for leaf, item in zip(self.energies, factorizations)
        ]
        expressions = [expression for expression, _ in expansions]
        problem = substitute_leaves(self, dict(zip(map(id, self.energies), expressions)), self._build)
        return _Relaxation(factorizations, expressions, [features for _, features in expansions], problem)


@dataclass(frozen=True)
class _State:
    """The next `relaxation`, with the `tolerance` and the `prove` option of its solve."""

    relaxation: _Relaxation
    tolerance: float
    prove: bool | None
    is_final: bool = False
    """Whether more pivots would not change the relaxation, so that it is solved in full."""


class _Refinement(Algorithm[_State, Outcome]):
    """A round solves one relaxation, and then extends the factorizations."""

    default_max_rounds = RELAXATION.max_rounds

    def __init__(self, formulation: EnergyFormulation, driver: Driver) -> None:
        self.formulation = formulation
        self.driver = driver
        self.best = Outcome(Status.RUNNING)
        self._min_tolerance = RELAXATION.tolerance_fraction * driver.options.tol
        self._is_low_rank = all(leaf.is_low_rank for leaf in formulation.energies)
        self._best_values = SavedValues(formulation)
        self._constrained = {leaf.id for leaf in find_nodes(formulation.constraints, Energy)}

    def initialize(self) -> _State:
        formulation = self.formulation
        prove = self.driver.options.prove
        if formulation.relaxation is not None:
            return _State(formulation.relaxation, self._min_tolerance, prove)
        energies = formulation.energies
        relaxation = formulation.build_relaxation(
            [leaf.factorization if leaf.is_low_rank else self._extend(leaf, leaf.factorization) for leaf in energies]
        )
        first_tolerance = 0.0 if self._is_low_rank else RELAXATION.first_tolerance
        return _State(relaxation, max(self._min_tolerance, first_tolerance), prove)

    def step(self, state: _State) -> StepResult[_State]:
        formulation = self.formulation
        outcome = self._solve_relaxation(state)
        atom_count = sum(len(measure.value.weights) for measure in formulation.measures if measure.value is not None)
        summary = RoundSummary(self.best.value, self.best.bound, atom_count)
        if self.best.get_status(self.driver.options.tol) in (Status.OPTIMAL, Status.INFEASIBLE):
            return StepResult(state, Status.OPTIMAL, summary)
        if state.is_final:
            self.best = (
                outcome if outcome.termination is Status.UNBOUNDED else replace(self.best, reason=outcome.reason)
            )
            return StepResult(state, Status.STALLED, summary)

        error = max(self.best.value - self.best.bound, self.best.violation)
        factorizations = state.relaxation.factorizations
        if any(item.rank >= RELAXATION.max_rank for item in factorizations):
            self.best = replace(self.best, reason=_RANK_MESSAGE.format(max(item.rank for item in factorizations)))
            return StepResult(state, Status.STALLED, summary)
        # A proof that exhausts its budget on one relaxation would do so on each larger one.
        has_proof_failed = outcome.termination is Status.OPTIMAL and not outcome.is_proved
        state = replace(state, prove=bool(state.prove) if has_proof_failed else state.prove)
        extended = [self._extend(*pair) for pair in zip(formulation.energies, factorizations)]
        if all(new.rank == old.rank for new, old in zip(extended, factorizations)):
            return StepResult(replace(state, tolerance=self._min_tolerance, is_final=True), summary=summary)
        for measure in formulation.measures:
            measure.initial_value = measure.value
        tolerance = max(
            np.fmin(RELAXATION.gap_fraction * error / self.best.scale, state.tolerance), self._min_tolerance
        )
        return StepResult(
            replace(state, relaxation=formulation.build_relaxation(extended), tolerance=tolerance), summary=summary
        )

    def finalize(self, state: _State, status: Status) -> Outcome:
        return self.abort(status)

    def abort(self, status: Status) -> Outcome:
        self._best_values.restore()
        return self.best if self.best.termination.has_no_optimum else replace(self.best, termination=status)

    def _solve_relaxation(self, state: _State) -> Outcome:
        """The outcome of the relaxation of `state`, which also updates `best`."""
        relaxation = self.formulation.relaxation = state.relaxation
        driver = self.driver.make_subproblem_driver(tol=state.tolerance, prove=state.prove, warm_start=True)
        is_limited = not (state.is_final or state.prove or self._is_low_rank)
        outcome = relaxation.problem.solve(
            driver.with_options(max_rounds=RELAXATION.max_inner_rounds if is_limited else None)
        )
        if outcome.termination is Status.INFEASIBLE:
            self.best = outcome
        elif outcome.termination is not Status.UNBOUNDED:
            self._update_best(self._add_omitted_energy(relaxation, outcome))
        outcome.termination.raise_if_aborted()
        return outcome

    def _add_omitted_energy(self, relaxation: _Relaxation, outcome: Outcome) -> Outcome:
        """The `outcome` of a relaxation, with the true objective and the true violation at its solution."""
        if not np.isfinite(outcome.value):
            return outcome
        formulation = self.formulation
        with evaluation_context():
            value = outcome.value + float(formulation.minimized.value - relaxation.problem.formulation.minimized.value)
            violation = outcome.violation
            for leaf, expression, features in zip(formulation.energies, relaxation.expressions, relaxation.features):
                if leaf.id not in self._constrained:
                    continue
                energy = leaf.value
                omitted = max(energy - float(expression.value), 0.0)
                constraints = [item for item in formulation.constraints if any(x is leaf for x in item.variables())]
                if all(np.max(item.violation()) <= 0 for item in constraints):
                    continue
                relative_violation = omitted / (abs(energy) or 1.0)
                if relative_violation > TOLERANCES.inaccurate_factor * self.driver.options.tol:
                    value = np.inf
                violation += max(_get_multiplier(features) * omitted, relative_violation * outcome.scale)
        return replace(outcome, value=value, violation=violation)

    def _update_best(self, outcome: Outcome) -> None:
        """Keep the best solution, and the best bound: that of `outcome` if it is proved or refutes the earlier one."""
        best = self.best
        bound = outcome.bound if outcome.is_bound_global else -np.inf
        is_bound_replaced = outcome.is_proved or bound >= best.bound or outcome.value < best.bound
        error = lambda item: max(item.value - max(bound, best.bound), item.violation)
        if outcome.value < np.inf and (outcome.is_proved or error(outcome) <= error(best)):
            self._best_values = SavedValues(self.formulation)
            self.best = replace(outcome, bound=best.bound, is_proved=False, is_bound_global=True)
        if is_bound_replaced:
            self.best = replace(self.best, bound=bound, is_proved=outcome.is_proved)

    def _extend(self, energy: Energy, factorization: Factorization) -> Factorization:
        """Add pivots at the measure's atoms, then beside them, and then on the grid."""
        measure = energy.measure
        domain = measure.domain
        max_rank = min(max(round(RELAXATION.growth * factorization.rank), RELAXATION.first_rank), RELAXATION.max_rank)
        min_residual = RELAXATION.residual_fraction * self.driver.options.tol
        if factorization.rank and measure.value is not None:
            atoms = domain.read_points(measure.atoms)
            factorization = factorization.extend(atoms, max_rank, min_residual)
            if domain.freedom > 1 or (domain.freedom and domain.is_wide):
                steps = RELAXATION.neighbour_step * np.vstack([np.eye(domain.freedom), -np.eye(domain.freedom)])
                neighbours = domain.chart(atoms).move(np.tile(steps, (len(atoms), 1, 1))).reshape(-1, domain.dim)
                return factorization.extend(neighbours, max_rank, min_residual)
        return factorization.extend(list_candidates(factorization), max_rank, min_residual)


_RANK_MESSAGE = (
    "The gap is still open with {:,} features of the energy's kernel, as when a kernel has a kink or is narrow. "
    "Raise tol, or use a smoother or wider kernel."
)


def _get_multiplier(features: Integral | None) -> float:
    """The multiplier m of an energy, given that its `features` z have the multiplier ±2 m z."""
    if features is None or features.dual_value is None:
        return 0.0
    z: Array = features.value
    return float(abs(features.dual_value @ z) / (2 * z @ z)) if z.any() else 0.0
