"""The gradient of a model in its parameters, as a function of the point that can itself be recorded."""

import functools
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from measurecvx.arrays import Array, read_real_array
from measurecvx.graph.builder import Builder, Node, copy_to_builder, extract_graph, list_ancestors
from measurecvx.graph.dependence import find_coordinate_dependence
from measurecvx.graph.differentiate import differentiate_nodes
from measurecvx.graph.evaluate import Graph
from measurecvx.graph.functions import BOOLEAN_FUNCTIONS, COMPARISONS, MAXIMA, MINIMA, require_condition
from measurecvx.graph.operations import UnsupportedOperationError
from measurecvx.graph.tracing.context import UnrecordableError
from measurecvx.graph.tracing.element_types import FLOAT
from measurecvx.graph.tracing.recorder import Recorder
from measurecvx.graph.tracing.tracer import Tracer, as_tracer, is_traced
from measurecvx.kernels.settings import MODEL_GRADIENT
from measurecvx.kernels.verification import are_close
from measurecvx.numerics.finite_differences.five_point import apply_rule
from measurecvx.numerics.finite_differences.fixed_step import DifferenceStep, choose_step, estimate_derivative

_NONSMOOTH_FUNCTIONS = BOOLEAN_FUNCTIONS | MAXIMA | MINIMA | {np.absolute}


class ModelGradient:
    """x ↦ the derivatives (parameters, responses) of `model(x, theta)`.

    They are exact where the model has a graph in both arguments. Otherwise they are finite differences, with steps
    that suit the `test points`, a list of points, or the point itself if there are none.
    """

    def __init__(self, model: Callable, theta: Array, test_points: list[Any] | None = None) -> None:
        self.__wrapped__ = model
        self._theta = theta
        self._test_points = test_points
        self._graphs: dict[tuple[int, ...], Graph | None] = {}
        if test_points and self._get_graph(np.shape(test_points[0])) is None:
            self._steps  # noqa: B018  (choose them here, not once in each worker)

    def __call__(self, x: Any) -> Any:
        is_tracer = is_traced(x)
        point = as_tracer(x) if is_tracer else np.asarray(x, dtype=float)
        graph = self._get_graph(point.shape)
        if isinstance(point, Tracer):
            if graph is None:
                raise UnrecordableError("a model that can be differentiated only by finite differences")
            gradient = point.node.builder.inline(graph, point.node.convert_to_float().reshape(point.size))[1]
            return Tracer(gradient.reshape((self._theta.size, -1)), FLOAT)
        centre = self._evaluate_model(x, 0, 0.0)
        if graph is not None:
            value, derivatives = graph.evaluate(point.reshape(1, -1))
            is_same_model = value.size == centre.size and are_close(value, centre, 1e-13 * np.abs(centre).max()).all()
            if is_same_model and np.isfinite(derivatives).all():
                return derivatives.reshape(self._theta.size, -1)
        steps = self._steps if self._test_points else self._choose_steps([x])

        def respond(index: int, change: float) -> Array:
            return self._evaluate_model(x, index, change) if change else centre

        with np.errstate(all="ignore"):
            return np.array([estimate_derivative(functools.partial(respond, i), step) for i, step in enumerate(steps)])

    def _get_graph(self, point_shape: tuple[int, ...]) -> Graph | None:
        """Return the graph of the model's value and gradient, for points of `point_shape`."""
        if point_shape not in self._graphs:
            self._graphs[point_shape] = self._try_to_build(self._build_exact_graph, point_shape) or (
                self._try_to_build(self._build_difference_graph, point_shape) if self._test_points else None
            )
        return self._graphs[point_shape]

    @staticmethod
    def _try_to_build(build: Callable[[tuple[int, ...]], Graph | None], point_shape: tuple[int, ...]) -> Graph | None:
        try:
            return build(point_shape)
        except UnrecordableError, UnsupportedOperationError:
            return None

    def _record_model(self, point_shape: tuple[int, ...], fixed_theta: Any = None) -> Graph:
        """Record the model as a function of x and theta, end to end, or of x alone with `fixed_theta`."""
        dim = int(np.prod(point_shape))
        theta = self._theta.ravel() if fixed_theta is None else np.empty(0)

        def call_model(model: Callable, vector: Tracer) -> Any:
            x = vector[:dim].copy() if point_shape else vector[0].item()
            return model(x, vector[dim:].reshape(self._theta.shape)[()] if fixed_theta is None else fixed_theta)

        def make_grid(count: int) -> Array:
            return np.array([np.append(test_point, theta) for test_point in self._test_points or []]).reshape(
                -1, dim + len(theta)
            )

        lower = np.append(np.full(dim, -np.inf), theta - 2 * MODEL_GRADIENT.tie_tolerance)
        upper = np.append(np.full(dim, np.inf), theta + 2 * MODEL_GRADIENT.tie_tolerance)
        return Recorder(lower, upper, make_grid).record(self.__wrapped__, call_model)

    def _build_exact_graph(self, point_shape: tuple[int, ...]) -> Graph | None:
        value = copy_to_builder(self._record_model(point_shape))[0]
        dim = value.builder.point.size - self._theta.size
        if self._has_tied_test(value, dim):
            return None
        derivatives = (differentiate_nodes([value], dim + index)[0] for index in range(self._theta.size))
        gradient = [value.builder.apply(require_condition, np.isfinite(value), node) for node in derivatives]
        builder = Builder(dim)
        vector = builder.concatenate([builder.point, builder.add_constant(self._theta)])
        return extract_graph(builder.inline(extract_graph([value, value.builder.concatenate(gradient)]), vector))

    def _has_tied_test(self, value: Node, dim: int) -> bool:
        vector = np.append(np.zeros(dim), self._theta)[None]
        for node in list_ancestors([value]):
            if node.function in COMPARISONS:
                difference = node.inputs[0] - node.inputs[1]
                dependence = find_coordinate_dependence(difference)
                is_of_theta = dependence.any(axis=1) & ~dependence[:, :dim].any(axis=1)
                if (
                    is_of_theta
                    & (np.abs(extract_graph([difference]).evaluate(vector)[0]) <= MODEL_GRADIENT.tie_tolerance)
                ).any():
                    return True
        return False

    def _build_difference_graph(self, point_shape: tuple[int, ...]) -> Graph | None:
        """Record the five-point rule, for a smooth model that can be recorded in x but not in theta."""
        builder = Builder(int(np.prod(point_shape)))

        def respond(index: int, change: float) -> Node:
            return builder.inline(self._record_model(point_shape, self._shift_theta(index, change)), builder.point)[0]

        value = respond(0, 0.0)
        if any(node.function in _NONSMOOTH_FUNCTIONS for node in list_ancestors([value])):
            return None
        gradient = [
            apply_rule(functools.partial(respond, i), step.length, step.side)[0] for i, step in enumerate(self._steps)
        ]
        return extract_graph([value, builder.concatenate(gradient)])

    @cached_property
    def _steps(self) -> list[DifferenceStep]:
        return self._choose_steps(self._test_points or [])

    def _evaluate_model(self, x: Any, index: int, change: float) -> Array:
        value = self.__wrapped__(x.copy() if isinstance(x, np.ndarray) else x, self._shift_theta(index, change))
        if np.asarray(value).dtype.kind not in "biuf":
            read_real_array(value, "The model's value")
        return np.array(value, dtype=float).ravel()

    def _shift_theta(self, index: int, change: float) -> Any:
        theta = self._theta.copy()
        theta.flat[index] += change
        return theta[()]

    def _choose_steps(self, points: list[Any]) -> list[DifferenceStep]:
        def respond(index: int, change: float) -> Array:
            try:
                return np.concatenate([self._evaluate_model(x, index, change) for x in points])
            except Exception:  # the model is not defined for that parameter
                return np.full(len(centre), np.nan)

        with np.errstate(all="ignore"):
            centre = np.concatenate([self._evaluate_model(x, 0, 0.0) for x in points])
            return [choose_step(functools.partial(respond, i), value) for i, value in enumerate(self._theta.flat)]
