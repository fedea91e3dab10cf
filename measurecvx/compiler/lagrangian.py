"""The Lagrangian of a problem in measures. `dual()` builds it as a problem, and `explain()` formats it.

For the objective that is minimized, a standard term f(u) becomes −f*(−w) − ⟨w, u⟩, and a linear constraint u ≤ 0
becomes ⟨y, u⟩. A linear term has no multiplier. The remaining terms and constraints form one function ψ of the
integrals, each of which gets a multiplier.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.transforms.partial_optimize import PartialProblem

from measurecvx.arrays import Array, to_dense
from measurecvx.compiler.affine import is_affine_node, pull_back
from measurecvx.compiler.settings import DUAL
from measurecvx.compiler.standard_terms import StandardTerm, match_standard_term
from measurecvx.compiler.summands import ScaledNode, split_summands
from measurecvx.compiler.trees import find_nodes, find_variables, iterate_nodes
from measurecvx.expressions.density import Divergence
from measurecvx.expressions.energy import Energy
from measurecvx.expressions.expected_supremum import ExpectedSupremum
from measurecvx.expressions.leaves import Cost, Functional, Integral, LogIntegral, Variation
from measurecvx.expressions.supremum import SupremumLeaf
from measurecvx.kernels import Indicator, One, Outer, Power

# For each class of constraint on u: the sign of −⟨y, u⟩ in cvxpy's Lagrangian, and the relation of y to zero.
CONSTRAINT_SIGNS = {
    "Equality": (-1, ""),
    "Zero": (-1, ""),
    "Inequality": (-1, "≥"),
    "NonNeg": (1, "≥"),
    "PSD": (1, "⪰"),
}
PRODUCTS = ("multiply", "MulExpression", "DivExpression")
SIGN_ATTRIBUTES = ("nonneg", "nonpos")
NESTED_PROBLEMS = (PartialProblem, cp.transforms.indicator)


@dataclass(frozen=True, eq=False)
class Multiplier:
    """A variable of the dual, which adds −`sign` · ⟨variable, `argument`⟩ to the Lagrangian.

    It belongs to a standard `term`, to a `constraint`, or else to an argument of ψ. `parts` sum to `argument`.
    """

    name: str
    argument: cp.Expression
    parts: list[ScaledNode]
    sign: int = 1
    relation: str = ""
    term: StandardTerm | None = None
    constraint: cp.Constraint | None = None


@dataclass
class Lagrangian:
    """The objective and the constraints, grouped by their role in the dual. A term is (node, flat coefficients)."""

    offset: float
    multipliers: list[Multiplier] = field(default_factory=list)
    linear_terms: list[tuple[Any, Array]] = field(default_factory=list)
    divergences: list[tuple[Divergence, Array]] = field(default_factory=list)
    psi_terms: list[tuple[cp.Expression, Array]] = field(default_factory=list)
    psi_constraints: list[cp.Constraint] = field(default_factory=list)
    linear_variables: list[cp.Variable] = field(default_factory=list)
    """cvxpy's variables, if the Lagrangian is linear in them all. Otherwise ψ is an infimum over them."""

    @property
    def psi_parts(self) -> list[Any]:
        return [*(node for node, _ in self.psi_terms), *self.psi_constraints]

    @property
    def psi_multipliers(self) -> list[Multiplier]:
        return [m for m in self.multipliers if m.term is None and m.constraint is None]


def number_user_kernels(leaves: Sequence[Functional]) -> dict[int, str]:
    """Return the subscript of each leaf with a user's kernel, by id. It is empty if there is only one such leaf."""
    user_leaves = [
        leaf
        for leaf in leaves
        if isinstance(leaf, SupremumLeaf | ExpectedSupremum)
        or (isinstance(leaf, Integral) and not isinstance(leaf.kernel, Power | Outer | Indicator | One))
    ]
    return {leaf.id: str(number) if len(user_leaves) > 1 else "" for number, leaf in enumerate(user_leaves, 1)}


def is_polyhedral(constraint: Any) -> bool:
    """Whether `constraint` is piecewise linear in the variables and in linear integrals."""
    if type(constraint).__name__ not in CONSTRAINT_SIGNS or isinstance(constraint, cp.constraints.PSD):
        return False
    leaves = find_nodes([constraint], Functional)
    return constraint.expr.is_pwl() and all(isinstance(leaf, Integral) and not leaf.log for leaf in leaves)


def get_owner(part: cp.Expression) -> Any:
    """Return the measure or the variable of which `part` is a linear function."""
    leaf = find_nodes([part], cp.Variable)[0]
    return getattr(leaf, "measure", leaf)


def build_lagrangian(
    minimized: cp.Expression, constraints: Sequence[cp.Constraint], subscripts: Mapping[int, str]
) -> Lagrangian:
    """Build the Lagrangian of `minimized` subject to `constraints`.

    `subscripts` come from `number_user_kernels`.
    """
    variables = find_variables([minimized, *constraints])
    if variables and not any(
        value for x in variables for key, value in x.attributes.items() if key not in SIGN_ATTRIBUTES
    ):
        lagrangian = _Builder(minimized, constraints, subscripts, variables).lagrangian
        if not find_variables(lagrangian.psi_parts):
            return lagrangian
    return _Builder(minimized, constraints, subscripts, []).lagrangian


class _Builder:
    """One pass over the objective and the constraints, in which only `linear_variables` may occur outside ψ."""

    def __init__(
        self,
        minimized: cp.Expression,
        constraints: Sequence[cp.Constraint],
        subscripts: Mapping[int, str],
        linear_variables: list[cp.Variable],
    ) -> None:
        terms, offset = pull_back(minimized)
        self.lagrangian = Lagrangian(offset, linear_variables=linear_variables)
        self._subscripts = subscripts
        roots = [*(node for node, _ in terms), *constraints]
        self._use_counts = Counter(leaf.id for root in roots for leaf in find_nodes([root], Functional))
        self._unnamed_count = 0
        for node, coefficients in terms:
            if isinstance(node, Divergence):
                self.lagrangian.divergences.append((node, coefficients))
            elif self._is_linear_leaf(node):
                self.lagrangian.linear_terms.append((node, coefficients))
            elif len(terms) > DUAL.max_standard_term_count or not self._add_standard_term(node, coefficients):
                self.lagrangian.psi_terms.append((node, coefficients))
        for number, constraint in enumerate(constraints, 1):
            if not self._add_constraint(constraint, f"y{number}" if len(constraints) > 1 else "y"):
                self.lagrangian.psi_constraints.append(constraint)
        for leaf in find_nodes(self.lagrangian.psi_parts, Functional):
            self.lagrangian.multipliers.append(Multiplier(self._make_name(leaf), leaf, [(1.0, leaf)]))

    def _is_linear_leaf(self, node: Any) -> bool:
        """Whether the Lagrangian is linear in `node`.

        A cost is linear in the couplings or in the signed parts, and an energy is the maximum of its tangents.
        """
        if isinstance(node, Functional):
            return isinstance(node, Integral | Cost | Energy) and not isinstance(node, LogIntegral)
        return isinstance(node, cp.Variable) and bool(self.lagrangian.linear_variables)

    def _add_standard_term(self, node: cp.Expression, coefficients: Array) -> bool:
        if (term := match_standard_term(node, coefficients)) is None:
            return False
        parts = [(1.0, node)] if term.argument is node else self._split_linear_parts(term.argument)
        if parts is None:
            return False
        nonconstant = [(c, part) for c, part in parts if not part.is_constant()]
        leaf = nonconstant[0][1] if len(nonconstant) == 1 and nonconstant[0][0] == 1 else None
        self.lagrangian.multipliers.append(Multiplier(self._make_name(leaf), term.argument, parts, term=term))
        return True

    def _add_constraint(self, constraint: cp.Constraint, name: str) -> bool:
        if type(constraint).__name__ not in CONSTRAINT_SIGNS or len(constraint.shape) > 2 or not constraint.size:
            return False
        if (parts := self._split_linear_parts(constraint.expr)) is None:
            return False
        sign, relation = CONSTRAINT_SIGNS[type(constraint).__name__]
        multiplier = Multiplier(name, constraint.expr, parts, sign, relation, constraint=constraint)
        self.lagrangian.multipliers.append(multiplier)
        return True

    def _make_name(self, leaf: Any) -> str:
        """Name a multiplier: the w of `leaf` if it is used only once, as in `z.dual_value`, or else a new v."""
        if isinstance(leaf, Integral) and self._use_counts[leaf.id] == 1 and leaf.id in self._subscripts:
            return ("W" if leaf.ndim == 2 else "w") + self._subscripts[leaf.id]
        self._unnamed_count += 1
        return f"v{self._unnamed_count}"

    def _split_linear_parts(self, expression: cp.Expression) -> list[ScaledNode] | None:
        """Split `expression` into finite constants and linear functions of one owner each, or return None."""
        if expression.is_complex() or any(find_nodes([expression], kind) for kind in NESTED_PROBLEMS):
            return None
        parts = []
        for coefficient, part in split_summands(expression):
            if not part.is_constant():
                if not self._is_linear_part(part):
                    return None
            elif not np.isfinite(value := coefficient * to_dense(part.value)).all():
                return None
            elif not value.any():
                continue
            parts.append((coefficient, part))
        return parts

    def _is_linear_part(self, part: cp.Expression) -> bool:
        nodes = [node for node in iterate_nodes([part]) if not node.is_constant()]
        leaves = [node for node in nodes if not node.args]
        if not all(map(self._is_linear_leaf, leaves)) or not all(is_affine_node(n) for n in nodes if n.args):
            return False
        if len({id(get_owner(leaf)) for leaf in leaves}) > 1 or (len(leaves) > 1 and find_nodes([part], Variation)):
            return False
        if part.args and find_nodes([part], Energy):
            return False
        # Under a probability measure, a constant is its own integral.
        has_offset = any(type(n).__name__ not in PRODUCTS and any(a.is_constant() for a in n.args) for n in nodes)
        return not has_offset or getattr(get_owner(part), "fixed_mass", None) == 1
