"""A row of the table: one problem, solved by measurecvx and by its peers."""

import importlib
import importlib.util
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from benchmarks.report import format_seconds
from benchmarks.timing import TimedResult, measure_time

HEADER = ["Work", "Against", "Ours", "Theirs", "Ratio", "Our accuracy", "Their accuracy"]


class UnavailableError(Exception):
    """A peer or a data set is not on this machine."""


@dataclass(frozen=True)
class Comparison:
    """`solve` goes from the data to a result. Each of `peers` times itself. `describe_accuracy` takes either result."""

    solve: Callable[[], Any]
    peers: Mapping[str, Callable[[], TimedResult]]
    describe_accuracy: Callable[[Any], str]
    setup: Callable[[], Any] | None = None
    """Runs before each `solve`, and is not timed."""


@dataclass(frozen=True)
class Row:
    name: str
    description: str
    build_comparison: Callable[[], Comparison]


def import_peer(module_name: str) -> ModuleType:
    if importlib.util.find_spec(module_name) is None:
        raise UnavailableError(f"{module_name} is not installed")
    return importlib.import_module(module_name)


def run_row(row: Row) -> list[str]:
    """Return the cells of `HEADER`. The ratio is the fastest peer's time divided by ours."""
    try:
        comparison = row.build_comparison()
    except UnavailableError as error:
        return [row.description, f"skipped: {error}", "", "", "", "", ""]
    ours = measure_time(comparison.solve, setup=comparison.setup)
    our_accuracy = comparison.describe_accuracy(ours.result)
    peer_results = {}
    notes = []
    for name, run_peer in comparison.peers.items():
        try:
            peer_results[name] = run_peer()
        except UnavailableError as error:
            notes.append(f"{name} skipped: {error}")
    if not peer_results:
        return [row.description, "; ".join(notes), format_seconds(ours.seconds), "", "", our_accuracy, ""]
    fastest_name, *slower_names = sorted(peer_results, key=lambda name: peer_results[name].seconds)
    notes += [f"{name} took {format_seconds(peer_results[name].seconds)}" for name in slower_names]
    theirs = peer_results[fastest_name]
    return [
        row.description,
        "; ".join([fastest_name, *notes]),
        format_seconds(ours.seconds),
        format_seconds(theirs.seconds),
        f"{theirs.seconds / ours.seconds:.3g}×",
        our_accuracy,
        comparison.describe_accuracy(theirs.result),
    ]
