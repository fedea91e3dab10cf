"""Recognizing a user's log kernel as a normal likelihood, so that its rows can be compressed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from measurecvx.arrays import EPSILON, Array
from measurecvx.graph.enclosure.enclosure import Boxes
from measurecvx.kernels import Kernel
from measurecvx.kernels.likelihoods.closed_form import ClosedFormKernel
from measurecvx.kernels.likelihoods.normal import LOG_SQRT_TWO_PI, Normal, normal
from measurecvx.kernels.likelihoods.settings import COMPRESSION


@dataclass(frozen=True, eq=False, repr=False)
class _OffsetNormal(Normal):
    """A normal likelihood with `offset` added to each row."""

    offset: float = 0.0

    @cached_property
    def _row_maxima(self) -> Array:
        return self.offset - np.log(self.data[1][0]) - LOG_SQRT_TWO_PI


class _RecognizedKernel(ClosedFormKernel):
    """The normal form of the `original` kernel, or a selection of its rows."""

    def __init__(self, kernel: ClosedFormKernel, original: Kernel) -> None:
        super().__init__(kernel.likelihood, kernel.domain)
        self.original = original

    def compress_rows(self, weights: Array) -> tuple[Kernel, Array] | None:
        result = super().compress_rows(weights)
        return result and (_RecognizedKernel(result[0], self.original), result[1])  # type: ignore[arg-type]

    def verify_values(self, points: Array) -> bool:
        return self.original.verify_values(points)


def recognize_normal(kernel: Kernel, weights: Array) -> tuple[Kernel, float] | None:
    """If each row of the log `kernel` is a concave quadratic on its interval: a normal kernel, and its error in a row.

    The rows of the two kernels also differ by constants, whose sum with `weights` (m,) is zero.
    """
    domain = kernel.domain
    if domain.dim != 1 or not domain.freedom or not domain.is_bounded or not kernel.is_enclosable:
        return None
    with np.errstate(all="ignore"):
        boxes = Boxes(domain.lower[None], domain.upper[None], order=2)
        model = kernel.enclose(boxes.enclose_point()).model
        constant, slope, curvature = (np.ravel(model.terms.get((0,) * degree, 0.0)) for degree in range(3))
        centre = boxes.centre.item()
        radius = boxes.radius.item()
        excess = -(slope**2) / (4 * curvature)
        magnitudes = np.abs(constant) + excess + (1 + abs(centre) / radius) * (np.abs(slope) - 2 * curvature)
        row_error = float(np.max(model.error + 8 * EPSILON * magnitudes))
        if not (curvature < 0).all() or not row_error <= COMPRESSION.max_row_error or not weights.any():
            return None
        modes = np.broadcast_to(centre - radius * slope / (2 * curvature), kernel.size)
        sd = np.broadcast_to(radius / np.sqrt(-2 * curvature), kernel.size)
        offsets = constant + excess + np.log(sd) + LOG_SQRT_TWO_PI
    if not (np.isfinite(modes).all() and np.isfinite(offsets).all()):
        return None
    likelihood = _OffsetNormal(normal(modes, sd).data, offset=float(np.average(offsets, weights=weights)))
    return _RecognizedKernel(ClosedFormKernel(likelihood, domain), kernel), row_error
