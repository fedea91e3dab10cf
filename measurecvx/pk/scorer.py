"""Computing log-likelihoods with a compiled model, in this thread or together with an executor's workers."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from measurecvx.arrays import Array, Indices, iterate_slices
from measurecvx.kernels.executors import check_deadline, choose_task_count, get_evaluation_settings, map_tasks
from measurecvx.numerics.linear_algebra import rank_within_groups
from measurecvx.pk.engine.program import CompiledModel
from measurecvx.pk.engine.simd import LANE_COUNT
from measurecvx.pk.settings import LIKELIHOOD
from measurecvx.pk.simulator import run_pairs, run_subjects


class _Task(NamedTuple):
    """`points` (n, dim), with a subject for each in `rows`, or with the subjects of every `stride`-th regimen."""

    points: Array
    rows: Indices | None = None
    first_regimen: int = 0
    stride: int = 1


@dataclass(frozen=True, eq=False)
class Scorer:
    """A `program` with the operations that one point takes for all subjects and for one. A worker receives it."""

    program: CompiledModel
    regimens: Indices
    operation_count: float
    row_operation_count: float

    def compute_scores(self, points: Array, rows: Indices | None) -> Array:
        """Compute every subject's log-likelihood (n, subject_count) at `points` (n, dim), or that (n, 1) of `rows`.

        Threads take batches from one queue. Each process gets one task, of interleaved batches, which cost alike.
        """
        executor = get_evaluation_settings().executor
        if executor is None:
            return self(_Task(points, rows))
        if rows is None:
            total = LANE_COUNT * -(-len(points) // LANE_COUNT) * self.operation_count
        else:
            total = len(points) * self.row_operation_count
        task_count = choose_task_count(total)
        if task_count == 1 or isinstance(executor, ThreadPoolExecutor):
            return self(_Task(points, rows), task_count)
        parts = self._split_columns(points, task_count) if rows is None else _split_pairs(points, rows, task_count)
        scores = np.empty((len(points), len(self.regimens) if rows is None else 1))
        results = map_tasks(executor, self, [task for _, task in parts], is_first_local=True)
        for (indices, task), result in zip(parts, results):
            scores[indices if task.stride == 1 else np.ix_(indices, self._select_subjects(task))] = result
        return scores

    def __call__(self, task: _Task, thread_count: int = 1) -> Array:
        points = task.points
        regimens = self.regimens
        if task.stride > 1:
            regimens = np.where(self._select_subjects(task), regimens // task.stride, -1)
        results = np.empty((len(points), len(regimens) if task.rows is None else 1))
        operation_count = self.operation_count / task.stride if task.rows is None else self.row_operation_count
        batch_count = thread_count * (1 + int(LIKELIHOOD.block_operation_count / operation_count / LANE_COUNT))
        for block in iterate_slices(len(points), LANE_COUNT * batch_count):
            check_deadline()
            if task.rows is None:
                run_subjects(self.program, regimens, points[block], results[block], thread_count)
            else:
                run_pairs(self.program, points[block], task.rows[block], results[block], thread_count)
        return results if task.stride == 1 else results[:, regimens >= 0]

    def _select_subjects(self, task: _Task) -> Array:
        return self.regimens % task.stride == task.first_regimen

    def _split_columns(self, points: Array, task_count: int) -> list[tuple[Indices, _Task]]:
        """Split the batches of `points` or the regimens, whichever are more, and then the others if workers remain."""
        batches = np.arange(len(points)) // LANE_COUNT
        batch_count = int(batches[-1]) + 1
        regimen_count = int(self.regimens.max()) + 1
        major = min(task_count, max(batch_count, regimen_count))
        minor = min(task_count // major, batch_count, regimen_count)
        group_count, stride = (major, minor) if batch_count >= regimen_count else (minor, major)
        groups = [np.flatnonzero(batches % group_count == group) for group in range(group_count)]
        return [(indices, _Task(points[indices], None, first, stride)) for indices in groups for first in range(stride)]


def _split_pairs(points: Array, rows: Indices, task_count: int) -> list[tuple[Indices, _Task]]:
    """Split between batches, each of which holds points of one subject, so that no further lanes are idle."""
    order = rows.argsort(kind="stable")
    ranks = rank_within_groups(rows[order])
    batches = np.cumsum(ranks % LANE_COUNT == 0) - 1
    groups = [order[batches % task_count == group] for group in range(min(task_count, batches[-1] + 1))]
    return [(indices, _Task(points[indices], rows[indices])) for indices in groups]
