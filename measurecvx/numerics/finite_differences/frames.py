"""The axes along which a function of a vector, or of symmetric matrices, is differentiated."""

import numpy as np

from measurecvx.arrays import EPSILON, Array
from measurecvx.numerics.fixed_draws import make_fixed_generator


class DifferenceFrame:
    """The coordinate axes at a vector u. `units` is the size of u along each.

    Many formulas are finite but invalid past zero. So a stencil wider than `max_centred_steps` follows `signs`.
    """

    def __init__(self, u: Array) -> None:
        self.units = np.where(u == 0, np.abs(u).max() or 1.0, np.abs(u))
        self.max_centred_steps = np.abs(u)
        self.signs = np.where(u < 0, -1, 1)

    def to_vectors(self, components: Array) -> Array:
        """The changes of u that have these `components` in the frame, along the last axis."""
        return components

    def to_coordinates(self, changes: Array) -> Array:
        return changes

    def to_derivatives(self, gradient: Array) -> Array:
        """The derivative along each axis."""
        return gradient

    def to_gradient(self, derivatives: Array) -> Array:
        return derivatives

    def make_noise_direction(self, steps: Array) -> Array:
        """A change of u by about its own size, or by a hundred `steps`, away from zero and along every axis."""
        fractions = make_fixed_generator().uniform(0.5, 1, len(steps))
        return self.to_vectors(fractions * np.where(self.signs < 0, -1, 1) * np.maximum(self.units, 100 * steps))


class SymmetricFrame(DifferenceFrame):
    """Axes that keep the matrices in u symmetric, and follow their eigenvectors, so that no digits are lost."""

    def __init__(self, u: Array, order: int) -> None:
        matrices = u.reshape(-1, order, order)
        root = np.sqrt(np.abs(matrices.diagonal(axis1=1, axis2=2)))
        root = np.where(root > 0, root, np.where(root.any(), root.max(), 1.0))[:, :, None]
        eigenvalues, axes = np.linalg.eigh(matrices / root / root.swapaxes(1, 2))
        self._basis = root * axes
        self._inverse = (axes / root).swapaxes(1, 2)
        self._i, self._j = np.triu_indices(order)
        self._entries = np.where(self._i == self._j, 1.0, 2.0)
        eigenvalues = np.sqrt(np.maximum(np.abs(eigenvalues), EPSILON))
        self.units = (eigenvalues[:, self._i] * eigenvalues[:, self._j]).ravel()
        self.max_centred_steps = self.units
        self.signs = np.zeros(len(self.units), dtype=np.intp)

    def _unpack(self, packed: Array, side: Array, factors: Array | float = 1.0) -> Array:
        matrices = np.zeros((*packed.shape[:-1], *side.shape))
        entries = packed.reshape(*matrices.shape[:-2], -1) / factors
        matrices[..., self._i, self._j] = matrices[..., self._j, self._i] = entries
        matrices = side @ matrices @ side.swapaxes(1, 2)
        return ((matrices + matrices.swapaxes(-1, -2)) / 2).reshape(*packed.shape[:-1], -1)

    def _pack(self, flat: Array, side: Array, factors: Array | float = 1.0) -> Array:
        matrices = side @ flat.reshape(*flat.shape[:-1], *side.shape) @ side.swapaxes(1, 2)
        entries = (matrices[..., self._i, self._j] + matrices[..., self._j, self._i]) / 2
        return (entries * factors).reshape(*flat.shape[:-1], -1)

    def to_vectors(self, components: Array) -> Array:
        return self._unpack(components, self._basis)

    def to_coordinates(self, changes: Array) -> Array:
        return self._pack(changes, self._inverse)

    def to_derivatives(self, gradient: Array) -> Array:
        return self._pack(gradient, self._basis.swapaxes(1, 2), self._entries)

    def to_gradient(self, derivatives: Array) -> Array:
        return self._unpack(derivatives, self._inverse.swapaxes(1, 2), self._entries)
