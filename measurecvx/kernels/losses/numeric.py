"""A copy of a loss that computes with NumPy where the original builds a cvxpy expression, so that it can be batched."""

import functools
from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy import special

from measurecvx.arrays import Array
from measurecvx.kernels.losses.proxy import ProxyLoss
from measurecvx.kernels.settings import LOSSES


def evaluate_expression(expression: cp.Expression) -> Any:
    """The expression's value, or NaN outside its domain, where cvxpy may still give a number."""
    value = expression.value
    is_in_domain = not expression.args or all(
        constraint.value(LOSSES.domain_tolerance) for constraint in expression.domain
    )
    return (value.toarray() if sp.issparse(value) else value) if is_in_domain else np.full(expression.shape, np.nan)[()]


def _compute_power(x: Any, p: float) -> Any:
    is_defined_everywhere = p == 1 or p == 0 or (p > 1 and np.log2(p) % 1 == 0)
    return np.power(x if is_defined_everywhere else _clip_to_domain(x), float(p))


def _clip_to_domain(x: Any) -> Any:
    return np.where(x >= -LOSSES.domain_tolerance, np.maximum(x, 0.0), np.nan)


def _compute_norm(x: Any, p: Any = 2, axis: int | None = None, keepdims: bool = False) -> Any:
    if axis is None and np.ndim(x) > 1:
        return np.linalg.norm(x, np.inf if p == "inf" else p, None, keepdims)
    return _compute_pnorm(x, 2 if p == "fro" else p, axis, keepdims)


def _compute_pnorm(x: Any, p: Any = 2, axis: int | None = None, keepdims: Any = False) -> Any:
    if (p := float(p)) == np.inf:
        return np.max(np.abs(x), axis=axis, keepdims=keepdims)
    return np.sum((np.abs(x) if p >= 1 else _clip_to_domain(x)) ** p, axis=axis, keepdims=keepdims) ** (1 / p)


def _compute_log_sum_exp(x: Any, axis: int | None = None) -> Any:
    return np.max(x, axis=axis) + np.log(np.sum(np.exp(x - np.max(x, axis=axis, keepdims=True)), axis=axis))


_SAME_NAMES = "abs exp log log1p square max min mean multiply matmul hstack vstack trace diag diff cumsum outer"
_NUMPY_FUNCTIONS: dict[str, Callable] = {name: getattr(np, name) for name in _SAME_NAMES.split()} | {
    "Constant": lambda x: x,
    "entr": lambda x: -special.xlogy(_clip_to_domain(x), _clip_to_domain(x)),
    "huber": lambda x, M=1: np.where(np.abs(x) <= M, x**2, 2 * M * np.abs(x) - M**2),
    "inv_pos": lambda x: _compute_power(x, -1),
    "kl_div": special.kl_div,
    "log_sum_exp": _compute_log_sum_exp,
    "logistic": lambda x: np.logaddexp(0, x),
    "maximum": lambda *args: functools.reduce(np.maximum, args),
    "minimum": lambda *args: functools.reduce(np.minimum, args),
    "neg": lambda x: np.maximum(-x, 0),
    "norm": _compute_norm,
    "norm1": lambda x, axis=None: _compute_pnorm(x, 1, axis),
    "norm2": lambda x, axis=None: _compute_norm(x, 2, axis),
    "norm_inf": lambda x, axis=None: _compute_pnorm(x, np.inf, axis),
    "pnorm": _compute_pnorm,
    "pos": lambda x: np.maximum(x, 0),
    "power": _compute_power,
    "quad_form": lambda x, P, assume_PSD=False: np.ravel(x) @ P @ np.ravel(x),
    "quad_over_lin": lambda x, y: np.sum(np.square(x)) / _clip_to_domain(y),
    "rel_entr": special.rel_entr,
    "scalar_product": lambda x, y: np.sum(np.multiply(x, y)),
    "scalene": lambda x, alpha, beta: alpha * np.maximum(x, 0) + beta * np.maximum(-x, 0),
    "sqrt": lambda x: np.sqrt(_clip_to_domain(x)),
    "sum": lambda x, *args, **kwargs: sum(x) if isinstance(x, list) else np.sum(x, *args, **kwargs),
    "sum_largest": lambda x, k: np.sum(np.sort(np.ravel(x))[-k:]),
    "sum_squares": lambda x, axis=None: np.sum(np.square(x), axis=axis),
    "vdot": lambda x, y: np.sum(np.multiply(x, y)),
}
_NUMPY_FUNCTIONS_BY_ID = {
    id(getattr(cp, name)): function for name, function in _NUMPY_FUNCTIONS.items() if hasattr(cp, name)
}


def get_numpy_function(function: Callable) -> Callable | None:
    """The NumPy equivalent of one of cvxpy's functions, if there is one."""
    return _NUMPY_FUNCTIONS_BY_ID.get(id(function))


class NumericLoss(ProxyLoss):
    """Its `function` returns a number. An array replaces each expression, and NumPy replaces cvxpy's functions."""

    def __init__(self, loss: Callable) -> None:
        self._arrays: list[Array] = []
        super().__init__(loss)

    def update(self) -> None:
        """Copy the expressions' present values to their arrays."""
        for expression, array in zip(self.expressions, self._arrays):
            if expression.value is not None:
                array[...] = evaluate_expression(expression)

    def replace_expression(self, expression: cp.Expression) -> Array:
        self._arrays.append(np.ones(expression.shape, complex if expression.is_complex() else float))
        proxy = self._arrays[-1].view()
        proxy.flags.writeable = False  # `total = x; total += 1` leaves a variable as it was
        return proxy

    def replace_function(self, function: Callable) -> Callable:
        return get_numpy_function(function) or (lambda *args, **kwargs: evaluate_expression(function(*args, **kwargs)))
