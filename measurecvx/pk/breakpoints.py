"""The kinks and jumps of a study's likelihood in the parameters, such as a lag time that passes a sampling time.

The likelihood has no graph. A surrogate graph with the same nonsmooth operations in each subject's row stands for it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from measurecvx.arrays import Array, Indices, apply_in_batches
from measurecvx.domains import Domain
from measurecvx.graph.builder import Builder, Node, evaluate_node, extract_graph
from measurecvx.graph.operations import MatrixProduct
from measurecvx.graph.switching import SwitchingFunctions, find_switching_functions
from measurecvx.pk.settings import BREAKPOINTS
from measurecvx.pk.simulator import Simulator
from measurecvx.pk.study import DoseKind, EventKind, concatenate_ranges
from measurecvx.pk.symbolic.expressions import substitute
from measurecvx.pk.symbolic.switches import list_nonsmooth_nodes

type _Terms = tuple[Node, Indices]
"""A vector of nonsmooth terms, and the event of each."""


def find_model_switching(simulator: Simulator, sd: Node, domain: Domain) -> SwitchingFunctions | None:
    """Find the switching functions of the likelihood, or return None if it may have kinks and none is known."""
    surrogate = _Surrogate(simulator, domain)
    builder = surrogate.builder
    terms = [*surrogate.list_dose_terms(), *surrogate.list_branch_terms()]
    regimens = simulator.schedule.regimens
    output = builder.add_constant(np.zeros(len(regimens)))
    if terms:
        vector = builder.concatenate([node for node, _ in terms])
        owners = regimens[surrogate.event_subjects[np.concatenate([events for _, events in terms])]]
        matrix = sp.csr_array(
            (np.ones(len(owners)), (np.arange(len(owners)), owners)), (len(owners), regimens.max() + 1)
        )
        output = builder.add(MatrixProduct(matrix), [vector], matrix.shape[1:]).take(regimens)
    switching = find_switching_functions(extract_graph([output]), domain)
    # Integration smooths a kink of the derivatives in the state. One of an output or of the error remains.
    equations = simulator.equations
    symbols = equations.symbols
    has_hidden_kinks = symbols.depends_on(
        list_nonsmooth_nodes(equations.outputs), symbols.states
    ) or symbols.depends_on(list_nonsmooth_nodes([sd]), [*symbols.parameters, symbols.prediction])
    return None if has_hidden_kinks and switching is not None and not switching.count else switching


class _Surrogate:
    def __init__(self, simulator: Simulator, domain: Domain) -> None:
        study = simulator.study
        self.builder = Builder(domain.dim)
        self.event_subjects = np.repeat(np.arange(len(study.subjects)), np.diff(study.event_offsets))
        self._domain = domain
        self._equations = simulator.equations
        self._events = study.events
        self._event_indices = concatenate_ranges(study.event_offsets, simulator.schedule.representatives)[0]
        self._covariate_rows = simulator.schedule.arrays["event_covariates"]
        self._measurements = study.measurements
        # A dose affects the observations up to the next reset.
        is_start = (study.events.kind == EventKind.RESET) | (study.events.steady_state == 1)
        is_start[study.event_offsets[:-1]] = True
        self._occasions = is_start.cumsum()

    def _substitute_events(self, nodes: Sequence[Node], events: Indices) -> list[Any]:
        """Add each of `nodes` as a vector over `events`."""
        symbols = self._equations.symbols
        builder = self.builder
        replacements = {symbols.time.index: builder.add_constant(self._events.time[events])}
        for axis, symbol in enumerate(symbols.parameters):
            replacements[symbol.index] = builder.point.take(np.array(axis))
        for index in symbols.find_used(nodes, symbols.covariates):
            replacements[symbols.covariates[index].index] = builder.add_constant(self._events.covariates[events, index])
        return substitute(nodes, replacements, builder)

    def list_branch_terms(self) -> Iterator[_Terms]:
        """The model's own nonsmooth operations on the parameters, at each distinct time or set of covariates."""
        symbols = self._equations.symbols
        for node in list_nonsmooth_nodes(self._equations.list_expressions()):
            if symbols.depends_on([node], symbols.parameters) and not symbols.depends_on([node], symbols.states):
                events = self._event_indices
                keys = [self.event_subjects, self._covariate_rows]
                keys += [self._events.time] if symbols.depends_on([node], [symbols.time]) else []
                events = events[np.unique(np.column_stack(keys)[events], axis=0, return_index=True)[1]]
                yield self._substitute_events([node], events)[0].convert_to_float().broadcast_to(events.shape), events

    def list_dose_terms(self) -> Iterator[_Terms]:
        """A term for each start or end of a dose, and each observation that it can pass."""
        events = self._events
        doses = self._event_indices[events.kind[self._event_indices] == EventKind.DOSE]
        symbols = self._equations.symbols
        for compartment, kind in sorted(set(zip(events.compartment[doses], events.dose_kind[doses]))):
            group = doses[(events.compartment[doses] == compartment) & (events.dose_kind[doses] == kind)]
            is_read = np.array(
                [symbols.depends_on([node], [symbols.states[compartment]]) for node in self._equations.outputs]
            )
            for is_end in (False, True)[: 1 + (kind != DoseKind.BOLUS)]:
                times = self._build_dose_times(group, is_end)
                if times.value is not None:
                    continue
                pair_doses, observations, shifts = self._find_crossed_observations(group, times)
                observed = self._measurements.take(observations)
                is_jump = is_read[observed.output] & (kind == DoseKind.BOLUS)
                for has_jump in (False, True):
                    if (selected := np.flatnonzero(is_jump == has_jump)).size:
                        dose_times = self._build_dose_times(pair_doses[selected], is_end)
                        dose_times = dose_times - shifts[selected] if shifts.any() else dose_times
                        elapsed = events.time[observed.event[selected]] - dose_times
                        term = (elapsed >= 0).convert_to_float() if has_jump else np.maximum(elapsed, 0.0)
                        yield term, observed.event[selected]

    def _build_dose_times(self, doses: Indices, is_end: bool) -> Any:
        """Add the starts or ends of `doses` of one compartment and kind, rounded as the engine rounds them."""
        events = self._events
        nodes = [
            self._equations.dosing[name][events.compartment[doses[0]]]
            for name in ("lag", "bioavailability", "rate", "duration")
        ]
        lag, bioavailability, rate, duration = self._substitute_events(nodes, doses)
        starts = events.time[doses] + lag
        if not is_end:
            return starts
        kind = events.dose_kind[doses[0]]
        if kind in (DoseKind.FIXED_DURATION, DoseKind.MODELLED_DURATION):
            return starts + (duration if kind == DoseKind.MODELLED_DURATION else events.duration[doses])
        rate = rate if kind == DoseKind.MODELLED_RATE else events.rate[doses]
        return starts + bioavailability * events.amount[doses] / rate

    def _find_crossed_observations(self, doses: Indices, times: Node) -> tuple[Indices, Indices, Array]:
        """Pair doses with the measurements in the range of their `times`, less a shift for an earlier periodic dose."""
        events = self._events
        values = apply_in_batches(
            lambda points: evaluate_node(times, points), self._domain.scan(BREAKPOINTS.range_point_count), len(doses)
        )
        lower = np.fmin.reduce(values, initial=np.inf)
        upper = np.fmax.reduce(values, initial=-np.inf)
        with np.errstate(invalid="ignore"):
            margins = BREAKPOINTS.range_margin * (upper - lower) if self._domain.is_bounded else np.inf
            lower = lower - margins
            upper = upper + margins
        observed_events = self._measurements.event
        observed_times = events.time[observed_events]
        firsts = np.searchsorted(observed_events, doses)
        stops = np.searchsorted(self._occasions[observed_events], self._occasions[doses], "right")
        pairs = []
        for dose, first, stop, low, high in zip(doses, firsts, stops, lower, upper):
            for count in range(1 + BREAKPOINTS.max_earlier_dose_count * bool(events.interval[dose])):
                shift = count * events.interval[dose]
                start, end = first + observed_times[first:stop].searchsorted(
                    [low - shift, np.nextafter(high - shift, np.inf)]
                )
                pairs += [(dose, observation, shift) for observation in range(start, end)]
        table = np.reshape(pairs, (-1, 3))
        return table[:, 0].astype(np.intp), table[:, 1].astype(np.intp), table[:, 2]
