"""cvxpy for problems whose unknown is a measure."""

import importlib
from typing import TYPE_CHECKING, Any

from measurecvx.discrete import Discrete
from measurecvx.domains import Ball, Box, Finite, Interval, Polytope, Simplex, Sphere
from measurecvx.expressions.convex import convex
from measurecvx.expressions.density import Density
from measurecvx.expressions.expected_supremum import sup_expect
from measurecvx.expressions.measure import Measure
from measurecvx.expressions.supremum import sup
from measurecvx.expressions.transport import transport_cost
from measurecvx.kernels import vectorized
from measurecvx.problem import Problem

if TYPE_CHECKING:
    from measurecvx import likelihoods, pk, plot
    from measurecvx.design import information
    from measurecvx.formulations.robust.worst_case import worst_case
    from measurecvx.loading import load_fit
    from measurecvx.mixtures import npmle

__all__ = [
    "Ball",
    "Box",
    "Density",
    "Discrete",
    "Finite",
    "Interval",
    "Measure",
    "Polytope",
    "Problem",
    "Simplex",
    "Sphere",
    "convex",
    "information",
    "likelihoods",
    "load_fit",
    "npmle",
    "pk",
    "plot",
    "sup",
    "sup_expect",
    "transport_cost",
    "vectorized",
    "worst_case",
]

# The module of each function that loads on first use.
_DEFERRED_FUNCTIONS = {
    "information": "design",
    "load_fit": "loading",
    "npmle": "mixtures",
    "worst_case": "formulations.robust.worst_case",
}


def __getattr__(name: str) -> Any:
    """The applications and the figures load on first use, which keeps the import quick."""
    if name in _DEFERRED_FUNCTIONS:
        return getattr(importlib.import_module(f"measurecvx.{_DEFERRED_FUNCTIONS[name]}"), name)
    if name in ("likelihoods", "pk", "plot"):
        return importlib.import_module(f"measurecvx.{name}")
    raise AttributeError(f"module 'measurecvx' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
