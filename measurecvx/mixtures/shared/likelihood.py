"""A likelihood of a point and of shared parameters, and that likelihood at fixed shared values."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from measurecvx.arrays import Array
from measurecvx.domains import Box, Domain
from measurecvx.graph.tracing.tracer import is_traced
from measurecvx.kernels import Kernel, KernelSource, as_kernel, vectorized
from measurecvx.kernels.function import Vectorized
from measurecvx.kernels.likelihoods.default_domain import DefaultDomainLikelihood
from measurecvx.mixtures.repeated import Repeated
from measurecvx.mixtures.shared.fixed_kernel import FixedKernel, append_values


class SharedValues:
    """The argument `shared` of a likelihood. Read `shared.name`, `shared["name"]` or `shared[index]`, or unpack it."""

    def __init__(self, names: Sequence[str], values: Any) -> None:
        self._values = {name: values[index] for index, name in enumerate(names)}

    def __getattr__(self, name: str) -> Any:
        if name == "_values":  # during unpickling
            raise AttributeError(name)
        if name not in self._values:
            raise AttributeError(f"There is no shared parameter {name!r}. The box `shared` has {list(self._values)}.")
        return self._values[name]

    def __getitem__(self, key: str | int | slice) -> Any:
        return self._values[key] if isinstance(key, str) else list(self)[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values.values())

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"SharedValues({', '.join(f'{name}={value}' for name, value in self._values.items())})"


class JointLikelihood:
    """A `likelihood` on the product of `domain` and the box `shared`.

    A `KernelSource` builds its own kernel on that product. A function takes `(point, shared)`.
    """

    def __init__(self, likelihood: Any, domain: Domain | None, shared: Box) -> None:
        if not isinstance(shared, Box):
            raise TypeError(f"shared must be an mc.Box, such as mc.Box(slope=(-1, 1)), not {shared!r:.80}.")
        if not isinstance(domain, Domain):
            raise TypeError(f"With shared=, domain must be given, such as mc.Interval(0, 1), not {domain!r:.80}.")
        if not has_shared_argument(likelihood):
            raise TypeError(
                f"With shared=, the likelihood must be a function of (point, shared), but {likelihood!r:.80} does not "
                "take the shared parameters. In mc.likelihoods.repeated, give predict or sd a second argument."
            )
        self.likelihood = likelihood
        self.domain = domain
        self.shared = shared
        function = _get_function(likelihood)
        source = likelihood if function is None else _join_arguments(function, domain, shared.names)
        self.kernel = as_kernel(source, domain * shared, log=True)

    def fix_values(self, values: Array) -> FixedLikelihood:
        """Return the likelihood of the point alone, at the shared `values` (shared.dim,)."""
        return FixedLikelihood(self, values)

    def fix_axis(self, axis: int, value: float) -> JointLikelihood:
        """Return a copy whose box of shared values has zero width along `axis`, at `value`."""
        ends = np.column_stack([self.shared.lower, self.shared.upper])
        ends[axis] = value
        restricted = copy.copy(self)
        restricted.shared = self.shared.with_ends(ends)
        return restricted

    def evaluate(self, points: Array, values: Array) -> Array:
        """Compute the log-likelihoods (n, m) at `points` (n, domain.dim) and `values` (n or 1, shared.dim)."""
        return self.kernel.evaluate(append_values(points, values))


@dataclass(frozen=True, eq=False)
class FixedLikelihood(KernelSource):
    """A `joint` likelihood at fixed shared `values`."""

    joint: JointLikelihood
    values: Array

    @property
    def subjects(self) -> Any:
        return getattr(self.joint.likelihood, "subjects", None)

    def build_kernel(self, domain: Domain) -> Kernel:
        function = _get_function(self.joint.likelihood)
        if function is None:
            return FixedKernel(self.joint.kernel, domain, self.values)
        # Recording again folds the shared values into constants, and succeeds for some functions whose dependence on
        # those values cannot be recorded.
        return as_kernel(_bind_shared(function, self.joint.shared.names, self.values), domain, log=True)


def has_shared_argument(likelihood: Any) -> bool:
    """Whether `likelihood` can be called with shared parameters."""
    if isinstance(likelihood, Repeated):
        return likelihood.uses_shared
    if isinstance(likelihood, KernelSource):
        return not isinstance(likelihood, DefaultDomainLikelihood)
    try:
        inspect.signature(likelihood).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # a compiled function without a signature
        pass
    return True


def _get_function(likelihood: Any) -> Callable | None:
    """Return the function of `(point, shared)` that defines `likelihood`, or None if it builds its own kernel."""
    if isinstance(likelihood, Repeated):
        return likelihood.function
    return None if isinstance(likelihood, KernelSource) else likelihood


def _bind_shared(function: Callable, names: tuple[str, ...], values: Array) -> Callable:
    """Convert a `function` of `(point, shared)` to one of the point, at the shared `values`."""

    def compute_fixed(point: Any) -> Any:
        return function(point, SharedValues(names, values))

    return vectorized(compute_fixed) if isinstance(function, Vectorized) else compute_fixed


def _join_arguments(function: Callable, domain: Domain, names: tuple[str, ...]) -> Callable:
    """Convert a `function` of `(point, shared)` to one of a vector: the coordinates of `domain`, then `names`."""
    dim = domain.dim
    point_index = 0 if domain.scalar else slice(dim)

    def compute_joint(vector: Any) -> Any:
        return function(vector[point_index], SharedValues(names, vector[dim:]))

    def compute_joint_batch(vectors: Any) -> Any:
        """Call the vectorized function once for each distinct row of shared values, which it reads as scalars."""
        if is_traced(vectors) or (vectors[:, dim:] == vectors[0, dim:]).all():
            return function(vectors[:, point_index], SharedValues(names, vectors[0, dim:]))
        distinct, inverse = np.unique(vectors[:, dim:], axis=0, return_inverse=True)
        results = [
            function(vectors[inverse == index][:, point_index], SharedValues(names, values))
            for index, values in enumerate(distinct)
        ]
        return np.concatenate(results)[np.argsort(np.argsort(inverse, kind="stable"))]

    return vectorized(compute_joint_batch) if isinstance(function, Vectorized) else compute_joint
