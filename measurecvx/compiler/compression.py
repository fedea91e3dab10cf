"""Solving with a compressed likelihood, and bounding the compression error on the full data."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import cvxpy as cp
import numpy as np
from scipy.special import logsumexp

from measurecvx.arrays import BATCH_ENTRY_COUNT, Array, iterate_slices
from measurecvx.compiler.interpolation import Analytic, Rows, bound_row_sum
from measurecvx.compiler.settings import COMPRESSED_LIKELIHOOD
from measurecvx.compiler.split import SmoothPart, SplitObjective
from measurecvx.compiler.terms.logs import Logs
from measurecvx.compiler.trees import find_nodes
from measurecvx.expressions.leaves import LogIntegral
from measurecvx.kernels import Kernel
from measurecvx.kernels.function import FunctionKernel
from measurecvx.kernels.likelihoods.recognition import recognize_normal


@runtime_checkable
class Divisible(Protocol):
    """A log kernel that can be evaluated a few rows at a time, as every kernel that can be compressed must be."""

    def split_rows(self, weights: Array) -> Iterable[tuple[Kernel, Array]]:
        """Kernels with positive weights, whose weighted log-likelihoods add up to exactly this one's."""


@dataclass(frozen=True)
class CompressedLikelihood:
    """Σ `weights` · leaf is solved as Σ `compressed_weights` · log ∫`kernel`.

    `full_kernel` has all the rows. It is the leaf's own kernel, or a closed form that is within `row_error` of it.
    """

    leaf: LogIntegral
    weights: Array
    kernel: Kernel
    compressed_weights: Array
    full_kernel: Kernel
    row_error: float = 0.0

    def estimate_errors(self, atoms: Array, masses: Array, local_maxima: Array) -> tuple[float, float]:
        """What the full data add to the log-likelihood, and at most to the certificate at the atoms and maxima."""
        local_maxima = local_maxima[self._select_distinct(atoms, masses, local_maxima)]
        exact, compressed = (
            _evaluate_fit(kernel, weights, atoms, masses, local_maxima)
            for kernel, weights in ((self.full_kernel, self.weights), (self.kernel, self.compressed_weights))
        )
        return float(exact[0] - compressed[0]), self._add_row_error((exact[1:] - compressed[1:]).max(), masses)

    @property
    def is_provable(self) -> bool:
        """Whether `bound_errors` applies."""
        return self.kernel.domain.dim == 1 and isinstance(self.kernel, Analytic)

    def bound_errors(self, atoms: Array, masses: Array, tol: float) -> tuple[float, float]:
        """Like `estimate_errors`, but with a proved bound on what is added to the certificate on the whole interval."""
        logliks = []

        def generate_rows() -> Iterator[Rows]:
            for kernel, weights, sign in (
                (self.full_kernel, self.weights, 1),
                (self.kernel, self.compressed_weights, -1),
            ):
                for piece, piece_weights in _split_rows(kernel, weights):
                    log_marginals = _compute_log_marginals(piece, atoms, masses)[0]
                    logliks.append(sign * piece_weights @ log_marginals)
                    assert isinstance(piece, Analytic)
                    yield Rows(piece, sign * piece_weights, log_marginals)

        rows = generate_rows()
        domain = self.kernel.domain
        bound = bound_row_sum(
            rows, domain.lower[0], domain.upper[0], COMPRESSED_LIKELIHOOD.row_tolerance * tol / masses.sum()
        )
        for _ in rows:  # the log-likelihood needs every row, even if the bound failed early
            pass
        return float(sum(logliks)), self._add_row_error(bound, masses)

    def _add_row_error(self, certificate_error: float, masses: Array) -> float:
        """`row_error` enters each row's likelihood ratio twice, and its log-likelihood once."""
        return float(max(certificate_error, 0.0) + 4 * self.row_error * self.weights.sum() / masses.sum())

    def _select_distinct(self, atoms: Array, masses: Array, local_maxima: Array) -> Array:
        """Which maxima differ enough from the atoms, and from earlier maxima, to have an error of their own."""
        used = self.compressed_weights > 0
        logs = self.kernel.evaluate(np.vstack([atoms, local_maxima]))[:, used]
        logs -= logsumexp(logs[: len(atoms)], b=masses[:, None], axis=0) - np.log(self.compressed_weights[used])
        roots = np.exp((logs - logsumexp(logs, axis=1, keepdims=True)) / 2)
        is_duplicate = np.tril(roots @ roots.T > 1 - COMPRESSED_LIKELIHOOD.duplicate_distance, -1)
        return ~is_duplicate[len(atoms) :].any(axis=1)


def _evaluate_fit(kernel: Kernel, weights: Array, atoms: Array, masses: Array, local_maxima: Array) -> Array:
    """The weighted log-likelihood of a measure, then its certificate at the atoms, then at the local maxima."""
    total = np.zeros(1 + len(atoms) + len(local_maxima))
    for piece, piece_weights in _split_rows(kernel, weights):
        log_marginals, ratios = _compute_log_marginals(piece, atoms, masses)
        values = [np.atleast_1d(piece_weights @ log_marginals), ratios @ piece_weights]
        for batch in iterate_slices(len(local_maxima), BATCH_ENTRY_COUNT // piece.size):
            values.append(np.exp(piece.evaluate(local_maxima[batch]) - log_marginals) @ piece_weights)
        total += np.concatenate(values)
    return total


def _split_rows(kernel: Kernel, weights: Array) -> Iterable[tuple[Kernel, Array]]:
    assert isinstance(kernel, Divisible)
    return kernel.split_rows(weights)


def _compute_log_marginals(kernel: Kernel, atoms: Array, masses: Array) -> tuple[Array, Array]:
    """Each row's log marginal likelihood (m,), and the ratios (k, m) of the atoms' likelihoods to the marginals."""
    ratios = kernel.evaluate(atoms)
    maxima = ratios.max(axis=0)
    ratios -= maxima
    marginals = masses @ np.exp(ratios, out=ratios)
    ratios /= marginals
    return maxima + np.log(marginals), ratios


def _compress_leaf(leaf: LogIntegral, weights: Array) -> CompressedLikelihood | None:
    kernel = leaf.kernel
    row_error = 0.0
    if isinstance(kernel, FunctionKernel) and kernel.size >= COMPRESSED_LIKELIHOOD.min_recognized_row_count:
        kernel, row_error = recognize_normal(kernel, weights) or (kernel, 0.0)
    result = kernel.compress_rows(weights)
    return None if result is None else CompressedLikelihood(leaf, weights, *result, kernel, row_error)


def compress_likelihoods(
    split: SplitObjective, constraints: Sequence[cp.Constraint], known: Sequence[CompressedLikelihood]
) -> tuple[SplitObjective, list[CompressedLikelihood]]:
    """The split with each likelihood that is used nowhere else compressed. `known` ones are not computed again."""
    terms = []
    likelihoods = []
    for term in split.terms:
        leaf, (_, rows, _) = term.parts[0]
        if isinstance(leaf, LogIntegral) and len(term.parts) == 1 and isinstance(term.function, Logs):
            weights = np.bincount(rows, term.function.weights, leaf.size)
            compressed = next(
                (cached for cached in known if cached.leaf is leaf and np.array_equal(cached.weights, weights)), None
            )
            compressed = compressed or _compress_leaf(leaf, weights)
            other_leaves = (
                find_nodes([*constraints, *(node for node, _ in split.others)], LogIntegral) if compressed else []
            )
            if compressed and not any(other is leaf for other in other_leaves):
                used = np.flatnonzero(compressed.compressed_weights)
                selection = (np.arange(len(used)), used, np.ones(len(used)))
                term = SmoothPart(Logs(compressed.compressed_weights[used]), [(leaf, selection)], np.zeros(len(used)))
                likelihoods.append(compressed)
        terms.append(term)
    return replace(split, terms=terms), likelihoods
