"""Tuning parameters of copying a function and of watching its data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ClosureSettings:
    max_copied_length: int = 256
    """A longer container is data, and is not searched for functions to copy."""
    max_depth: int = 12
    """Objects that are more references away from the function are not watched."""
    max_searched_length: int = 10_000
    """The items of a longer list are compared, but not searched for more state."""
    max_keyed_length: int = 256
    """A longer dictionary is a table, and is watched as a whole rather than key by key."""
    min_summed_byte_count: int = 2**20
    """From this size an array is summed before its checksum is taken, which is three times as fast."""
    block_row_count: int = 128
    """Rows of the summed table in a block, of about a megabyte, which stays in the cache for its second sum."""


CLOSURES = ClosureSettings()
