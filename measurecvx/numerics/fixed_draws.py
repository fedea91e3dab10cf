"""Pseudo-random numbers that are constants of the program."""

import numpy as np


def make_fixed_generator() -> np.random.Generator:
    """Return a generator that always gives the same numbers, for grids, hashes and test points in general position.

    Those belong to a domain or a kernel, which exists before any solve and is shared by all. A search's random choices
    come from the generator of its `Run` instead, which derives from `seed=`.
    """
    return np.random.default_rng(0)
