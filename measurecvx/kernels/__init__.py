"""Calling, batching and enclosing a function of one point."""

from measurecvx.kernels import restriction  # noqa: F401  (it implements `Domain.restrict`)
from measurecvx.kernels.base import Kernel, KernelSource
from measurecvx.kernels.builtin import Indicator, One, Outer, Power
from measurecvx.kernels.executors import (
    DeadlineExceededError,
    check_deadline,
    evaluation_context,
    get_worker_count,
    map_tasks,
)
from measurecvx.kernels.function import as_kernel, vectorized

__all__ = [
    "DeadlineExceededError",
    "Indicator",
    "Kernel",
    "KernelSource",
    "One",
    "Outer",
    "Power",
    "as_kernel",
    "check_deadline",
    "evaluation_context",
    "get_worker_count",
    "map_tasks",
    "vectorized",
]
