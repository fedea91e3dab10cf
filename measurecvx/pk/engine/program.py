"""The Python side of the engine: it compiles a model's functions, lays out memory, and runs tasks without the GIL."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.kernels.executors import run_on_threads
from measurecvx.pk.engine import collocation, exponential, extrapolation, integration, layout, series, steady_state
from measurecvx.pk.engine.compilation import compile_function, compile_source
from measurecvx.pk.engine.events import run_tasks
from measurecvx.pk.engine.layout import CONTEXT, FIELD_INDICES, FIELD_TYPES, INTEGERS, VECTORS
from measurecvx.pk.engine.scoring import score_subject
from measurecvx.pk.engine.simd import VECTOR_BYTES

_CALL_FIELDS = [
    FIELD_INDICES[name]
    for name in (
        "points", "point_indices", "subjects", "tasks", "results", "batch_counter", "task_count", "point_stride",
        "subject_stride", "evaluation_count", "claimed_batch",
    )
]  # fmt: skip
_MISSING_PART = FIELD_INDICES["missing_part"]
_PARTS = {
    function.__name__: function
    for function in (
        integration.integrate,
        extrapolation.take_extrapolation_step,
        series.sum_series,
        collocation.collocate,
        exponential.exponentiate,
        steady_state.solve_steady_state,
    )
}


@dataclass(frozen=True, eq=False)
class CompiledModel:
    """A model on a study. It holds no address until it runs, so it can be pickled, and threads can share it.

    Attributes:
        sources: Of the generated functions. With one named `sd`, the results are log-likelihoods.
        values: The numbers and arrays of the context.
        vector_counts: The sizes of the buffers that depend on the model or the study. All keys are those of `layout`.
    """

    sources: Mapping[str, str]
    values: Mapping[str, Any]
    vector_counts: Mapping[str, int]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def run(
        self,
        points: Array,
        point_indices: Indices,
        subjects: Indices,
        tasks: Indices,
        results: Array,
        is_spread: bool,
        thread_count: int = 1,
    ) -> int:
        """Run `tasks` (k, TASK_SIZE) at `points` (n, parameter_count), and write to the contiguous `results` (n, m).

        If `is_spread`, each subject has its own columns of `results`. Otherwise each starts at column 0. Return how
        often `derivatives` was called, each time for all lanes.
        """
        indices = [np.ascontiguousarray(array, dtype=np.int64) for array in (point_indices, subjects, tasks)]
        arrays = [np.ascontiguousarray(points, dtype=float), *indices, results, np.zeros(1, dtype=np.int64)]
        entry_point = self._entry_point

        def run_batches() -> int:
            try:
                context, workspace = self._idle_contexts.pop()
            except IndexError:
                context, workspace = self._allocate_context()
            # The closure holds `arrays`, since a thread may outlive a caller that is interrupted.
            context[_CALL_FIELDS] = *map(_get_address, arrays), len(tasks), results.shape[1], is_spread, 0, -1
            entry_point(_get_address(context))
            while index := context[_MISSING_PART]:
                context[index] = compile_function(_PARTS[list(FIELD_INDICES)[index]], (CONTEXT, VECTORS, VECTORS))
                context[_MISSING_PART] = 0
                entry_point(_get_address(context))
            evaluation_count = int(context[FIELD_INDICES["evaluation_count"]])
            self._idle_contexts.append((context, workspace))
            return evaluation_count

        return sum(run_on_threads(run_batches, thread_count))

    @cached_property
    def _idle_contexts(self) -> list[tuple[Array, list[Array]]]:
        return []

    @cached_property
    def _entry_point(self) -> Any:
        return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(compile_function(run_tasks, (CONTEXT,)))

    @cached_property
    def _function_addresses(self) -> dict[str, int]:
        addresses = {name: compile_source(text, layout.MODEL_FUNCTION_ARGUMENTS) for name, text in self.sources.items()}
        addresses |= {name: -FIELD_INDICES[name] for name in _PARTS}
        if "sd" in self.sources:
            addresses["score"] = compile_function(score_subject, (CONTEXT, INTEGERS, VECTORS))
        return addresses

    def _allocate_context(self) -> tuple[Array, list[Array]]:
        """Return a context, and the arrays that it points to."""
        context = np.zeros(len(FIELD_TYPES), dtype=np.int64)
        arrays = []
        for name, value in {**self.values, **self._function_addresses}.items():
            if isinstance(value, np.ndarray):
                arrays.append(np.ascontiguousarray(value, dtype=np.int64 if FIELD_TYPES[name] == INTEGERS else float))
                value = _get_address(arrays[-1])
            context.view(float if isinstance(value, float) else np.int64)[FIELD_INDICES[name]] = value
        size = self.values["state_count"]
        counts = {
            **self.vector_counts,
            **dict.fromkeys(("clock", "step_size", "has_diverged"), 1),
            # A generated function reads `input_rates` as the continuation of `state`.
            **dict.fromkeys(("state", "input_rates", "peaks", "steady_state_estimate"), size),
            "propagation_workspace": max(
                method.count_workspace_vectors(size) for method in (integration, extrapolation, exponential)
            ),
            "steady_state_workspace": steady_state.count_workspace_vectors(size),
        }
        workspace = np.zeros((sum(counts.values()) + 1) * VECTOR_BYTES, dtype=np.uint8)
        address = -(-_get_address(workspace) // VECTOR_BYTES) * VECTOR_BYTES
        for name, count in counts.items():
            context[FIELD_INDICES[name]] = address
            address += count * VECTOR_BYTES
        return context, [*arrays, workspace]


def _get_address(array: Array) -> int:
    return array.ctypes.data
