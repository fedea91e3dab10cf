"""The unknown density."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from measurecvx.arrays import Array, read_real_array
from measurecvx.discrete import Discrete, align_columns
from measurecvx.domains import Box, Domain
from measurecvx.expressions.integrable import Integrable
from measurecvx.expressions.leaves import Functional
from measurecvx.kernels import Kernel, as_kernel
from measurecvx.solver.entropy.settings import CELLS

MAX_DIMENSIONS = len(CELLS.orders) - 1


class Density(Integrable):
    """An unknown probability density on a box of up to three dimensions, a finite set, or a product of them.

    On a finite set it is the probability of each point. The density is at most `upper`, if that is given.
    Otherwise the objective must contain one `entropy()` or `kl(logq)`.
    """

    fixed_mass = 1.0
    signed = False
    is_discrete = False

    def __init__(self, domain: Domain, name: str | None = None, *, upper: float | None = None) -> None:
        super().__init__(domain, name, "p")
        if not isinstance(upper, numbers.Real | None):
            raise TypeError(f"upper must be a number or None, not {upper!r:.80}.")
        if upper is not None and not float(upper) > 0:
            raise ValueError(f"upper must be positive, or None for no bound, not {upper}.")
        self.upper = None if upper in (None, np.inf) else float(upper)
        if any(factor.freedom and not isinstance(factor, Box) for factor in domain.factors):
            raise ValueError(
                f"A Density needs an Interval, a Box or a Finite set, not {domain}. For another shape, take a box "
                "around it, and use p.kl(logq) with logq = -inf outside the shape."
            )
        if domain.freedom > MAX_DIMENSIONS:
            raise ValueError(
                f"A Density is integrated by quadrature, on a box of at most three dimensions, and {domain} has "
                f"{domain.freedom}. Use mc.Finite on a sample of its points."
            )
        self.cached_values: dict[Any, Any] = {}
        """The last solve's integral of each kernel, and its divergence by the leaf's id."""
        self._entropy = Entropy(self, None, f"{self.name()}.entropy()")

    def __repr__(self) -> str:
        bound = "" if self.upper is None else f", upper={self.upper:g}"
        return f"Density({self.domain}, name={self.name()!r}{bound})"

    def entropy(self) -> Entropy:
        """−∫p log p, in nats. It is concave."""
        return self._entropy

    def kl(self, logq: Callable) -> Divergence:
        """∫p log(p / q), for a function `logq` of one point, which may be −inf. It is convex; q need not sum to one."""
        reference = as_kernel(logq, self.domain, log=True)
        if reference.size != 1:
            raise ValueError(f"logq must return one number for each point, not an array of shape {reference.shape}.")
        return Divergence(self, reference, self._make_name("kl", logq))

    def logpdf(self, points: ArrayLike) -> Any:
        """The logarithm of `pdf`, which does not underflow."""
        if self.distribution is None:
            raise ValueError(f"{self.name()} has no value yet. Solve a problem that contains it first.")
        domain = self.domain
        array = read_real_array(align_columns(points, domain.names, "Points"), "Points")
        if array.shape[-1:] == (domain.dim,) and not domain.scalar:
            shape = array.shape[:-1]
            rows = array.reshape(-1, domain.dim)
        else:
            rows = domain.read_points(array.ravel() if domain.dim == 1 else array)
            shape = array.shape if domain.dim == 1 else (len(rows),)
        log_values = np.full(len(rows), -np.inf)
        is_inside = domain.contains(rows)
        with np.errstate(all="ignore"):
            inside_points = rows[is_inside]
            log_values[is_inside] = (
                self.distribution.logpdf(inside_points)
                if domain.freedom
                else self.distribution.table[domain.pieces(inside_points)]
            )
        return log_values.reshape(shape)[()]

    def pdf(self, points: ArrayLike) -> Any:
        """The solved density at one point or an array of them. It is zero outside the domain."""
        with np.errstate(under="ignore"):
            return np.exp(self.logpdf(points))

    @property
    def value(self) -> Discrete | None:
        """The solved distribution on a finite set. On a box, it is the quadrature's nodes with their masses."""
        if self.distribution is None:
            return None
        points, log_values, _ = self.distribution.cells.compute_rule()
        with np.errstate(all="ignore"):
            masses = softmax(log_values + self.distribution.logpdf(points))
        return Discrete(self.domain.to_user_points(points[masses > 0]), masses[masses > 0], self.domain.names)

    def clear(self) -> None:
        super().clear()
        self.cached_values = {}

    def integrate(self, kernel: Kernel, log: bool) -> Array:
        with np.errstate(all="ignore"):
            return (
                self.cached_values[kernel] if kernel in self.cached_values else self.distribution.integrate(kernel, log)
            )


def has_density(leaves: Sequence[Functional]) -> bool:
    return any(isinstance(getattr(leaf, "measure", None), Density) for leaf in leaves)


class Divergence(Functional):
    """∫p log(p / q), times `sign`. With no reference, q is one."""

    sign = 1.0

    def __init__(self, measure: Density, reference: Kernel | None, name: str) -> None:
        super().__init__((), name)
        self.measure = measure
        self.reference = reference

    def is_convex(self) -> bool:
        return self.sign > 0

    def is_concave(self) -> bool:
        return self.sign < 0

    def compute_value(self) -> Any:
        density = self.measure
        if density.distribution is None:
            return None
        if self.id not in density.cached_values:
            with np.errstate(all="ignore"):
                density.cached_values[self.id] = density.distribution.divergence(self.reference)
        return self.sign * density.cached_values[self.id]


class Entropy(Divergence):
    """−∫p log p."""

    sign = -1.0
