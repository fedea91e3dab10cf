"""The interface of a likelihood that needs no domain from the user."""

from abc import abstractmethod
from typing import Self

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.domains import Domain
from measurecvx.kernels import KernelSource


class DefaultDomainLikelihood(KernelSource):
    """A likelihood that derives a domain from its data."""

    @property
    def limits(self) -> tuple[float, float]:
        """The range of the parameter, beyond which no domain is widened."""
        return -np.inf, np.inf

    @abstractmethod
    def __len__(self) -> int:
        """The number of subjects."""

    @abstractmethod
    def build_domain(self, weights: Array, margin: float) -> Domain:
        """Build a domain that contains the unconstrained optimum for `weights`, plus `margin` standard errors."""

    @abstractmethod
    def take_rows(self, rows: Indices | slice) -> Self:
        """Return the likelihood of `rows` alone."""
