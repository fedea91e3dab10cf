"""The information kernel of a model, for optimal design."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from measurecvx.arrays import Array, read_real_array
from measurecvx.closures.snapshot import Snapshot
from measurecvx.domains import Domain
from measurecvx.graph.tracing.tracer import is_traced
from measurecvx.kernels import Kernel, KernelSource, as_kernel
from measurecvx.kernels.model_gradient import ModelGradient
from measurecvx.kernels.settings import MODEL_GRADIENT


class Information(KernelSource):
    """The kernel x ↦ J·weight(x)·Jᵀ, where J (parameters, responses) is the gradient of the model in θ."""

    def __init__(self, model: Callable, theta: Array, weight: Callable | Array | None) -> None:
        self.__name__ = f"information({getattr(model, '__name__', 'model').replace('<lambda>', 'model')})"
        self._model = Snapshot(model)
        self._theta = theta
        self._weight = Snapshot(weight) if callable(weight) else weight
        self._gradient = ModelGradient(self._model, theta)

    def __call__(self, x: Any) -> Any:
        return _compute_information(self._gradient, self._weight, x if np.isscalar(x) else np.asarray(x))

    def build_kernel(self, domain: Domain) -> Kernel:
        points = domain.to_user_points(domain.make_generic_points(MODEL_GRADIENT.test_point_count))
        gradient = ModelGradient(self._model, self._theta, points.tolist() if domain.scalar else list(points))
        return as_kernel(functools.partial(_compute_information, gradient, self._weight), domain)


def information(model: Callable, theta: ArrayLike, weight: Callable | ArrayLike | None = None) -> Information:
    """The Fisher information of one observation at x, as a kernel: weight(x)·JJᵀ, with J the gradient in θ.

    Args:
        model: `model(x, theta)` is the mean at the point x: a number, or an array of several responses.
        theta: The parameters' values, at which the design is to be optimal.
        weight: The precision of an observation, or a function of x that gives it. For several responses it may be a
            vector of their precisions, or the inverse of their covariance matrix.
    """
    if not callable(model):
        raise TypeError(f"The model is a function model(x, theta), not {model!r:.80}.")
    values = np.array(read_real_array(theta, "theta"))
    if values.ndim > 1 or not values.size:
        raise ValueError(
            f"theta must be a number or a vector of parameters, not an array of shape {values.shape}. "
            "For a prior, call mc.information once for each of its values."
        )
    if not np.isfinite(values).all():
        raise ValueError(f"theta must be finite, not {values}.")
    if weight is not None and not callable(weight):
        weight = np.array(read_real_array(weight, "weight"))
    return Information(model, values, weight)


def _compute_information(gradient: ModelGradient, weight: Callable | Array | None, x: Any) -> Any:
    J = weighted = gradient(x)
    if weight is not None:
        precision = _check_precision(np.asarray(weight(x) if callable(weight) else weight), J.shape[1], x)
        weighted = J @ precision if precision.ndim == 2 else J * precision
    return weighted * J.T if J.shape[1] == 1 else weighted @ J.T


def _check_precision(precision: Any, response_count: int, x: Any) -> Any:
    if precision.shape not in ((), (response_count,), (response_count, response_count)):
        raise ValueError(
            f"The weight has shape {precision.shape}, but the model has {response_count} responses. "
            "Give one number, one for each response, or the inverse of their covariance matrix."
        )
    if not is_traced(precision) and np.isfinite(precision).all():
        eigenvalues = np.linalg.eigvalsh(precision + precision.T) if precision.ndim == 2 else precision
        if eigenvalues.min() < -1e-12 * eigenvalues.max():
            raise ValueError(f"The weight is a precision, so it cannot be negative, but at {x} it is {precision}.")
    return precision
