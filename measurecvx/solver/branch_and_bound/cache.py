"""What one proof leaves for the next on the same domain and kernels, whatever its multipliers are."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from measurecvx.arrays import EPSILON, Array, Indices
from measurecvx.graph.separation import Separation
from measurecvx.solver.branch_and_bound.settings import CACHE


@dataclass(eq=False)
class RowModels:
    """The Taylor models of a separable term's rows on n boxes, which were computed for the multipliers `w`."""

    w: Array
    bounds: Array
    """(k, n) sums over the rows with the weights |w|: the rows that are left out, the size, and estimates."""
    stacks: list[tuple[Indices, Array]] = field(default_factory=list)
    """Some m rows, and their coefficients followed by their errors, (monomials + 1, n, m)."""

    @staticmethod
    def sum_stack(stack: Array, w: Array) -> Array:
        """The coefficients and the error (monomials + 1, n) of the sum of the rows of `stack`, with weights `w`."""
        sums = (stack.reshape(-1, len(w)) @ w).reshape(stack.shape[:2])
        sums[-1] = stack[-1] @ np.abs(w)
        return sums

    def compute_sums(self, w: Array, sum_count: int) -> Array:
        """The sums (`sum_count`, n) for the multipliers `w`: those of the stacks, followed by the bounds."""
        sums = np.zeros((sum_count, self.bounds.shape[1]))
        for rows, stack in self.stacks:
            sums[: len(stack)] += self.sum_stack(stack, w[rows])
        sums[-len(self.bounds) :] = self.bounds * (np.abs(w / self.w).max() * (1 + 4 * EPSILON))
        return sums


class RowTable:
    """The `RowModels` of one separable term, by box, for the rows `is_used` and the `shift` of those."""

    def __init__(self, is_used: Array, shift: Array, order: int, max_entry_count: int) -> None:
        self.is_used = is_used
        self.shift = shift
        self.order = order
        self._unused_memory = np.empty(max_entry_count)  # one block gets huge pages, which are faster to touch
        self._boxes: dict[bytes, tuple[RowModels, int]] = {}
        self._sums: dict[RowModels, Array] = {}
        """For the multipliers of the present proof."""
        self._w = shift[:0]

    def is_valid_for(self, w: Array, shift: Array, order: int) -> bool:
        if order != self.order or not np.array_equal(w != 0, self.is_used):
            return False
        return bool(np.abs(shift[self.is_used] - self.shift).max() <= CACHE.max_shift_change)

    def start_proof(self, w: Array, shift: Array) -> tuple[Array, Array, int]:
        """Restate the term with `w` and `shift` for the stored models.

        Return the equivalent multipliers, the table's shift, and the roundings by which the multipliers may be off.
        """
        self._sums = {}
        change = self.shift - shift
        self._w = w * np.exp(change)
        return self._w, self.shift, int(np.abs(change).max()) + 12

    def look_up_sums(self, corners: Array, sums: Array) -> Indices:
        """Fill the column of `sums` for each stored box among `corners` (n, 2·dim). Return the others' indices."""
        missing = []
        for index, key in enumerate(map(np.ndarray.tobytes, corners)):
            if key not in self._boxes:
                missing.append(index)
                continue
            models, position = self._boxes[key]
            if (model_sums := self._sums.get(models)) is None:
                model_sums = self._sums[models] = models.compute_sums(self._w, len(sums))
            sums[:, index] = model_sums[:, position]
        return np.array(missing, dtype=np.intp)

    def allocate_memory(self, entry_count: int) -> Array | None:
        """A vector of `entry_count` numbers for new models, or None beyond the memory limit."""
        if entry_count > len(self._unused_memory):
            return None
        memory, self._unused_memory = np.split(self._unused_memory, [entry_count])
        return memory

    def add_models(self, corners: Array, models: RowModels) -> None:
        self._boxes.update({row.tobytes(): (models, position) for position, row in enumerate(corners)})


@dataclass(frozen=True)
class Leaves:
    """n boxes of a branch-and-bound tree that have not been split."""

    lower: Array
    upper: Array
    parents: Array
    """(n, 2, dim) the corners of the boxes over which their log kernels are enclosed."""
    slacks: Array
    """(n,) an estimate of how far the function stays below the threshold on each."""

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, index: Array) -> Leaves:
        return Leaves(*(array[index] for array in vars(self).values()))

    @classmethod
    def concatenate(cls, parts: Sequence[Leaves]) -> Leaves:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts))))


@dataclass
class ProofCache:
    """The leaves of the last proof on one domain, and the rows' models on them.

    Any cover of the domain gives a valid proof. A table is valid for its kernel's `Separation` object, which the kernel
    discards whenever its graph changes.
    """

    leaves: Leaves | None = None
    success_count: int = 0
    failure_count: float = 0
    """The proofs since the last success that found a violation. It is infinite after one that could not finish."""
    max_leaf_count: int | None = None
    """Each proof only splits the leaves, so they are discarded once they far outnumber those of the first."""
    _tables: dict[Hashable, RowTable] = field(default_factory=dict)

    @property
    def uses_tables(self) -> bool:
        return self.leaves is not None and self.success_count >= CACHE.min_success_count

    def get_tables(self, terms: Sequence[tuple[Separation, Array, Array]], order: int) -> list[RowTable]:
        """A table for each of `terms`, which are (separation, w, shift). Any other table is discarded."""
        previous = self._tables
        self._tables = {}
        for index, (separation, w, shift) in enumerate(terms):
            if (table := previous.get((index, separation))) is None or not table.is_valid_for(w, shift, order):
                table = RowTable(w != 0, shift[w != 0], order, CACHE.max_table_entries // len(terms))
            self._tables[index, separation] = table
        return list(self._tables.values())

    def record_unfinished_proof(self) -> None:
        """Note that a proof failed or was not tried, so that no search is left to one until another succeeds."""
        self.failure_count = math.inf

    def record_proof(self, leaves: Leaves | None, is_proved: bool, is_refuted: bool) -> None:
        """Keep the `leaves` of a proof, or with None forget the last ones."""
        self.success_count += is_proved
        self.failure_count = 0 if is_proved else self.failure_count + (1 if is_refuted else math.inf)
        if leaves is not None and is_proved and self.max_leaf_count is None:
            self.max_leaf_count = int(CACHE.max_growth * len(leaves))
        if leaves is None or len(leaves) > (self.max_leaf_count or CACHE.max_leaf_count):
            leaves = self.max_leaf_count = None
            self._tables = {}
        self.leaves = leaves
