"""Functions as bytes for an executor's workers: pickled once by the caller, and cached by each worker process."""

import contextlib
import hashlib
import pickle
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class CacheSettings:
    max_entry_count: int = 256
    """Functions that a worker keeps, which is more than the kernels of any ordinary problem."""
    max_bytes: int = 2**28
    """Their pickled size. The most recent one stays whatever its size."""


CACHE_SETTINGS = CacheSettings()


class CacheMiss(Exception):
    """The worker was sent a function's digest without its pickle, and does not have it."""


def serialize(value: Any) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(value)
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(
            f"The kernel cannot be sent to the executor's workers: {error}. Remove that object from it, or use threads."
        ) from error


@dataclass
class Payload:
    """A pickled function. `scattered` is the Dask future of `data`, once a cluster has it."""

    data: bytes
    digest: str
    scattered: Any = None
    carrier_count: int = 0
    """How many of the next tasks carry `data`, since a worker has missed it."""


class PayloadCache:
    """The caller's pickles, each for as long as its function object lives. A function must not change meanwhile."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref, Payload]] = {}

    def get_payload(self, function: Callable) -> Payload:
        self._entries = {key: entry for key, entry in self._entries.items() if entry[0]() is not None}
        if id(function) in self._entries:
            return self._entries[id(function)][1]
        data = serialize(function)
        payload = Payload(data, hashlib.sha256(data).hexdigest())
        with contextlib.suppress(TypeError):  # an object without weak references is pickled for each batch
            self._entries[id(function)] = (weakref.ref(function), payload)
        return payload


# The worker's least-recently-used cache: for each digest, the pickle and the unpickled instances that are not in use.
_worker_cache: OrderedDict[str, tuple[bytes, list[Callable]]] = OrderedDict()
_worker_cache_lock = threading.Lock()


@contextlib.contextmanager
def acquire_function(digest: str, data: bytes | None) -> Iterator[Callable]:
    """In a worker, an instance of the function that no other thread is using, since it may have scratch arrays."""
    with _worker_cache_lock:
        if digest not in _worker_cache:
            if data is None:
                raise CacheMiss
            _worker_cache[digest] = (data, [])
        _worker_cache.move_to_end(digest)
        data, idle_instances = _worker_cache[digest]
        while len(_worker_cache) > 1 and _is_worker_cache_full():
            _worker_cache.popitem(last=False)
        function = idle_instances.pop() if idle_instances else None
    if function is None:
        function = pickle.loads(data)
    yield function
    idle_instances.append(function)


def _is_worker_cache_full() -> bool:
    byte_count = sum(len(data) for data, _ in _worker_cache.values())
    return len(_worker_cache) > CACHE_SETTINGS.max_entry_count or byte_count > CACHE_SETTINGS.max_bytes
