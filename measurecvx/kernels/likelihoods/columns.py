"""Columns of data from lists, NumPy, pandas or Polars, read by position, with errors that name the row."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from measurecvx.arrays import Array, Indices, fill_masked, is_missing


def read_numbers(values: Any, name: str) -> Array:
    """Copy `values` to a float array with NaN for each missing entry. Errors call the argument `name`."""
    values = fill_masked(list(values) if isinstance(values, Iterator) else values)
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"The rows of {name} have different lengths.") from None
    if array.dtype.kind not in "biuf":
        entries = np.asarray(values, dtype=object).ravel().tolist() if array.dtype.kind in "US" else array.flat
        entries = [np.nan if is_missing(entry) else entry for entry in entries]
        for index, entry in enumerate(entries):
            if array.dtype.kind in "cmM" or isinstance(entry, str | bytes | complex) or not hasattr(entry, "__float__"):
                location = f"row {index * len(array) // array.size} is" if array.ndim else "it is"
                raise TypeError(f"{name} must hold real numbers, but {location} {entry!r:.60}.")
        array = np.reshape(np.array(entries, dtype=float), array.shape)
    if not array.size:
        raise ValueError(f"{name} is empty. Give it at least one row.")
    return np.array(array, dtype=float)


def read_column(values: Any, name: str) -> Array:
    """Read `values` as one number, of shape (), or as one for each row. Errors call the argument `name`."""
    array = read_numbers(values, name)
    if array.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must be a number or a single column, not an array of shape {array.shape}.")
    return array.reshape(array.shape[:1])


def get_row_count(**columns: Array) -> int:
    """Return the length that all `columns` have. A scalar is compatible with any length."""
    lengths = {name: len(array) for name, array in columns.items() if array.ndim}
    first, count = next(iter(lengths.items()), ("", 1))
    for name, length in lengths.items():
        if length != count:
            raise ValueError(f"{first} has {count:,} rows, but {name} has {length:,}. They must have the same length.")
    return count


def check_rows(is_valid: Array, values: Array, name: str, rule: str) -> None:
    """Raise "`name` must `rule`" with the first entry of `values` at which `is_valid` is false."""
    if is_valid.all():
        return
    index = tuple(np.argwhere(~is_valid)[0])
    value = np.broadcast_to(values, is_valid.shape)[index]
    text = "missing (NaN)" if np.isnan(value) else f"{value:.15g}"
    raise ValueError(f"{name} must {rule}, but {f'row {index[0]}' if index else 'it'} is {text}.")


def check_counts(values: Array, name: str) -> None:
    """Raise unless `values`, which errors call `name`, are nonnegative integers."""
    is_count = (values >= 0) & (values < np.inf) & (values == np.floor(values))
    check_rows(is_count, values, name, "be a whole number, zero or more")


def factorize_labels(labels: Any, name: str) -> tuple[Indices, Array]:
    """Return each row's index among the distinct `labels`, and those labels, in order of first appearance."""
    labels = fill_masked(labels)
    array = np.asarray(labels) if hasattr(labels, "__array__") else np.array(labels, dtype=object)
    if array.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must be a single column, not an array of shape {array.shape}.")
    entries = array.ravel().tolist()
    indices = {label: index for index, label in enumerate(dict.fromkeys(entries))}
    if any(map(is_missing, indices)):
        raise ValueError(f"{name} is missing in row {list(map(is_missing, entries)).index(True)}.")
    codes = np.fromiter(map(indices.__getitem__, entries), np.intp, len(entries))
    return codes.reshape(array.shape[:1]), array.ravel()[np.unique(codes, return_index=True)[1]]
