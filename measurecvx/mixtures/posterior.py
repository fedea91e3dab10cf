"""The distribution of each subject's parameter, given the prior and the subject's data."""

import operator
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from measurecvx.arrays import EPSILON, Array, Indices, fill_masked, iterate_slices, make_read_only
from measurecvx.discrete import Discrete, read_quantile_levels
from measurecvx.kernels import Kernel
from measurecvx.kernels.likelihoods.closed_form import ClosedFormKernel
from measurecvx.mixtures.settings import POSTERIOR


class Posterior:
    """One distribution for each subject, on the atoms of `prior`. `posterior[i]` is subject i's, as an `mc.Discrete`.

    Results have a first axis of subjects. A subject who has zero weight in the fit, and zero likelihood at every atom,
    has NaN for each result and −1 for its label. `subjects` has the likelihood's identifiers, or else row indices.
    """

    def __init__(
        self, prior: Discrete, kernel: Kernel, is_excluded: Array | bool = False, subjects: Any = None
    ) -> None:
        self.prior = prior
        self.subjects = np.arange(kernel.size) if subjects is None else subjects
        self._kernel = kernel
        self._points = kernel.domain.read_points(prior.atoms)
        self._probabilities: Array | None = None
        self._shifts = np.full(kernel.size, np.finfo(float).min)
        self._totals = np.zeros(kernel.size)
        for atoms in self._split_atoms(np.arange(len(self._points))):
            logs = self._compute_log_joint(atoms)
            shifts = np.maximum(self._shifts, logs.max(axis=0))
            logs -= shifts
            self._totals = self._totals * np.exp(self._shifts - shifts) + np.exp(logs, out=logs).sum(axis=0)
            self._shifts = shifts
        if (is_impossible := (self._totals == 0) & ~np.asarray(is_excluded)).any():
            raise ValueError(
                f"Subject {self.subjects[is_impossible.argmax()]} has zero likelihood at every atom of the prior, so "
                "it has no posterior. Check its data."
            )
        self._totals[self._totals == 0] = np.nan
        if len(logs) == len(self._points):
            self._probabilities = make_read_only(np.divide(logs, self._totals, out=logs))

    def __len__(self) -> int:
        return self._kernel.size

    def __repr__(self) -> str:
        atom_count = len(self._points)
        subjects = f"{len(self):,} subject{'s' * (len(self) != 1)}"
        return f"Posterior of {subjects} on {atom_count:,} atom{'s' * (atom_count != 1)}"

    def __getitem__(self, subject: int) -> Discrete:
        if not -len(self) <= operator.index(subject) < len(self):
            raise IndexError(f"There is no subject {subject}: the {len(self):,} subjects are counted from zero.")
        index = operator.index(subject) % len(self)
        if np.isnan(self._totals[index]):
            raise ValueError(f"Subject {index} has zero likelihood at every atom of the prior, so it has no posterior.")
        if self._probabilities is None and isinstance(self._kernel, ClosedFormKernel):
            return Posterior(self.prior, self._kernel.take_rows(slice(index, index + 1)))[0]
        weights = np.concatenate([block[:, index].copy() for _, block in self._iterate_probabilities()])
        return Discrete(self.prior.atoms, weights, self.prior.names)

    def __iter__(self) -> Iterator[Discrete]:
        return map(self.__getitem__, range(len(self)))

    @cached_property
    def weights(self) -> Array:
        """The probability (m, k) of each atom for each subject."""
        if self._probabilities is None:
            table = np.empty((len(self._points), len(self)))
            for atoms, block in self._iterate_probabilities():
                table[atoms] = block
            self._probabilities = make_read_only(table)
        return self._probabilities.T

    @property
    def log_marginal(self) -> Array:
        """Each subject's log-likelihood (m,) under the prior, which is -inf if it is zero at every atom."""
        return np.where(np.isnan(self._totals), -np.inf, self._shifts + np.log(self._totals))

    def to_frame(self) -> Any:
        """A pandas data frame, indexed by subject, with each coordinate's mean and sd, and then `log_marginal`."""
        return build_subject_table(self, self.prior.names)

    def expect(self, g: Callable[[Any], ArrayLike]) -> Array:
        """Each subject's expectation of `g`, a function of one point."""
        return self._average_values(np.array([fill_masked(g(atom)) for atom in self.prior.atoms], dtype=float))

    def mean(self) -> Array:
        """Each subject's mean, of shape (m,) or (m, d)."""
        return self._average_values(self.prior.atoms)

    def sd(self) -> Array:
        """Each subject's standard deviation, for each coordinate."""
        means = self._average_values(self._points).T
        extents = np.ptp(self._points, axis=0)
        scales = np.where(extents > 0, extents, 1.0)
        variances = np.zeros(means.shape)
        for atoms, block in self._iterate_probabilities():
            for point, probabilities in zip(self._points[atoms], block):
                variances += probabilities * ((point[:, None] - means) / scales[:, None]) ** 2
        return self._kernel.domain.to_user_points(np.sqrt(variances).T * scales)

    def quantile(self, q: ArrayLike) -> Array:
        """The smallest value at which each subject's distribution function reaches `q`, for each coordinate.

        Several levels give shape (m, levels), or (m, levels, d).
        """
        levels = read_quantile_levels(q)
        # A level of zero needs a positive probability, and a sum may be below its level by rounding.
        thresholds = np.maximum(levels * (1 - len(self._points) * EPSILON), 5e-324).reshape(-1, 1)
        quantiles = np.full((self._points.shape[1], len(thresholds), len(self)), np.nan)
        for coordinate, result in zip(self._points.T, quantiles):
            cumulative = np.zeros(len(self))
            for atoms, block in self._iterate_probabilities(np.argsort(coordinate, kind="stable")):
                for value, probabilities in zip(coordinate[atoms], block):
                    result[((cumulative < thresholds) | (levels.reshape(-1, 1) == 1)) & (probabilities > 0)] = value
                    cumulative += probabilities
        return quantiles.T.reshape(len(self), *levels.shape, *self.prior.atoms.shape[1:])

    def labels(self) -> Indices:
        """The index of each subject's most probable atom."""
        labels = np.full(len(self), -1)
        maxima = np.zeros(len(self))
        for atoms, block in self._iterate_probabilities():
            for atom, probabilities in zip(atoms, block):
                labels[probabilities > maxima] = atom
                np.fmax(maxima, probabilities, out=maxima)
        return labels

    def _average_values(self, values: Array) -> Array:
        total = np.zeros((len(self), *values.shape[1:]))
        for atoms, block in self._iterate_probabilities():
            total += np.tensordot(block.T, values[atoms], axes=1)
        return total

    def _split_atoms(self, atoms: Indices) -> Iterator[Indices]:
        return (atoms[block] for block in iterate_slices(len(atoms), POSTERIOR.block_entry_count // len(self)))

    def _compute_log_joint(self, atoms: Indices) -> Array:
        """Compute the logarithm (n, m) of prior times likelihood at the indices `atoms` (n,)."""
        logs = self._kernel.evaluate(self._points[atoms])
        logs += np.log(self.prior.weights[atoms, None])
        return logs

    def _iterate_probabilities(self, order: Indices | None = None) -> Iterator[tuple[Indices, Array]]:
        """Yield blocks (n,) of the atoms' indices, in `order`, each with its probabilities (n, m)."""
        if self._probabilities is None:
            self._kernel.check_unchanged()
        for atoms in self._split_atoms(np.arange(len(self._points)) if order is None else order):
            if self._probabilities is not None:
                yield atoms, self._probabilities[atoms]
                continue
            logs = self._compute_log_joint(atoms)
            logs -= self._shifts
            yield atoms, np.divide(np.exp(logs, out=logs), self._totals, out=logs)


def build_subject_table(posterior: Any, names: tuple[str, ...]) -> Any:
    """Tabulate the means, standard deviations and `log_marginal` of a `posterior`, whose coordinates have `names`."""
    import pandas as pd

    columns: dict[str, Array] = {}
    for suffix, values in (("mean", posterior.mean()), ("sd", posterior.sd())):
        columns |= {f"{name}_{suffix}": row for name, row in zip(names, np.atleast_2d(values.T))}
    columns["log_marginal"] = posterior.log_marginal
    return pd.DataFrame(columns, pd.Index(list(posterior.subjects), name="subject"))
