"""The sets that measures live on."""

from measurecvx.domains.ball import Ball
from measurecvx.domains.base import Chart, Domain
from measurecvx.domains.box import Box, Interval
from measurecvx.domains.finite import Finite
from measurecvx.domains.polytope import Polytope
from measurecvx.domains.product import Product
from measurecvx.domains.simplex import Simplex
from measurecvx.domains.sphere import Sphere

__all__ = ["Ball", "Box", "Chart", "Domain", "Finite", "Interval", "Polytope", "Product", "Simplex", "Sphere"]
