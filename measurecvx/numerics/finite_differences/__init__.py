"""Derivatives of functions that have no exact ones.

`quadratic` fits second-order models around many points of a domain at once, and `one_sided` first-order ones.
`five_point` has the fourth-order rules, whose steps `fixed_step` chooses once for a family of functions, so that the
derivative is smooth across it, and `adaptive` chooses again at each point.
"""

from measurecvx.numerics.finite_differences.quadratic import Stencil, decompose_symmetric
from measurecvx.numerics.finite_differences.settings import STENCILS

__all__ = ["STENCILS", "Stencil", "decompose_symmetric"]
