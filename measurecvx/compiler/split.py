"""Split an objective into the smooth terms that take a Newton model, and the rest."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from measurecvx.arrays import Array
from measurecvx.compiler.affine import Jacobian, extract_affine_map, pull_back
from measurecvx.compiler.settings import REDUCTION
from measurecvx.compiler.terms import MATCHERS
from measurecvx.compiler.terms.base import Match
from measurecvx.compiler.terms.logs import Logs
from measurecvx.expressions.leaves import Functional, Integral, LogIntegral
from measurecvx.solver.term import Smooth


@dataclass(frozen=True)
class SmoothPart:
    """A smooth function of u = Σ J·variable + offset, where a `log_expect` leaf stands for its shifted integral."""

    function: Smooth
    parts: list[tuple[cp.Variable, Jacobian]]
    offset: Array

    @property
    def is_direct(self) -> bool:
        """Whether each entry of u is a positive multiple of one entry of an integral."""
        outputs = np.concatenate([i for _, (i, _, _) in self.parts])
        are_multiples = all(isinstance(leaf, Integral) and (c > 0).all() for leaf, (_, _, c) in self.parts)
        return (
            are_multiples
            and not self.offset.any()
            and bool((np.bincount(outputs, minlength=len(self.offset)) == 1).all())
        )


@dataclass(frozen=True)
class SplitObjective:
    """objective = Σ terms + Σ coefficients·node over `others` + constant + `absorbed`.

    `nodes` are the nodes that became terms, and `absorbed` is the sum of the constants of their matches.
    """

    terms: list[SmoothPart]
    nodes: list[cp.Expression]
    others: list[tuple[cp.Expression, Array]]
    constant: float
    absorbed: float
    scale_terms: list[SmoothPart]
    """Logarithms of cvxpy's variables alone. They remain in `others`, but determine the tolerance's scale."""
    trivial_bound: float
    """A value that the objective cannot go below: its constant, if every other term is nonnegative."""

    @property
    def is_affine(self) -> bool:
        """Whether all the rest is a linear function of integrals."""
        return all(isinstance(node, Functional) and not isinstance(node, LogIntegral) for node, _ in self.others)

    @property
    def variables(self) -> list[cp.Variable]:
        """The ordinary cvxpy variables in the terms."""
        leaves = {id(leaf): leaf for term in (*self.terms, *self.scale_terms) for leaf, _ in term.parts}
        return [leaf for leaf in leaves.values() if not isinstance(leaf, Functional)]


def split_objective(objective: cp.Expression) -> SplitObjective:
    """Split an expression that is to be minimized, with its parameters at their present values."""
    pieces, constant = pull_back(objective)
    if not (np.isfinite(constant) and all(np.isfinite(coefficients).all() for _, coefficients in pieces)):
        raise ValueError("The problem has a coefficient or a constant that is NaN or infinite.")
    terms = []
    scale_terms = []
    nodes = []
    others = []
    absorbed = 0.0
    for node, coefficients in pieces:
        match = next((match for matcher in MATCHERS if (match := matcher(node, coefficients))), None)
        term = match and _extract_part(match, node)
        if match and term and _should_use_newton_model(term):
            terms += [term] * bool(len(term.offset))
            nodes.append(node)
            absorbed += match.constant
        else:
            others.append((node, coefficients))
            scale_terms += [term] if term and term.function.is_logarithmic and len(term.offset) else []
    is_bounded_below = all(
        (node.is_nonneg() and c.min() >= 0) or (node.is_nonpos() and c.max() <= 0) for node, c in pieces
    )
    return SplitObjective(
        _merge_logarithms(terms),
        nodes,
        others,
        constant,
        absorbed,
        scale_terms,
        constant if is_bounded_below else -np.inf,
    )


def _should_use_newton_model(term: SmoothPart) -> bool:
    """A term in cvxpy's variables alone, or in very many of them, is faster in its sparse cone form."""
    leaves = {id(leaf): leaf for leaf, _ in term.parts}.values()
    variable_sizes = [leaf.size for leaf in leaves if not isinstance(leaf, Functional)]
    return not term.function.has_cone_form or (
        len(variable_sizes) < len(leaves) and sum(variable_sizes) <= REDUCTION.max_curved_variables
    )


def _extract_part(match: Match, node: cp.Expression) -> SmoothPart | None:
    if isinstance(node, LogIntegral):
        indices = np.arange(match.argument.size)
        mapped = [(match.argument, (indices, indices, np.ones(len(indices))))], np.zeros(len(indices))
    elif (mapped := extract_affine_map(match.argument)) is None:  # type: ignore[assignment]
        return None
    parts, offset = mapped
    if not (np.isfinite(offset).all() and all(np.isfinite(c).all() for _, (_, _, c) in parts)):
        raise ValueError("The problem has a coefficient or a constant that is NaN or infinite.")
    if match.entries is not None:
        new_indices = np.full(len(offset), -1)
        new_indices[match.entries] = np.arange(len(match.entries))
        parts = [
            (leaf, (new_indices[i][is_kept := new_indices[i] >= 0], j[is_kept], c[is_kept]))
            for leaf, (i, j, c) in parts
        ]
        offset = offset[match.entries]
    return SmoothPart(match.function, parts, offset)


def _merge_logarithms(terms: list[SmoothPart]) -> list[SmoothPart]:
    """Merge the logarithmic `terms`, as of a long Python sum, into one."""
    logs = [(term, term.function.weights) for term in terms if isinstance(term.function, Logs)]
    if len(logs) < 8:
        return terms
    starts = np.cumsum([0, *(len(weights) for _, weights in logs)])
    parts = [(leaf, (i + start, j, c)) for (term, _), start in zip(logs, starts) for leaf, (i, j, c) in term.parts]
    merged = SmoothPart(Logs(np.concatenate([w for _, w in logs])), parts, np.concatenate([t.offset for t, _ in logs]))
    return [merged, *(term for term in terms if not isinstance(term.function, Logs))]
