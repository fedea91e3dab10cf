"""Where kernels are evaluated, and until when."""

import contextlib
import contextvars
import functools
import os
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import (
    FIRST_EXCEPTION,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from dataclasses import dataclass
from typing import Any

from measurecvx.kernels.serialization import CacheMiss, Payload, PayloadCache, acquire_function, serialize


@dataclass(frozen=True)
class ExecutorSettings:
    poll_seconds: float = 1.0
    """How often a wait for tasks checks that the cluster still has workers."""
    seconds_without_workers: float = 20.0
    """Dask keeps tasks for ever when no worker is left. It restarts a dead worker well within this time."""
    max_inline_bytes: int = 2**12
    """A pickle up to this size goes with every task, which costs less than the round trip of a cache miss."""
    thread_operation_count: float = 1e5
    """The least work of a task that repays waking a thread: about 0.1 ms."""
    process_operation_count: float = 1.5e6
    """The same for a round trip to another process."""
    cluster_operation_count: float = 2e7
    """The same for a round trip through Dask's scheduler."""


EXECUTOR_SETTINGS = ExecutorSettings()


class DeadlineExceededError(Exception):
    """The deadline passed while a kernel was being evaluated."""


@dataclass(frozen=True)
class EvaluationSettings:
    executor: Executor | None = None
    workers: int = 1
    deadline: float | None = None
    payloads: PayloadCache | None = None


_SETTINGS = contextvars.ContextVar("evaluation", default=EvaluationSettings())  # noqa: B039
get_evaluation_settings = _SETTINGS.get


@contextlib.contextmanager
def evaluation_context(executor: Any = None, deadline: float | None = None) -> Iterator[None]:
    """Within this block, kernels run on the `executor`, and raise `DeadlineExceededError` after the `deadline`.

    The executor is a `concurrent.futures.Executor` or a Dask client. The deadline is a reading of `time.monotonic()`.
    """
    executor = None if executor is None else _as_executor(executor)
    workers = 1 if executor is None else get_worker_count(executor)
    token = _SETTINGS.set(EvaluationSettings(executor, workers, deadline, PayloadCache()))
    try:
        yield
    finally:
        _SETTINGS.reset(token)


def check_deadline() -> None:
    deadline = get_evaluation_settings().deadline
    if deadline is not None and time.monotonic() > deadline:
        raise DeadlineExceededError


def get_worker_count(executor: Any) -> int:
    """How many tasks the executor runs at once. No public interface tells, so this can be a guess."""
    count = _count_dask_threads(_as_executor(executor)) or getattr(executor, "_max_workers", None)
    return count or os.cpu_count() or 1


def choose_task_count(operation_count: float) -> int:
    """Choose how many of the context's workers share this much work. With one, the executor would only add a delay."""
    context = get_evaluation_settings()
    if context.executor is None:
        return 1
    if isinstance(context.executor, ThreadPoolExecutor):
        min_operation_count = EXECUTOR_SETTINGS.thread_operation_count
    elif _get_dask_client(context.executor) is None:
        min_operation_count = EXECUTOR_SETTINGS.process_operation_count
    else:
        min_operation_count = EXECUTOR_SETTINGS.cluster_operation_count
    return max(1, min(context.workers, int(operation_count / min_operation_count)))


def map_tasks(executor: Any, function: Callable, items: Iterable, *, is_first_local: bool = False) -> list:
    """`[function(item) for item in items]`, with one task an item if there is an executor.

    `function` may be a closure. Within an `evaluation_context`, one function object is pickled and sent only once. If
    `is_first_local`, this thread computes the first item while the workers compute the others.
    """
    if executor is None:
        return [function(item) for item in items]
    executor = _as_executor(executor)
    items = list(items)
    local_calls = [functools.partial(function, items.pop(0))] if is_first_local else []
    if isinstance(executor, ThreadPoolExecutor):
        return _run_tasks(executor, _call_with_timeout, [(function, item) for item in items], local_calls)
    payload = (get_evaluation_settings().payloads or PayloadCache()).get_payload(function)
    pickled_items = [serialize(item) for item in items]

    def make_task(pickled_item: bytes) -> tuple[str, Any, bytes]:
        if len(payload.data) <= EXECUTOR_SETTINGS.max_inline_bytes:
            return payload.digest, payload.data, pickled_item
        if not payload.carrier_count:
            return payload.digest, None, pickled_item
        payload.carrier_count -= 1
        return payload.digest, _upload_payload(executor, payload), pickled_item

    results = _run_tasks(executor, _call_cached, list(map(make_task, pickled_items)), local_calls)
    while missed := [index for index, result in enumerate(results) if result is CacheMiss]:
        # The next task for each worker carries the pickle. The rest queue behind those, and mostly find it cached.
        payload.carrier_count = get_worker_count(executor)
        tasks = [make_task(pickled_items[index - len(local_calls)]) for index in missed]
        for index, result in zip(missed, _run_tasks(executor, _call_cached, tasks)):
            results[index] = result
    return results


def run_on_threads[Result](function: Callable[[], Result], thread_count: int) -> list[Result]:
    """Call `function` in this thread, and at the same time in `thread_count` − 1 threads of the context's executor.

    The calls must take their work from one queue: one that has not started when this thread's returns is cancelled.
    """
    executor = get_evaluation_settings().executor
    if executor is None or thread_count < 2:
        return [function()]
    futures = [executor.submit(function) for _ in range(thread_count - 1)]
    return [function(), *(future.result() for future in futures if not future.cancel())]


def _run_tasks(
    executor: Executor, function: Callable, tasks: list[tuple], local_calls: Sequence[Callable] = ()
) -> list:
    """Return the results of `local_calls`, and then `function(*arguments, timeout)` for the arguments of each task."""
    check_deadline()
    deadline = get_evaluation_settings().deadline
    timeout = None if deadline is None else deadline - time.monotonic()
    futures: list[Future] = []
    try:
        futures.extend(executor.submit(function, *arguments, timeout) for arguments in tasks)
        return [call() for call in local_calls] + _wait_for_results(executor, futures)
    except CancelledError as error:
        raise RuntimeError(
            "A task was cancelled, because the executor was shut down, or its cluster was restarted or closed. "
            "Solve again with a running executor or with executor=None."
        ) from error
    except Exception as error:
        if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
            raise RuntimeError(
                "A worker of the executor died. Check that the kernel neither crashes nor exhausts the memory, and "
                'that a script starts its workers under `if __name__ == "__main__":`. Then solve again with a new '
                "executor or with executor=None."
            ) from error
        raise
    finally:
        for future in futures:
            future.cancel()


def _upload_payload(executor: Executor, payload: Payload) -> Any:
    """The task argument that gives a worker `payload.data`. On Dask it is a future, scattered once."""
    if (client := _get_dask_client(executor)) is None:
        return payload.data
    if payload.scattered is None or payload.scattered.client is not client or payload.scattered.status != "finished":
        payload.scattered = client.scatter(payload.data, broadcast=True, hash=False)
    return payload.scattered


def _as_executor(executor: Any) -> Executor:
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    if not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}.")
    return executor


def _get_dask_client(executor: Executor) -> Any:
    client = getattr(executor, "_client", None)
    return client if hasattr(client, "nthreads") else None


def _count_dask_threads(executor: Executor) -> int | None:
    client = _get_dask_client(executor)
    return None if client is None else sum(client.nthreads().values())


def _call_cached(digest: str, data: bytes | None, pickled_item: bytes, timeout: float | None) -> Any:
    """The worker's side of a task. A miss is returned, not raised, since Dask logs every exception."""
    try:
        with acquire_function(digest, data) as function:
            return _call_with_timeout(function, pickle.loads(pickled_item), timeout)
    except CacheMiss:
        return CacheMiss


def _call_with_timeout(function: Callable, item: Any, timeout: float | None) -> Any:
    # A forked worker inherits its parent's settings, and must not submit tasks of its own.
    with evaluation_context(deadline=None if timeout is None else time.monotonic() + timeout):
        return function(item)


def _wait_for_results(executor: Executor, futures: list[Future]) -> list:
    deadline = get_evaluation_settings().deadline
    last_worker_time = time.monotonic()
    while True:
        timeout = EXECUTOR_SETTINGS.poll_seconds
        timeout = timeout if deadline is None else min(timeout, max(deadline - time.monotonic(), 0))
        done, pending = wait(futures, timeout, FIRST_EXCEPTION)
        # `wait` never reports a future that `shutdown(cancel_futures=True)` has cancelled.
        results = [future.result() for future in futures if future in done or future.cancelled()]
        if not pending:
            return results
        check_deadline()
        if _count_dask_threads(executor) != 0:
            last_worker_time = time.monotonic()
        elif time.monotonic() - last_worker_time > EXECUTOR_SETTINGS.seconds_without_workers:
            raise RuntimeError(
                "The cluster has no workers. Start some, call client.wait_for_workers(1), and try again."
            )
