"""The state of the recording in progress, and the callers under which no operation may be recorded."""

import dis
import functools
import itertools
import os
import sys
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType, FrameType

from measurecvx.graph.builder import Builder, Node
from measurecvx.graph.settings import RECORDER

# These libraries would hold tracers as objects, and then apply other rules than they do to numbers.
_CONTAINER_MODULES = ("pandas", "polars", "numpy.ma")
# Context managers that are known to let exceptions through.
_TRANSPARENT_CONTEXT_MANAGERS = frozenset({"errstate", "catch_warnings", "_recreate_cm"})


class UnrecordableError(BaseException):
    """The function uses the point in a way that is not modelled. The message says how.

    It is not an `Exception`, and it also marks the recording, so that no handler can hide it.
    """

    def __init__(self, cause: str) -> None:
        if recording := RECORDING.get():
            cause += recording.describe_call_site()
            recording.failure = recording.failure or cause
        super().__init__(cause)


@dataclass
class Recording:
    """One call of a function on a tracer, which follows one path through its branches."""

    builder: Builder
    entry_frame: FrameType
    decide_branch: Callable[[Node], bool]
    list_values: Callable[[Node], list[float]]
    """Gives the distinct values that a scalar node takes on a sample of the domain."""
    failure: str | None = None
    operation_count: int = 0
    has_formatted_tracer: bool = False
    assumptions: list[Node] = field(default_factory=list)
    """Conditions under which the recorded value holds. Elsewhere the graph is NaN, and the function is called."""
    stale_arrays: list[weakref.ref] = field(default_factory=list)
    """Real arrays that `+=` should have changed. The name was rebound instead, so nothing else may refer to them."""

    def list_caller_frames(self) -> list[FrameType]:
        """List the frames outside this package that are executing under the recorded function, innermost first."""
        frames = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self.entry_frame:
            if not frame.f_globals.get("__name__", "").startswith("measurecvx.graph"):
                frames.append(frame)
            frame = frame.f_back
        return frames

    def describe_call_site(self) -> str:
        """Name the library function and the line of the user's code that are executing."""
        library_call = ""
        for frame in self.list_caller_frames():
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            if package in ("numpy", "scipy", "pandas", "polars"):
                library_call = f", in `{frame.f_code.co_name}`"
            elif package != "measurecvx":
                return f"{library_call} (line {frame.f_lineno} of {os.path.basename(frame.f_code.co_filename)})"
        return library_call

    def check_aliases(self) -> None:
        if any(reference() is not None for reference in self.stale_arrays):
            raise UnrecordableError("an in-place update of an array that has another reference")
        self.stale_arrays.clear()


RECORDING: ContextVar[Recording | None] = ContextVar("recording", default=None)


def get_recording() -> Recording:
    recording = RECORDING.get()
    if recording is None:
        raise UnrecordableError("a value that was kept from an earlier call")
    return recording


def begin_operation() -> Recording:
    """Check that an operation on a tracer may be recorded here, and return the recording."""
    recording = get_recording()
    recording.operation_count += 1
    if recording.operation_count > RECORDER.max_operation_count:
        raise UnrecordableError(f"more than {RECORDER.max_operation_count:,} operations")
    if recording.stale_arrays:
        recording.check_aliases()
    for frame in recording.list_caller_frames():
        if frame.f_code.co_exceptiontable and can_suppress_exceptions(frame.f_code):
            raise UnrecordableError("an exception handler, which may apply at some points only")
        if frame.f_globals.get("__name__", "").startswith(_CONTAINER_MODULES):
            raise UnrecordableError("a container whose rules are not modelled")
    return recording


@functools.lru_cache(maxsize=1024)
def can_suppress_exceptions(code: CodeType) -> bool:
    """Whether `code` has an `except` clause, or a `with` block, after which execution may continue."""
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    resumption_count = sum(first == "POP_EXCEPT" and second != "RERAISE" for first, second in itertools.pairwise(names))
    is_transparent = "suppress" not in code.co_names and not _TRANSPARENT_CONTEXT_MANAGERS.isdisjoint(code.co_names)
    return resumption_count > is_transparent * names.count("WITH_EXCEPT_START")
