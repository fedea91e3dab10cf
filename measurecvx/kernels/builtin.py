"""The kernels behind `mass`, `mean`, `moment`, `second_moment` and `prob`."""

import itertools
import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from measurecvx.arrays import Array, fill_masked
from measurecvx.discrete import align_columns
from measurecvx.domains.base import Domain
from measurecvx.kernels.base import Kernel
from measurecvx.kernels.settings import KERNEL_COSTS


def _read_centre(domain: Domain, about: ArrayLike | None) -> Array:
    centre = np.array(0.0 if about is None else fill_masked(align_columns(about, domain.names, "about")), dtype=float)
    if centre.ndim > 1 or centre.size not in (1, domain.dim) or not np.isfinite(centre).all():
        raise ValueError(
            f"about must be a finite number, or one for each of the {domain.dim} coordinates, not {about!r}."
        )
    return np.broadcast_to(centre, domain.dim)


class One(Kernel):
    """The constant one, whose integral is the mass."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.shape = ()

    def evaluate(self, points: Array) -> Array:
        return np.ones((len(points), 1))

    def compute_derivatives(self, points: Array) -> tuple[Array, Array, Array]:
        n, dim = points.shape
        return self.evaluate(points), np.zeros((n, dim, 1)), np.zeros((n, dim, dim, 1))

    def formula(self, point: Any) -> Any:
        return 1.0


class Power(Kernel):
    """(β − about)^k for each coordinate."""

    def __init__(self, domain: Domain, k: float, about: ArrayLike | None = None) -> None:
        if not isinstance(k, numbers.Real):
            raise TypeError(f"The order of a moment is a number, not {k!r:.80}.")
        if not np.isfinite(k):
            raise ValueError(f"The order of a moment must be finite, not {k}.")
        self.domain = domain
        self.shape = () if domain.scalar else (domain.dim,)
        self.k: float = float(k)
        self.about: Array = _read_centre(domain, about)
        lower = domain.lower - self.about
        upper = domain.upper - self.about
        if not self.k.is_integer() and (lower < 0).any():
            raise ValueError(f"The moment of order {k} is not real on {domain}, where a coordinate can be negative.")
        self._has_zero_offset: bool = bool(((lower <= 0) & (upper >= 0)).any())
        if self._has_zero_offset and domain.freedom == 0:
            self._has_zero_offset = bool((domain.scan(domain.piece_count) == self.about).any())
        if self.k < 0 and self._has_zero_offset:
            raise ValueError(f"The moment of order {k} is infinite on {domain}, where a coordinate can be zero.")
        with np.errstate(over="ignore"):
            magnitudes = np.maximum(self.about - domain.core.lower, domain.core.upper - self.about)
            if self.k > 0 and not np.isfinite(magnitudes**self.k).all():
                raise ValueError(f"The moment of order {k} overflows on {domain}. Rescale the domain.")

    def evaluate(self, points: Array) -> Array:
        return (points - self.about) ** self.k

    def compute_derivatives(self, points: Array) -> tuple[Array, Array, Array] | None:
        k = self.k
        n, dim = points.shape
        if k < 2 and not k.is_integer() and self._has_zero_offset:
            return None
        offsets = points - self.about
        axes = np.arange(dim)
        first = np.zeros((n, dim, dim))
        second = np.zeros((n, dim, dim, dim))
        if k != 0:
            first[:, axes, axes] = k * offsets ** (k - 1)
        if k not in (0, 1):
            second[:, axes, axes, axes] = k * (k - 1) * offsets ** (k - 2)
        return offsets**k, first, second

    def formula(self, point: Any) -> Any:
        return (point - self.about.reshape(self.shape)) ** self.k


class Outer(Kernel):
    """(β − about)(β − about)ᵀ."""

    def __init__(self, domain: Domain, about: ArrayLike | None = None) -> None:
        self.domain = domain
        self.shape = () if domain.scalar else (domain.dim, domain.dim)
        self.about = _read_centre(domain, about)

    def evaluate(self, points: Array) -> Array:
        offsets = points - self.about
        return (offsets[:, :, None] * offsets[:, None, :]).reshape(len(points), self.size)

    def compute_derivatives(self, points: Array) -> tuple[Array, Array, Array]:
        n, dim = points.shape
        pairs = np.eye(dim * dim).reshape(dim, dim, dim * dim)
        second = pairs + pairs.transpose(1, 0, 2)
        first = ((points - self.about) @ second.reshape(dim, -1)).reshape(n, dim, self.size)
        return self.evaluate(points), first, np.repeat(second[None], n, axis=0)

    def formula(self, point: Any) -> Any:
        return np.outer(point - self.about, point - self.about).reshape(self.shape)


class Indicator(Kernel):
    """One on a closed interval or box, whose ends may be infinite, and zero outside it."""

    def __init__(self, domain: Domain, region: Any) -> None:
        if not (hasattr(region, "lower") and hasattr(region, "upper")) or isinstance(region, str):
            raise TypeError(f"A region is an mc.Interval or an mc.Box, not {region!r:.80}.")
        self.domain = domain
        self.shape = ()
        self.lower, self.upper = (np.array(end, dtype=float, ndmin=1) for end in (region.lower, region.upper))
        if len(self.lower) != domain.dim:
            raise ValueError(f"The region {region} has {len(self.lower)} coordinates, but {domain} has {domain.dim}.")

    def evaluate(self, points: Array) -> Array:
        return ((points >= self.lower) & (points <= self.upper)).all(axis=1, keepdims=True).astype(float)

    def formula(self, point: Any) -> Any:
        return np.all((point >= self.lower) & (point <= self.upper))

    def get_seed_points(self) -> Array:
        domain = self.domain
        lower = np.maximum(self.lower, domain.lower)
        upper = np.minimum(self.upper, domain.upper)
        if (lower > upper).any() or domain.freedom == 0:
            return super().get_seed_points()
        # An infinite end is no point of the domain, so the end of the domain's core, or the other end, replaces it.
        lower = np.where(lower > -np.inf, lower, np.minimum(domain.core.lower, upper))
        upper = np.where(upper < np.inf, upper, np.maximum(domain.core.upper, lower))
        middle = (lower + upper) / 2
        sides = np.stack([np.nextafter(lower, -np.inf), lower, middle, upper, np.nextafter(upper, np.inf)], axis=1)
        sides = np.clip(sides, domain.lower[:, None], domain.upper[:, None])
        cut = np.flatnonzero((lower > domain.lower) | (upper < domain.upper))
        if domain.dim <= KERNEL_COSTS.max_corner_axes:
            groups = [np.arange(domain.dim)]
        else:
            groups = [cut] if len(cut) <= KERNEL_COSTS.max_corner_axes else list(cut[:, None])
        points = [sides[:, 1], sides[:, 3]]
        for axes in groups:
            for values in itertools.product(*map(np.unique, sides[axes])):
                points.append(middle.copy())
                points[-1][axes] = values
        return np.unique(domain.project(np.array(points)), axis=0)
