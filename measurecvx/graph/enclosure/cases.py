"""Case splits at a kink or a jump that crosses a box obliquely, so that no split along an axis can remove it.

Each box is enclosed twice, once for each sign of one switching function. The function is smooth in each case, and the
sign becomes a constraint on the box.
"""

import numpy as np

from measurecvx.arrays import Array
from measurecvx.graph.enclosure.monomials import Monomial
from measurecvx.graph.enclosure.taylor_model import TaylorModel


class CaseSplit:
    """Counts the oblique, undecided switching functions on each of n boxes.

    If `is_paired`, the second half of the boxes repeats the first. The first such function of each pair is then taken
    to be nonnegative in the first half, and nonpositive in the second.
    """

    def __init__(self, box_count: int, is_paired: bool) -> None:
        self.oblique_counts = np.zeros(box_count, dtype=np.intp)
        self._signs = np.repeat([1.0, -1.0], box_count // 2) if is_paired else None
        self._terms: dict[Monomial, Array] = {(): np.zeros(box_count)}
        self._error = np.zeros(box_count)

    def assume_signs(self, switching: TaylorModel, is_undecided: Array) -> Array | float:
        """The sign that each entry of `switching` is assumed to have, shaped like `is_undecided`, or zero."""
        count = len(self.oblique_counts)
        shape = (count, *is_undecided.shape[1:])

        def flatten(array: Array) -> Array:
            return np.broadcast_to(array, shape).reshape(count, -1)

        linear_terms = [array for monomial, array in switching.terms.items() if len(monomial) == 1]
        if len(linear_terms) < 2:
            return 0.0
        is_oblique = flatten(
            is_undecided & (sum(array != 0 for array in linear_terms) > 1) & np.isfinite(switching.size)
        )
        is_first = (self.oblique_counts == 0) & is_oblique.any(axis=1)
        self.oblique_counts += is_oblique.sum(axis=1)
        if self._signs is None or not (pairs := np.flatnonzero(is_first[: count // 2])).size:
            return 0.0
        # Both cases of a pair use the first one's choice, so that together they cover the box.
        indices = (np.r_[pairs, pairs + count // 2], np.tile(is_oblique[pairs].argmax(axis=1), 2))
        box_signs = self._signs[indices[0]]
        for monomial, array in switching.terms.items():
            self._terms.setdefault(monomial, np.zeros(count))[indices[0]] = -box_signs * flatten(array)[indices]
        self._error[indices[0]] = flatten(switching.error)[indices]
        signs = np.zeros(is_oblique.shape)
        signs[indices] = box_signs
        return signs.reshape(shape)

    def get_constraints(self) -> TaylorModel:
        """A model (n,) of a function that is nonpositive wherever the assumptions hold."""
        return TaylorModel.from_terms(self._terms, self._error, self._error)
