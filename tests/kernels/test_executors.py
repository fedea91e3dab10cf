"""Kernels on threads, processes and a Dask cluster, and under a deadline."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait

import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy.integrate import quad

from measurecvx.domains import Box, Interval
from measurecvx.kernels import (
    DeadlineExceededError,
    as_kernel,
    evaluation_context,
    executors,
    map_tasks,
    serialization,
    vectorized,
)

UNIT, SQUARE = Interval(0, 1), Box([(0, 1), (0, 1)])


def start_process_pool():
    return ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn"))


def start_cluster(workers):
    scheduler = {"allowed_failures": 0, "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=scheduler
    )


@pytest.fixture(scope="module")
def client():
    with start_cluster(2) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module", params=["threads", "processes", "dask executor", "dask client"])
def executor(request):
    if request.param.startswith("dask"):
        client = request.getfixturevalue("client")
        yield client if request.param == "dask client" else client.get_executor()
    else:
        with ThreadPoolExecutor(2) if request.param == "threads" else start_process_pool() as pool:
            yield pool


def test_values_are_the_serial_ones_to_the_bit(executor):
    matrix, points = np.random.default_rng(0).normal(size=(9000, 2)), SQUARE.scan(40)
    for function in (
        lambda beta: quad(lambda t: np.exp(-beta[0] * t), 0, beta[1])[0],
        lambda beta: np.exp(matrix @ beta),
        vectorized(lambda beta: beta @ matrix.T),
    ):
        kernel = as_kernel(function, SQUARE)
        with evaluation_context(executor):
            spread = kernel.evaluate(points)
        np.testing.assert_array_equal(spread, kernel.evaluate(points))


def test_errors_in_workers_name_the_point(executor):
    kernel = as_kernel(lambda x: {False: x}[x == 1], UNIT)
    with evaluation_context(executor), pytest.raises(KeyError, match=r"the point 1\.0"):
        kernel.evaluate(UNIT.scan(5))


def test_map_tasks_takes_closures_and_keeps_the_order(executor):
    offset = 10
    assert map_tasks(executor, lambda item: item + offset, range(4)) == [10, 11, 12, 13]
    table = np.random.default_rng().random(10_000)  # new to the workers, and too large to go with each task
    assert map_tasks(executor, lambda item: table[item], range(4), is_first_local=True) == table[:4].tolist()


def test_tasks_are_few():
    class Counting(ThreadPoolExecutor):
        tasks = 0

        def submit(self, *args):
            self.tasks += 1
            return super().submit(*args)

    with Counting(3) as pool, evaluation_context(pool):
        as_kernel(lambda x: quad(np.cos, 0, x)[0], UNIT).evaluate(UNIT.scan(100))
    assert pool.tasks == 3


class LargeFunction:
    """Returns how many instances its process has unpickled, and counts how often it is pickled.

    Unpickling waits for the other worker. A pool cannot address one, so a delayed worker would need a second copy.
    """

    def __init__(self, marker_directory):
        self.marker_directory = marker_directory
        self.data = np.arange(100_000)
        self.pickle_count = 0

    def __reduce__(self):
        self.pickle_count += 1

        def restore(data, marker_directory):
            (marker_directory / str(os.getpid())).touch()
            deadline = time.monotonic() + 10
            while len(list(marker_directory.iterdir())) < 2 and time.monotonic() < deadline:
                time.sleep(0.01)
            os.environ["UNPICKLE_COUNT"] = str(int(os.environ.get("UNPICKLE_COUNT", "0")) + 1)
            return lambda index: (data[index], os.environ["UNPICKLE_COUNT"])

        return restore, (self.data, self.marker_directory)


@pytest.mark.parametrize("executor", ["processes", "dask client"], indirect=True)
def test_a_large_closure_is_sent_once(executor, monkeypatch, tmp_path):
    function, upload, uploads = LargeFunction(tmp_path), executors._upload_payload, []
    monkeypatch.setattr(executors, "_upload_payload", lambda *args: uploads.append(upload(*args)) or uploads[-1])
    with evaluation_context(executor):
        for _ in range(10):
            assert map_tasks(executor, function, range(5)) == [(index, "1") for index in range(5)]
    assert function.pickle_count == 1
    assert len(uploads) <= 2  # one for each worker
    assert len(set(map(id, uploads))) == 1


def test_a_thread_that_has_not_started_is_not_waited_for():
    is_released = threading.Event()
    with ThreadPoolExecutor(1) as pool, evaluation_context(pool):
        pool.submit(is_released.wait)
        thread_ids = executors.run_on_threads(threading.get_ident, 2)
        is_released.set()
    assert thread_ids == [threading.get_ident()]


def test_the_worker_cache_evicts_and_shares_no_instance_between_threads(monkeypatch):
    monkeypatch.setattr(serialization, "CACHE_SETTINGS", serialization.CacheSettings(max_bytes=1))
    data = serialization.serialize([1])
    with serialization.acquire_function("a", data) as first, serialization.acquire_function("a", None) as second:
        assert first == second and first is not second
    with serialization.acquire_function("b", data), pytest.raises(serialization.CacheMiss):
        serialization.acquire_function("a", None).__enter__()


def test_a_task_cancelled_by_shutdown_is_an_error(monkeypatch):
    monkeypatch.setattr(executors, "EXECUTOR_SETTINGS", executors.ExecutorSettings(poll_seconds=0.01))
    submitted = threading.Event()

    def signal_and_wait(futures, *args):
        submitted.set()
        return wait(futures, *args)

    def shut_down(_):
        submitted.wait()
        pool.shutdown(wait=False, cancel_futures=True)

    monkeypatch.setattr(executors, "wait", signal_and_wait)
    with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="cancelled"):
        map_tasks(pool, shut_down, range(3))


def test_a_cancelled_dask_task_is_an_error(client, monkeypatch):
    executor = client.get_executor(pure=False)
    monkeypatch.setattr(executors, "wait", lambda *args: executor.shutdown(wait=False) or wait(*args))
    with pytest.raises(RuntimeError, match="cancelled"):
        map_tasks(executor, time.sleep, [0.5])


def test_what_cannot_be_sent_is_named(client):
    lock = threading.Lock()
    with evaluation_context(client), pytest.raises(TypeError, match=r"cannot be sent.*lock"):
        as_kernel(lambda x: x + lock.locked(), UNIT).evaluate(UNIT.scan(5))


def make_fatal_kernel():
    parent = os.getpid()
    return as_kernel(lambda x: quad(np.cos, 0, x)[0] if os.getpid() == parent else os._exit(1), UNIT)


def test_a_dead_process_is_an_error():
    with start_process_pool() as pool, evaluation_context(pool), pytest.raises(RuntimeError, match="died"):
        make_fatal_kernel().evaluate(UNIT.scan(5))


def test_a_dead_dask_worker_is_an_error(client):
    with evaluation_context(client), pytest.raises(RuntimeError, match="died"):
        make_fatal_kernel().evaluate(UNIT.scan(5))


def test_a_cluster_without_workers_is_an_error(monkeypatch):
    settings = executors.ExecutorSettings(poll_seconds=0.05, seconds_without_workers=0.0)
    monkeypatch.setattr(executors, "EXECUTOR_SETTINGS", settings)
    with (
        start_cluster(0) as cluster,
        Client(cluster) as client,
        evaluation_context(client),
        pytest.raises(RuntimeError, match="no workers"),
    ):
        as_kernel(np.exp, UNIT).evaluate(UNIT.scan(5))


@pytest.mark.parametrize("function", [np.exp, lambda x: quad(np.cos, 0, x)[0]])
def test_a_deadline_stops_evaluation_and_ends_with_its_block(function):
    kernel = as_kernel(function, UNIT)
    with ThreadPoolExecutor(1) as pool:
        for executor in (None, pool):
            with evaluation_context(executor, deadline=time.monotonic() - 1), pytest.raises(DeadlineExceededError):
                kernel.evaluate(UNIT.scan(5))
    assert len(kernel.evaluate(UNIT.scan(5))) == len(UNIT.scan(5))


def test_something_that_is_not_an_executor_is_refused():
    with pytest.raises(TypeError, match="Executor"), evaluation_context(4):
        pass
