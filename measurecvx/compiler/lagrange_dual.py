"""The Lagrange dual of a problem in measures, as cvxpy expressions with `mc.sup`.

It minimizes Σ f*(−w) + ψ*(−w) + Σ mass · sup h + a linear function of the multipliers, where h = ⟨w, F⟩ is the
coefficient of a measure in minus the Lagrangian.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, reduce
from operator import add
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import Array, iterate_slices
from measurecvx.compiler.affine import extract_affine_map
from measurecvx.compiler.conjugates import scale_expression
from measurecvx.compiler.exponential import Exponential
from measurecvx.compiler.lagrangian import Lagrangian, Multiplier
from measurecvx.compiler.layout import build_family, group_by_measure
from measurecvx.compiler.restate import Restated, multiply_unknown
from measurecvx.compiler.settings import DUAL
from measurecvx.compiler.standard_terms import SYMMETRIC_KINDS, TermKind
from measurecvx.compiler.summands import ScaledNode
from measurecvx.compiler.transpose import transpose
from measurecvx.compiler.trees import find_nodes, substitute_nodes
from measurecvx.expressions.leaves import Cost, Functional, Integral, LogIntegral, is_symmetric
from measurecvx.expressions.supremum import Supremum, SupremumLeaf
from measurecvx.expressions.transport import Transport
from measurecvx.kernels import Kernel


class LagrangeDual:
    """The dual of `lagrangian`: minimize the sum of `terms` subject to `constraints`.

    `exponentials` has the kernel of each `log_expect` among the `leaves`, by id.
    """

    def __init__(
        self, lagrangian: Lagrangian, leaves: Sequence[Functional], exponentials: Mapping[int, Exponential]
    ) -> None:
        self.terms: list[ScaledNode] = []
        self.constraints: list[cp.Constraint] = []
        self._lagrangian = lagrangian
        self._exponentials = exponentials
        self._kernels = {z.id: exponentials.get(z.id, z.kernel) for z in leaves if isinstance(z, Integral)}
        self._is_symmetric_kernel = cache(is_symmetric_kernel)
        self._constant = -lagrangian.offset
        self._variables = {m.name: self._create_variable(m) for m in lagrangian.multipliers}
        self._coefficients: dict[int, list[cp.Expression]] = defaultdict(list)
        """The summands of the coefficient of each leaf or variable in minus the Lagrangian, by id."""
        self._psi: Restated | None = None
        self._psi_constraints: dict[int, cp.Constraint] = {}
        """The constraint of the cone form of ψ for each constraint or perturbed `log_expect`, by Python id."""

        for multiplier in lagrangian.multipliers:
            if multiplier.term is not None:
                self._add_conjugate(multiplier)
            elif multiplier.relation:
                y = self._variables[multiplier.name]
                self.constraints.append(y >> 0 if multiplier.relation == "⪰" else y >= 0)
        if lagrangian.psi_parts:
            self._add_psi_conjugate()
        for node, coefficients in lagrangian.linear_terms:
            self._coefficients[node.id].append(cp.Constant(-coefficients.reshape(node.shape)))
        for multiplier in lagrangian.multipliers:
            self._add_inner_product(multiplier)
        for x in lagrangian.linear_variables:
            coefficient = self._get_coefficient(x)
            self.constraints.append(
                coefficient <= 0 if x.is_nonneg() else coefficient >= 0 if x.is_nonpos() else coefficient == 0
            )
        for measure, (integrals, costs) in group_by_measure(leaves).items():
            self._add_support_function(measure, integrals, costs)

    def build_objective(self, sign: float) -> cp.Expression:
        """Build `sign` times the objective that is minimized."""
        parts = [scale_expression(sign * factor, term) for factor, term in self.terms]
        return reduce(add, [*parts, cp.Constant(sign * self._constant)] if self._constant or not parts else parts)

    def build_multiplier(self, of: Any) -> Any:
        """Build the expression whose value is the `dual_value` of `of`, a constraint or a leaf of the primal."""
        lagrangian = self._lagrangian
        for multiplier in lagrangian.multipliers:
            if multiplier.constraint is of:
                return self._variables[multiplier.name]
        parts = (
            [self._psi.build_multiplier(self._psi_constraints[id(of)])]
            if self._psi and id(of) in self._psi_constraints
            else []
        )
        if isinstance(of, cp.Constraint):
            return parts[0]
        if isinstance(of, LogIntegral):  # its weight in the objective, unless the perturbation's multiplier has that
            terms = [(m.term.node, m.term.coefficients) for m in lagrangian.multipliers if m.term]
            terms += [] if parts else lagrangian.psi_terms
            parts += [cp.Constant(-coefficients.reshape(of.shape)) for node, coefficients in terms if node is of]
            return reduce(add, parts or [cp.Constant(np.zeros(of.shape))])
        w = self._get_coefficient(of)
        return (w + w.T) / 2 if self._has_symmetric_kernel(of) and not w.is_symmetric() else w

    def _has_symmetric_kernel(self, leaf: Any) -> bool:
        return isinstance(leaf, Integral) and self._is_symmetric_kernel(self._kernels[leaf.id])

    def _create_variable(self, multiplier: Multiplier) -> cp.Variable:
        if multiplier.term is not None:
            is_symmetric_matrix = multiplier.term.kind in SYMMETRIC_KINDS
        else:
            is_symmetric_matrix = multiplier.relation == "⪰" or self._has_symmetric_kernel(multiplier.argument)
        return cp.Variable(multiplier.argument.shape, multiplier.name, symmetric=is_symmetric_matrix)

    def _build_log_integral(self, leaf: LogIntegral, proxy: cp.Variable) -> cp.Expression:
        return self._exponentials[leaf.id].shift.reshape(leaf.shape) + cp.log(proxy)

    def _add_conjugate(self, multiplier: Multiplier) -> None:
        """Add f*(−w) for the standard term of `multiplier`."""
        term = multiplier.term
        assert term is not None
        w = self._variables[multiplier.name]
        if (conjugate := term.build_conjugate(w)) is not None:
            self.terms += [] if conjugate[0].is_constant() else [(1.0, conjugate[0])]
            self.constraints += conjugate[1]
            return
        proxy = cp.Variable(w.shape, symmetric=w.attributes["symmetric"])
        if isinstance(term.node, LogIntegral):
            node = self._build_log_integral(term.node, proxy)
        else:
            node = term.node.copy(
                [term.node.args[0], proxy] if term.kind is TermKind.MATRIX_FRACTION else [proxy, *term.node.args[1:]]
            )
        self._add_cone_conjugate(_sum_terms([(node, term.coefficients)]), [], [proxy], [w])

    def _add_psi_conjugate(self) -> None:
        lagrangian = self._lagrangian
        leaves = [multiplier.argument for multiplier in lagrangian.psi_multipliers]
        variables = [self._variables[multiplier.name] for multiplier in lagrangian.psi_multipliers]
        proxies = [
            cp.Variable(z.shape, nonneg=isinstance(z, Cost), symmetric=w.attributes["symmetric"])
            for z, w in zip(leaves, variables)
        ]
        replacements: dict[int, Any] = {
            id(z): self._build_log_integral(z, proxy) if isinstance(z, LogIntegral) else proxy
            for z, proxy in zip(leaves, proxies)
        }
        # The multiplier of a logarithm inside another function or a constraint is that of a perturbation of it.
        arguments = [arg for node, _ in lagrangian.psi_terms for arg in node.args]
        for leaf in find_nodes([*lagrangian.psi_constraints, *arguments], LogIntegral):
            perturbation = cp.Variable(leaf.shape)
            replacements[id(leaf)] += perturbation
            self._psi_constraints[id(leaf)] = perturbation == 0
        self._psi_constraints |= {id(c): substitute_nodes(c, replacements) for c in lagrangian.psi_constraints}
        objective = substitute_nodes(_sum_terms(lagrangian.psi_terms), replacements)
        self._psi = self._add_cone_conjugate(objective, list(self._psi_constraints.values()), proxies, variables)

    def _add_cone_conjugate(
        self,
        objective: cp.Expression,
        constraints: list[cp.Constraint],
        proxies: list[cp.Variable],
        variables: list[cp.Variable],
    ) -> Restated:
        """Add the conjugate at minus `variables` of the least `objective` given `proxies`, from its cone form."""
        restated = Restated(transpose(objective, constraints, proxies), variables)
        if (conjugate := restated.build_objective([], 1.0)).is_constant():
            self._constant += float(conjugate.value)
        else:
            self.terms.append((1.0, conjugate))
        self.constraints += restated.constraints
        return restated

    def _add_inner_product(self, multiplier: Multiplier) -> None:
        """Distribute sign · ⟨variable, argument⟩ among the coefficients of the leaves and the objective."""
        variable = self._variables[multiplier.name]
        argument = multiplier.argument
        proxies = {id(z): cp.Variable(z.shape, var_id=z.id) for z in find_nodes([argument], Functional)}
        if argument.is_constant():
            affine_map: Any = ([], np.ravel(argument.value))
        else:
            affine_map = extract_affine_map(substitute_nodes(argument, proxies))
        jacobians, offset = affine_map
        for leaf, (outputs, inputs, entries) in jacobians:
            adjoint = sp.csc_array((multiplier.sign * entries, (inputs, outputs)), (leaf.size, argument.size))
            self._coefficients[leaf.id].append(_reshape(multiply_unknown(adjoint, variable), leaf.shape))
        if offset.any():
            self.terms.append(
                (1.0, _reshape(multiply_unknown(sp.csc_array(multiplier.sign * offset[None]), variable), ()))
            )

    def _get_coefficient(self, leaf: cp.Variable) -> cp.Expression:
        return reduce(add, self._coefficients[leaf.id] or [cp.Constant(np.zeros(leaf.shape))])

    def _add_support_function(self, measure: Any, integrals: list[Integral], costs: list[Cost]) -> None:
        """Add the supremum of ∫h dμ over `measure`: a term if its mass is fixed, and otherwise constraints."""
        kernels = [self._kernels[z.id] for z in integrals]
        coefficients = [self._get_coefficient(z) for z in integrals]
        name = f"{measure.domain}, F"
        if any(isinstance(cost, Transport) for cost in costs):
            leaf = SupremumLeaf(measure.domain, kernels, name, build_family(measure, costs))
            self.terms.append((1.0, Supremum(leaf, *coefficients, *map(self._get_coefficient, costs))))
        elif measure.fixed_mass is not None:
            self.terms.append(
                (measure.fixed_mass, Supremum(SupremumLeaf(measure.domain, kernels, name), *coefficients))
            )
        else:
            threshold = -self._get_coefficient(costs[0]) if costs else cp.Constant(0.0)
            for side in (1, -1) if measure.signed and integrals else (1,):
                signed = [scale_expression(side, coefficient) for coefficient in coefficients]
                supremum = Supremum(SupremumLeaf(measure.domain, kernels, name), *signed) if integrals else 0
                self.constraints.append(supremum <= threshold)


def _sum_terms(terms: Sequence[tuple[cp.Expression, Array]]) -> cp.Expression:
    return sum((cp.sum(cp.multiply(c.reshape(node.shape), node)) for node, c in terms), cp.Constant(0.0))


def _reshape(expression: cp.Expression, shape: tuple[int, ...]) -> cp.Expression:
    return expression if expression.shape == shape else cp.reshape(expression, shape, order="C")


def is_symmetric_kernel(kernel: Kernel) -> bool:
    if len(kernel.shape) != 2 or kernel.shape[0] != kernel.shape[1] or kernel.size == 1:
        return False
    domain = kernel.domain
    points = np.vstack(
        [domain.scan(DUAL.symmetry_test_point_count), domain.make_generic_points(16), kernel.get_seed_points()]
    )
    matrices = (
        kernel.evaluate(points[batch]).reshape(-1, *kernel.shape)
        for batch in iterate_slices(len(points), DUAL.symmetry_test_point_count)
    )
    return all(np.array_equal(stack, stack.mT) or all(map(is_symmetric, stack)) for stack in matrices)
