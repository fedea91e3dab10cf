"""The kinds of problem. Each compiles the user's expressions, runs the solver, and writes the results back.

The exact cone programs and the solver for densities are imported on first use, which keeps the import quick.
"""

from collections.abc import Callable, Sequence
from functools import partial

import cvxpy as cp

from measurecvx.expressions.density import has_density
from measurecvx.expressions.leaves import Functional
from measurecvx.formulations import exact
from measurecvx.formulations.barycentres import BarycentreFormulation
from measurecvx.formulations.base import Formulation
from measurecvx.formulations.energies import EnergyFormulation
from measurecvx.formulations.games.formulation import GameFormulation, has_suprema_beside_others
from measurecvx.formulations.measures import MeasureFormulation
from measurecvx.formulations.robust.formulation import RobustFormulation
from measurecvx.formulations.suprema import SupremumFormulation


def build_formulation(
    objective: cp.Minimize | cp.Maximize, constraints: Sequence[cp.Constraint], leaves: Sequence[Functional]
) -> Formulation:
    """The formulation for a problem with these `leaves`. An exact cone program is tried first where one may exist."""
    if has_suprema_beside_others([objective, *constraints]):
        build: Callable[[], Formulation] = partial(GameFormulation, objective, constraints, leaves, build_formulation)
    elif EnergyFormulation.is_applicable(leaves):
        build = partial(EnergyFormulation, objective, constraints, leaves, build_formulation)
    elif BarycentreFormulation.is_applicable(leaves):
        build = partial(BarycentreFormulation, objective, constraints, leaves, build_formulation)
    else:
        build = partial(_select_formulation(leaves), objective, constraints, leaves)
    if not exact.may_have_exact_form(leaves):
        return build()
    from measurecvx.formulations.exact.formulation import ExactFormulation

    return ExactFormulation(objective, constraints, leaves, build)


def _select_formulation(leaves: Sequence[Functional]) -> type[Formulation]:
    if RobustFormulation.is_applicable(leaves):
        return RobustFormulation
    if SupremumFormulation.is_applicable(leaves):
        return SupremumFormulation
    if not has_density(leaves):
        return MeasureFormulation
    from measurecvx.formulations.densities import DensityFormulation

    return DensityFormulation
