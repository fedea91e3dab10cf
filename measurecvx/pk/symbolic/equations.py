"""A model's recorded equations, and the source of the functions that the engine calls."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from measurecvx.graph.builder import Node, list_ancestors
from measurecvx.pk.engine import layout
from measurecvx.pk.study import DoseKind, EventKind, Study
from measurecvx.pk.symbolic.expressions import substitute
from measurecvx.pk.symbolic.linear_system import find_linear_system
from measurecvx.pk.symbolic.recording import FunctionRecorder
from measurecvx.pk.symbolic.source import generate_source, list_depth_first
from measurecvx.pk.symbolic.switches import build_next_switch

if TYPE_CHECKING:
    from measurecvx.pk.model import Model

# The default of each function of `p`, in the order of the blocks of `layout`.
DOSING_DEFAULTS = {"lag": 0.0, "bioavailability": 1.0, "rate": np.nan, "duration": np.nan, "initial_state": 0.0}


class Equations:
    """The functions of `model` as expressions in the parameters `names` and the covariates of `study`.

    Attributes:
        dosing: For each key of `DOSING_DEFAULTS`, an expression for each compartment.
        covariates: The indices of the study's covariates that the model reads.
        sloped_covariates: Those of them that `derivatives` reads, and that change between events.
    """

    def __init__(self, model: Model, study: Study, names: Sequence[str]) -> None:
        self.state_count = model.compartment_count
        self.recorder = FunctionRecorder(study, names, self.state_count)
        self.symbols = symbols = self.recorder.symbols
        self.derivatives = self._record_per_compartment(model.derivatives, "derivatives", "x")
        self.outputs = self.recorder.record(model.outputs, "outputs", "x")
        self.dosing = {
            name: [symbols.builder.add_constant(default)] * self.state_count
            if getattr(model, name) is None
            else self._record_per_compartment(getattr(model, name), name)
            for name, default in DOSING_DEFAULTS.items()
        }
        self.covariates = symbols.find_used(self.list_expressions(), symbols.covariates)
        is_sloped = (study.events.covariates_from != study.events.covariates_to).any(axis=0)
        self.sloped_covariates = [i for i in symbols.find_used(self.derivatives, symbols.covariates) if is_sloped[i]]
        self.linear_system = find_linear_system(symbols, self.derivatives)
        is_infusion = (study.events.kind == EventKind.DOSE) & (study.events.dose_kind != DoseKind.BOLUS)
        self._infused_compartments = set(study.events.compartment[is_infusion].tolist())

    def _record_per_compartment(self, function: Callable, name: str, first_argument: str | None = None) -> list[Node]:
        nodes = self.recorder.record(function, name, first_argument)
        if len(nodes) != self.state_count:
            raise ValueError(
                f"`{name}` returned {len(nodes)} value{'s' * (len(nodes) != 1)}, but compartment_count is "
                f"{self.state_count}. Return one for each compartment."
            )
        return nodes

    def list_expressions(self) -> list[Node]:
        return [*self.derivatives, *self.outputs, *(node for nodes in self.dosing.values() for node in nodes)]

    @property
    def accumulators(self) -> list[bool]:
        """For each compartment, whether no derivative depends on it, as for an AUC. It has no steady state."""
        used = self.symbols.find_used(self.derivatives, self.symbols.states)
        return [index not in used for index in range(self.state_count)]

    @property
    def has_constant_input(self) -> bool:
        return self.linear_system is not None and not all(node.is_equal_to(0) for node in self.linear_system.constant)

    @cached_property
    def sloped_entries(self) -> dict[tuple[int, int], Node]:
        """The entries of [A b] by row and column, if the system is linear and they change between events."""
        if self.linear_system is None or not self.sloped_covariates:
            return {}
        return self.linear_system.list_entries(self._infused_compartments)

    @cached_property
    def functions(self) -> dict[str, list[Node]]:
        """The outputs of each generated function that this study needs, by its name in `layout`."""
        symbols = self.symbols
        system = self.linear_system
        functions = {"outputs": self.outputs, "dosing": [node for nodes in self.dosing.values() for node in nodes]}
        if system is None or self.sloped_covariates:
            replacements = {symbol.index: symbol for symbol in symbols.nodes}
            for index in self.sloped_covariates:
                covariate = symbols.covariates[index]
                replacements[covariate.index] = covariate + symbols.slopes[index] * (symbols.time - symbols.origin)
            functions["derivatives"] = substitute(self.derivatives, replacements, symbols.builder)
            if (next_switch := build_next_switch(symbols, functions["derivatives"])) is not None:
                functions["next_switch"] = [next_switch]
            if system is not None:
                nodes = [system.build_growth_bound(), *self.sloped_entries.values()]
                bound, *entries = substitute(nodes, replacements, symbols.builder)
                functions["sloped_coefficients"] = [-symbols.header[layout.STEP] * entry for entry in entries]
                functions["growth_bound"] = [symbols.header[layout.STEP] * bound]
        if system is not None:
            functions["coefficients"] = [node for row, b in zip(system.matrix, system.forcing) for node in (*row, b)]
            if system.has_closed_form:
                functions["free_response"] = system.build_response(is_forced=False)
                if self._infused_compartments or self.has_constant_input:
                    functions["forced_response"] = system.build_response(is_forced=True)
        return functions

    @property
    def covariate_symbols(self) -> list[Node]:
        """The symbols of the columns of `Schedule.covariate_table`."""
        symbols = self.symbols
        slopes = (
            [*(symbols.slopes[i] for i in self.sloped_covariates), symbols.origin] if self.sloped_covariates else []
        )
        return [*(symbols.covariates[index] for index in self.covariates), *slopes]

    def generate_sources(self) -> tuple[dict[str, str], int]:
        """Return the source of each function, and the size of their environment.

        What changes only with the covariates is computed by the function `prepare`, into the environment.
        """
        symbols = self.symbols
        environment = [*symbols.header, *symbols.parameters, *self.covariate_symbols]
        bindings = bind_environment(environment)
        bindings |= {node.index: f"argument[{index}]" for index, node in enumerate(symbols.states + symbols.inputs)}
        varying = symbols.find_dependence([*symbols.states, *symbols.inputs, symbols.time, symbols.header[layout.STEP]])
        constants = {
            node.index: ""
            for node in list_ancestors(node for nodes in self.functions.values() for node in nodes)
            if node.function is not None and not node.is_boolean and not symbols.find_dependence([node]) & varying
        }
        outputs = [node for nodes in self.functions.values() for node in nodes]
        prepared = [node for node in list_depth_first(outputs, bindings | constants) if node.index in constants]
        sources = {"prepare": generate_source(prepared, bindings)}
        bindings |= bind_environment(environment + prepared)
        sources |= {name: generate_source(nodes, bindings) for name, nodes in self.functions.items()}
        return sources, len(environment) + len(prepared)


def bind_environment(nodes: Sequence[Node]) -> dict[int, str]:
    return {node.index: f"environment[{slot}]" for slot, node in enumerate(nodes)}
