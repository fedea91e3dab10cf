"""Problems whose worst cases and suprema have an exact cone program."""

from collections.abc import Sequence

from measurecvx.expressions.leaves import Functional
from measurecvx.expressions.supremum import SupremumLeaf
from measurecvx.expressions.worst_case import Ambiguity


def may_have_exact_form(leaves: Sequence[Functional]) -> bool:
    """Whether `leaves` are only suprema, and worst cases over different measures."""
    measures = [leaf.measure for leaf in leaves if isinstance(leaf, Ambiguity)]
    has_known_leaves = all(type(leaf) in (Ambiguity, SupremumLeaf) for leaf in leaves)
    return bool(leaves) and has_known_leaves and len(set(measures)) == len(measures)
