"""The supremum of ⟨w, F(β)⟩ over a domain, as a convex function of w."""

from collections.abc import Callable, Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from measurecvx.arrays import Array, fill_masked, to_dense
from measurecvx.discrete import Discrete
from measurecvx.domains import Domain
from measurecvx.domains.base import MAX_FREEDOM
from measurecvx.expressions.functions import ConvexFunction
from measurecvx.expressions.leaves import Functional
from measurecvx.expressions.reading import get_kernel_name, read_domain
from measurecvx.expressions.settings import SUPREMUM
from measurecvx.kernels import Kernel, as_kernel
from measurecvx.solver.block import Block, Family
from measurecvx.solver.branch_and_bound.budget import Budget
from measurecvx.solver.branch_and_bound.terms import Term, evaluate_terms
from measurecvx.solver.pricing.grid.table import Part
from measurecvx.solver.pricing.linear import maximize_affine_kernel
from measurecvx.solver.pricing.oracle import Scope, solve_pricing_problem
from measurecvx.solver.pricing.proof import prove_terms
from measurecvx.solver.pricing.state import PricingState
from measurecvx.solver.scale.tails import compute_block_slope


class SupremumLeaf(Functional):
    """The leaf that holds a supremum's domain and kernels, and shows `mc.Problem` that the supremum is there.

    With a `family` of several members, the supremum is the sum of theirs, each times its mass.
    """

    def __init__(self, domain: Domain, kernels: Sequence[Kernel], name: str, family: Family | None = None) -> None:
        super().__init__((), name)
        self.search_domain = domain
        self.kernels = kernels
        self.family = family or Family(np.ones(1))
        self.maximizer_measure: Discrete | None = None
        """The measure on the maximizers that is the supremum's multiplier in the last solve."""
        self.seed: int | None = 0
        """The `seed` of the last solve, for the search that computes a value."""
        self.maximizers = np.empty((0, domain.dim))
        """The local maximizers (n, dim) of the last search or proof, the best first."""
        self._block: Block | None = None
        self._cached_value: tuple[bytes, float] = (b"", 0.0)

    def _raise_unsupported(self, *_: Any, **__: Any) -> Any:
        raise TypeError("cp.Problem cannot search a domain, so it cannot solve a problem with mc.sup. Use mc.Problem.")

    copy = save_value = _raise_unsupported

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_block": None}  # the grid can be computed again

    def compute_value(self) -> float:
        return 0.0  # cvxpy evaluates a function only when all its arguments have values

    def get_block(self, family: Family, likelihoods: Sequence[bool], scan: int | None) -> Block:
        """The kernels, integrated against a family. The previous grid is reused if it applies."""
        parts = [Part(kernel, likelihood=flag) for kernel, flag in zip(self.kernels, likelihoods)]
        previous = self._block
        if previous is not None and (previous.parts, previous.scan_size) == (parts, scan):
            block = previous.with_family(family)
        else:
            block = Block(self.search_domain, parts, family, scan)
        self._block = block
        return block

    @property
    def _best_maximizers(self) -> Array:
        return self.maximizers[: SUPREMUM.kept_maximizer_count * len(self.family)]

    def evaluate_kernels(self, points: Array) -> Array:
        """The values (n, size) of all the kernels at `points` (n, dim)."""
        return np.hstack([np.empty((len(points), 0)), *(kernel.evaluate(points) for kernel in self.kernels)])

    def prepare_search(self, starts: Discrete, seed: int | None, scan: int | None) -> None:
        """Make the next search use a grid of size `scan`, and start from the atoms of `starts` too."""
        self.clear()
        self.maximizer_measure = starts
        self.seed = seed
        self.get_block(self.family, [False] * len(self.kernels), scan)

    def compute_supremum(self, w: Array) -> float:
        """The supremum at a flat w, by global pricing that also starts from the last solve's maximizers."""
        if not np.isfinite(w).all():
            raise ValueError("The w of mc.sup has an entry that is NaN or infinite.")
        is_computable = self.search_domain.freedom <= MAX_FREEDOM or self._cached_value[0] == w.tobytes()
        if (
            not is_computable
            and len(self.kernels) == 1
            and (maximum := maximize_affine_kernel(self.kernels[0], w)) is not None
        ):
            return maximum
        if self._cached_value[0] != w.tobytes():
            previous = self._block or self.get_block(self.family, [False] * len(self.kernels), None)
            block = self.get_block(self.family, [part.likelihood for part in previous.parts], previous.scan_size)
            extrema = block.find_grid_extrema(w)
            member_count = len(self.family)
            atoms = block.make_atoms(block.scan.points[extrema.argmax], np.arange(member_count), self.family.masses)
            if self.maximizer_measure is not None and member_count == 1 and len(self.maximizer_measure.weights):
                atoms += block.make_atoms(self.search_domain.read_points(self.maximizer_measure.atoms))
            core = block.find_core_extrema(w)
            spread = float(core.maxima.max() - core.minima.min())
            tolerance = SUPREMUM.relative_precision * (spread or 1e-280)
            state = PricingState(np.random.default_rng(self.seed))
            result = solve_pricing_problem(block, atoms, w, tolerance, state, Scope.FINAL)
            # The value is attained at some point, so it excludes the error estimate of the search.
            violations = np.zeros(member_count)
            np.maximum.at(violations, result.members, result.violations)
            value = float(self.family.masses @ (block.compute_thresholds(atoms, w) + violations))
            if block.domain.is_truncated:
                maximizers = block.make_atoms(
                    result.points[:1], result.members[:1], self.family.masses[result.members[:1]]
                )
                growth = max(value - self.family.masses @ core.maxima, spread)
                value = np.inf if compute_block_slope(block, maximizers, w).is_unbounded(growth) else value
            self.cache_value(w, value)
            self.maximizers = result.points
        return self._cached_value[1]

    def cache_value(self, w: Array, value: float) -> None:
        """Store `value` as the supremum at a flat w."""
        self._cached_value = (w.tobytes(), value)

    def prove_supremum(self, w: Array, threshold: float, budget: Budget, allow_rounding: bool) -> tuple[float, bool]:
        """A bound on the supremum at a flat w, and whether it is proved to be at most `threshold`.

        If the proof does not finish and is not required, the bound is the highest value that it found, or −inf.
        """
        if not budget.is_required and (self.family.cost is not None or not all(k.is_enclosable for k in self.kernels)):
            return -np.inf, False
        if self.family.cost is not None:
            raise ValueError("prove=True cannot bound the dual of a transport_cost. Prove the primal instead.")
        block = self._block
        assert block is not None
        terms: list[Term] = [(kernel, w[rows], None) for kernel, rows in zip(self.kernels, block.part_slices)]
        proof = prove_terms(block, terms, threshold, self._best_maximizers, budget, allow_rounding)
        self.maximizers = np.vstack([proof.violating_points, self.maximizers])
        if proof.is_proved or budget.is_required:
            return proof.upper_bound, proof.is_proved
        return float(evaluate_terms(terms, proof.violating_points).max(initial=-np.inf)), False

    def add_maximizers_to_scan(self) -> None:
        """Add the maximizers of the last search to the scan."""
        if self._block is not None and self.search_domain.freedom and len(self._best_maximizers):
            self._block.scan.add_maximizers(self._best_maximizers)

    def clear(self) -> None:
        self.maximizer_measure = None
        self._cached_value = (b"", 0.0)

    def clear_cache(self) -> None:
        """Discard the grid, after a kernel's values have changed."""
        self._block = None
        self.clear()


class Supremum(ConvexFunction):
    """sup over β of Σ ⟨w, F(β)⟩. The arguments are the leaf, a w for each kernel, and one for the family's cost."""

    @property
    def leaf(self) -> SupremumLeaf:
        return self.args[0]

    @property
    def coefficients(self) -> cp.Expression:
        """Every w, flattened end to end."""
        flat = [w if w.ndim == 1 else cp.vec(w, order="C") for w in self.args[1:]]
        return flat[0] if len(flat) == 1 else cp.hstack(flat)

    @property
    def search_domain(self) -> Domain:
        return self.leaf.search_domain

    @property
    def argument_norm(self) -> cp.Expression:
        return cp.norm_inf(self.coefficients)

    def get_search(self) -> tuple[SupremumLeaf, Array]:
        """The leaf that computes the supremum, and the present value of the flat w."""
        return self.leaf, to_dense(self.coefficients.value).astype(float).ravel()

    def evaluate_features(self, points: Array) -> Array:
        return self.leaf.evaluate_kernels(points)

    def restrict_to_points(self, points: Array) -> cp.Expression:
        """⟨w, F⟩ (k,) at `points` (k, dim). Its maximum is at most the supremum."""
        return self.leaf.evaluate_kernels(points) @ self.coefficients

    @property
    def dual_value(self) -> Discrete | None:
        """The multiplier of this supremum in the last solve: a measure on the points where it is attained."""
        return self.leaf.maximizer_measure

    def set_dual_value(self, multiplier: Discrete) -> None:
        self.leaf.maximizer_measure = multiplier

    def numeric(self, values: list[Any]) -> float:
        for kernel in self.leaf.kernels:
            kernel.check_unchanged()
        dense = [w.toarray() if hasattr(w, "toarray") else w for w in values[1:]]
        with np.errstate(all="ignore"):
            return self.leaf.compute_supremum(np.concatenate([np.ravel(w) for w in dense]).astype(float))

    def name(self) -> str:
        return f"sup({self.leaf.name()}, {', '.join(w.name() for w in self.args[1:])})"

    def sign_from_args(self) -> tuple[bool, bool]:
        return False, False


def sup(domain: Domain, kernel: Callable, w: Any) -> Supremum:
    """The supremum over β in the domain of ⟨w, F(β)⟩, the sum of the entries of w times F(β). It is convex in w.

    `kernel` is F, a function of one point, and `w` is an affine cvxpy expression of the same shape. The result's
    `value` searches the domain at the present w. After a solve, its `dual_value` is a measure on the maximizers.
    """
    w = _read_coefficients(w)
    function = as_kernel(kernel, read_domain(domain))
    if w.is_complex():
        raise ValueError("The w of mc.sup must be real. Stack its real and imaginary parts, and the kernel's likewise.")
    if not w.is_affine():
        raise cp.error.DCPError(f"The w of mc.sup must be affine, and this is not: {str(w)[:200]}.")
    if w.shape != function.shape and (w.size, function.size) != (1, 1):
        raise ValueError(f"w has shape {w.shape}, but the kernel's value has shape {function.shape}. They must agree.")
    return Supremum(SupremumLeaf(domain, [function], f"{domain}, {get_kernel_name(kernel)}"), w)


def _read_coefficients(w: Any) -> cp.Expression:
    """An expression, from one or from an array or a list of numbers and expressions."""
    if isinstance(w, cp.Expression):
        return w
    if isinstance(w, list | tuple) and any(isinstance(entry, cp.Expression) for entry in w):
        return cp.hstack(list(w))
    if (array := np.asarray(fill_masked(w))).dtype.kind not in "biufc":
        raise TypeError(f"The w of mc.sup is a cvxpy expression or an array of numbers, not {w!r:.80}.")
    return cp.Constant(array)
