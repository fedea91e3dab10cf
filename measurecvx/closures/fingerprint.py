"""Fingerprints of data, which compare equal unless the data has changed."""

import operator
import zlib
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np

from measurecvx.arrays import iterate_slices
from measurecvx.closures.settings import CLOSURES

SCALAR_TYPES = (float, int, complex, str, bytes, type(None), np.generic)
# A prime, so that it does not resonate with the array's own rows. Being odd, it also shows a change of every sign.
_WORDS_PER_ROW = 1021


class ItemList(list):
    """The items of a container. They match another's if they are the same objects or equal numbers."""

    def __ne__(self, other: Any) -> bool:
        if len(self) != len(other):
            return True
        if all(map(operator.is_, self, other)):
            return False
        return any(compute_fingerprint(left) != compute_fingerprint(right) for left, right in zip(self, other))


@dataclass(frozen=True, eq=False)
class _Identity:
    value: Any

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def compute_fingerprint(value: Any) -> Any:
    """Fingerprint an array or a scalar by its value, and anything else by its identity."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OT":
            return ItemList(value.ravel().tolist())
        parts = (value.data, np.ma.getmaskarray(value)) if isinstance(value, np.ma.MaskedArray) else (value,)
        return value.shape, [_compute_checksum(np.asarray(part).ravel("K").view(np.uint8)) for part in parts]
    if isinstance(value, ItemList):
        return value
    if isinstance(value, SCALAR_TYPES):
        return "nan" if value != value else value
    return _Identity(value.__func__ if isinstance(value, MethodType) else value)


def _compute_checksum(data: np.ndarray) -> int:
    """Lay many bytes out as a table of words, whose sums by rows and by columns show any edit of up to three."""
    if len(data) < CLOSURES.min_summed_byte_count:
        return zlib.crc32(data.data)
    table = data[: len(data) - len(data) % (8 * _WORDS_PER_ROW)].view(np.uint64).reshape(-1, _WORDS_PER_ROW)
    column_sums = np.zeros(_WORDS_PER_ROW, dtype=np.uint64)
    row_sums = np.empty(len(table), dtype=np.uint64)
    for block in iterate_slices(len(table), CLOSURES.block_row_count):
        column_sums += np.add.reduce(table[block], 0)
        np.add.reduce(table[block], 1, out=row_sums[block])
    return zlib.crc32(b"".join(part.tobytes() for part in (column_sums, row_sums, data[table.nbytes :])))
