"""The order of events: resets, additional doses and the rows themselves."""

import dataclasses

import numpy as np

from measurecvx.pk.reading.doses import Doses
from measurecvx.pk.reading.layouts import PMETRICS, TableLayout
from measurecvx.pk.reading.table import EventTable
from measurecvx.pk.settings import READING
from measurecvx.pk.study import EventKind


@dataclasses.dataclass(frozen=True, eq=False)
class OrderedEvents:
    """The ordered events, as arrays of shape `(event_count,)`.

    Attributes:
        row_index: The table row that the event comes from.
        time: The time of the event.
        kind: An `EventKind`.
        is_additional: Whether it is a dose that ADDL implies.
        occasion: Increases at each new subject and each reset.
    """

    row_index: np.ndarray
    time: np.ndarray
    kind: np.ndarray
    is_additional: np.ndarray
    occasion: np.ndarray


def count_additional_doses(
    times: np.ndarray, doses: Doses, is_subject_start: np.ndarray, is_reset: np.ndarray
) -> np.ndarray:
    """Return the signed number of each row's additional doses that precede the next reset or steady state 1."""
    is_boundary = is_subject_start | is_reset | (doses.steady_state == 1)
    # The index of the last row before the next boundary, and whether that boundary cancels doses.
    last_rows = (np.append(np.flatnonzero(is_boundary)[1:], len(times)) - 1)[np.cumsum(is_boundary) - 1]
    is_cancelled = ~np.append(is_subject_start, True)[last_rows + 1]
    boundary_times = np.append(times, 0.0)[last_rows + 1]
    intervals = np.where(doses.interval > 0, doses.interval, 1.0)
    with np.errstate(over="ignore"):
        until_last_row = np.floor(np.round((times[last_rows] - times) / intervals, READING.time_decimals))
        before_boundary = np.ceil(np.round((boundary_times - times) / intervals, READING.time_decimals)) - 1
    limits = np.where(is_cancelled, np.maximum(until_last_row, before_boundary), np.inf)
    return np.minimum(doses.additional_count, limits)


def build_schedule(
    table: EventTable,
    layout: TableLayout,
    times: np.ndarray,
    kinds: np.ndarray,
    doses: Doses,
    is_subject_start: np.ndarray,
    is_reset: np.ndarray,
) -> OrderedEvents:
    """Return the events of the rows, whose `EventKind`s are `kinds`, with those that they imply."""
    signed_counts = count_additional_doses(times, doses, is_subject_start, is_reset)
    if (total := len(times) + np.abs(signed_counts).sum()) > READING.max_event_count:
        cause = f"the study has {total:,.0f} events, and the limit is {READING.max_event_count:,}"
        if len(times) > READING.max_event_count:
            raise ValueError(cause)
        is_largest = np.arange(len(times)) == np.argmax(np.abs(signed_counts))
        table.reject(is_largest, "addl", f"{cause}. Give a long regular regimen as a steady state")
    counts = np.abs(signed_counts).astype(int)
    dose_rows = np.repeat(np.arange(len(times)), counts)
    dose_numbers = np.arange(len(dose_rows)) - np.repeat(np.cumsum(counts) - counts, counts) + 1
    dose_times = times[dose_rows] + np.sign(signed_counts[dose_rows]) * dose_numbers * doses.interval[dose_rows]

    # A reset precedes every event of its occasion. Pmetrics starts each subject's clock at zero.
    is_occasion_start = is_subject_start | is_reset
    occasions = np.cumsum(is_occasion_start) - 1
    earliest = np.minimum.reduceat(
        times + signed_counts.clip(None, 0) * doses.interval, np.flatnonzero(is_occasion_start)
    )
    starts_late = is_subject_start & (earliest[occasions] > 0) & (layout is PMETRICS)
    start_rows = np.flatnonzero((is_reset & ~is_subject_start) | starts_late)
    start_times = np.where(starts_late[start_rows], 0.0, earliest[occasions[start_rows]])
    start_kinds = np.where(starts_late[start_rows], EventKind.OTHER, EventKind.RESET)

    row_indices = np.concatenate([start_rows, np.arange(len(times)), dose_rows])
    event_times = np.concatenate([start_times, times, dose_times])
    event_kinds = np.concatenate([start_kinds, kinds, np.full(len(dose_rows), EventKind.DOSE)])
    is_additional = np.arange(len(row_indices)) >= len(start_rows) + len(times)
    # At one time, NONMEM gives an additional dose before the later rows, and Pmetrics after them.
    is_deferred = is_additional & (layout is PMETRICS)
    rounded_times = np.round(event_times, READING.time_decimals)
    order = np.lexsort((row_indices, is_deferred, rounded_times, occasions[row_indices]))
    event_occasions = occasions[row_indices[order]]

    # Events that tie take the time of a row among them, which removes the rounding of time + k * interval.
    is_new_time = (np.diff(rounded_times[order], prepend=np.nan) != 0) | (np.diff(event_occasions, prepend=-1) != 0)
    tie_representatives = np.minimum.reduceat(order, np.flatnonzero(is_new_time))[np.cumsum(is_new_time) - 1]
    return OrderedEvents(
        row_index=row_indices[order],
        time=event_times[tie_representatives],
        kind=event_kinds[order],
        is_additional=is_additional[order],
        occasion=event_occasions,
    )
