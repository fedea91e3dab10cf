"""Recording the user's functions of `p`, `x` and `row` as scalar expressions."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from measurecvx.arrays import Array
from measurecvx.graph.builder import Node
from measurecvx.graph.operations import UnsupportedOperationError
from measurecvx.graph.tracing.context import UnrecordableError
from measurecvx.graph.tracing.recorder import Recorder
from measurecvx.graph.tracing.tracer import Tracer
from measurecvx.pk.engine import layout
from measurecvx.pk.settings import SYMBOLIC
from measurecvx.pk.study import Study
from measurecvx.pk.symbolic.expressions import Symbols
from measurecvx.pk.symbolic.source import check_operations


class _Namespace:
    """`p` or `row`, whose attributes are computed as they are read."""

    def __init__(self, read_attribute: Callable[[str], Any]) -> None:
        self.__read_attribute = read_attribute

    def __getattr__(self, name: str) -> Any:
        return self.__read_attribute(name)

    __getitem__ = __getattr__


class FunctionRecorder:
    """Records functions of the parameters `names` and of the covariates of `study`."""

    def __init__(self, study: Study, names: Sequence[str], state_count: int) -> None:
        for name in names:
            if name == "t":
                raise ValueError("A parameter cannot be named t, because p.t is the time. Rename it.")
            if name.lower() in study.covariate_names:
                raise ValueError(
                    f"{name} is both a parameter and a column of the study. Rename the parameter, or drop the column."
                )
        self.symbols = Symbols(len(names), len(study.covariate_names), state_count)
        self.read_names: set[str] = set()
        """The parameters that some function has read."""
        self._study = study
        self._names = list(names)
        self._text_names: list[str] = []

    def record(self, function: Callable, name: str, first_argument: str | None = None, output: int = 0) -> list[Node]:
        """Record the flattened value of `function(p)`, or with a `first_argument` of "x" or "row" before `p`.

        `name` is the function's in errors, and `output` is the index of the row's output.
        """
        for is_enumerated in (False, True):
            errors: list[Exception] = []
            self._text_names.clear()

            def call(copy: Callable, vector: Tracer) -> Any:
                arguments = [_Namespace(lambda name: self._read_parameter(name, vector, is_enumerated))]
                if first_argument == "row":
                    arguments.insert(0, _Namespace(lambda name: self._read_row(name, vector, output)))
                state = vector[[self.symbols.get_position(symbol) for symbol in self.symbols.states]]
                try:
                    return copy(state, *arguments) if first_argument == "x" else copy(*arguments)
                except Exception as error:
                    errors.append(error)
                    raise

            bounds = np.full(len(self.symbols.nodes), np.inf)
            try:
                graph = Recorder(-bounds, bounds, self._make_grid).record(function, call)
                nodes = self.symbols.expand_graph(graph)
                check_operations(nodes)
            except UnrecordableError as error:
                cause = str(error)
            except UnsupportedOperationError as error:
                cause = f"`{error}`, which has no compiled form"
            else:
                # An error on one branch may be the user's own guard, and makes the value NaN there. A typo is not.
                for failure in errors:
                    if isinstance(failure, AttributeError | NameError):
                        _raise_from_function(failure, name)
                return nodes
            if self._text_names and (errors or is_enumerated):
                # The function may have used the text as a number, as in a column of weights with their unit.
                errors = errors or [ValueError(f"The function `{name}` cannot be compiled, because it uses {cause}.")]
                errors[0].add_note(f"The covariate {self._text_names[0]} is text, in which numbers are not recognized.")
            if errors:
                _raise_from_function(errors[0], name)
        raise ValueError(
            f"The function `{name}` cannot be compiled, because it uses {cause}. It must return numbers that it "
            "computes with arithmetic, `if`, and the elementary functions of math and NumPy."
        )

    def _read_parameter(self, name: str, vector: Tracer, is_enumerated: bool) -> Any:
        study = self._study
        if name in self._names:
            self.read_names.add(name)
            return vector[self.symbols.get_position(self.symbols.parameters[self._names.index(name)])]
        if name == "t":
            if name in study.covariate_names:
                raise ValueError("p.t is the time, but the study also has a column t. Rename or drop the column.")
            return vector[layout.TIME]
        if name not in study.covariate_names:
            raise AttributeError(
                f"p has no attribute {name!r}. The parameters are {self._names}, the covariates are "
                f"{list(study.covariate_names)}, and p.t is the time."
            )
        events = study.events
        index = study.covariate_names.index(name)
        covariate = vector[self.symbols.get_position(self.symbols.covariates[index])]
        if (levels := study.covariate_levels.get(name)) and not np.isnan(events.covariates[:, index]).any():
            self._text_names.append(name)
            return levels[_branch_on_values(covariate, range(len(levels)))]
        study.get_covariate_index(name)  # it raises if the covariate has an invalid or a missing value
        if is_enumerated and np.array_equal(events.covariates_from[:, index], events.covariates_to[:, index]):
            values = np.union1d(events.covariates[:, index], events.covariates_to[:, index]).tolist()
            if len(values) <= SYMBOLIC.max_enumerated_value_count:
                return _branch_on_values(covariate, values)
        return covariate

    def _read_row(self, name: str, vector: Tracer, output: int) -> Any:
        positions = {"prediction": layout.PREDICTION, "value": layout.VALUE, "assay_sd": layout.ASSAY_SD}
        if name == "output":
            return self._study.outputs[output]
        if name not in positions:
            raise AttributeError(f"row has no attribute {name!r}. It has prediction, value, output and assay_sd.")
        return vector[positions[name]]

    def _make_grid(self, count: int) -> Array:
        """The values on which the recorder finds the range of an index: the study's covariates."""
        covariates = np.unique(np.nan_to_num(self._study.events.covariates), axis=0)
        grid = np.ones((len(covariates), len(self.symbols.nodes)))
        grid[:, [self.symbols.get_position(symbol) for symbol in self.symbols.covariates]] = covariates
        return grid


def _branch_on_values[Value](covariate: Tracer, values: Sequence[Value]) -> Value:
    """Return the one of the increasing `values` that `covariate` has. The recorder follows each branch."""
    return next((value for value in values[:-1] if covariate <= value), values[-1])


def _raise_from_function(error: Exception, name: str) -> NoReturn:
    error.add_note(f"It was raised in the function `{name}`.")
    raise error
