"""How arithmetic and smooth functions act on enclosures. Operands arrive with the same number of axes."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from measurecvx.arrays import EPSILON, Array
from measurecvx.graph.enclosure import intervals, series
from measurecvx.graph.enclosure.enclosure import RULES, Boxes, Enclosure, get_boxes
from measurecvx.graph.enclosure.intervals import ELEMENTARY, SPECIAL, Interval
from measurecvx.graph.enclosure.settings import ENCLOSURE
from measurecvx.graph.enclosure.taylor_model import TaylorModel
from measurecvx.graph.operations import Take
from measurecvx.graph.partials import get_partials

# A remainder is a formula of a few dozen operations and calls of scipy.special, whose errors this factor covers.
_REMAINDER_SLACK = 1 + 1e-9
# The relative error allowed for the rounded constants, such as log Γ(a), in the formula of a derivative.
_DERIVATIVE_ACCURACY = 2.0**-30

MONOTONE_DOMAINS: dict[Any, tuple[float, float]] = {
    **dict.fromkeys((np.arcsinh, np.cbrt, special.erfcx, special.stdtr), (-np.inf, np.inf)),
    **dict.fromkeys((np.arcsin, np.arccos, np.arctanh, special.erfinv), (-1.0, 1.0)),
    **dict.fromkeys((special.ndtri, special.betainc, special.betaincc), (0.0, 1.0)),
    **dict.fromkeys((special.gammainc, special.gammaincc, special.exp1), (0.0, np.inf)),
    np.arccosh: (1.0, np.inf),
}
"""Functions that are monotone in each argument, with the range of the last in which they are defined."""


def make_nonlinear(model: TaylorModel, bounds: Interval, *sources: Enclosure, is_boolean: bool = False) -> Enclosure:
    """Make an enclosure whose error is attributed to the variables that `sources` are sensitive to."""
    boxes = get_boxes(sources)
    if len(boxes.axes) > 1:
        model = model.attribute_error(source.model for source in sources)
    return Enclosure(model, bounds, boxes, is_boolean)


def tighten_enclosure(model: TaylorModel, bounds: Interval, *sources: Enclosure) -> Enclosure:
    """Make the enclosure, with the interval instead of the model wherever the interval is narrower."""
    is_tighter = 2 * model.error < bounds[1] - bounds[0]
    if not is_tighter.all():
        model = model.select(is_tighter, TaylorModel.from_interval(*bounds))
    return make_nonlinear(model, bounds, *sources)


def intersect_bounds(a: Enclosure, bounds: Interval) -> Enclosure:
    return Enclosure(a.model, (np.fmax(a.bounds[0], bounds[0]), np.fmin(a.bounds[1], bounds[1])), a.boxes)


def _enclose_sum(a: Enclosure, b: Enclosure) -> Enclosure:
    return Enclosure(a.model + b.model, intervals.add(a.bounds, b.bounds), get_boxes((a, b)))


def _enclose_negative(a: Enclosure) -> Enclosure:
    lower = -a.bounds[1]
    return Enclosure(-a.model, (lower, lower if a.boxes is None else -a.bounds[0]), a.boxes)


def _enclose_product(a: Enclosure, b: Enclosure) -> Enclosure:
    if a.boxes is None or b.boxes is None:
        a, b = (b, a) if a.boxes is None else (a, b)
        return Enclosure(a.model.scale(b.bounds[0]), intervals.multiply(a.bounds, b.bounds), a.boxes)
    bounds = intervals.power(a.range, 2) if a is b else intervals.multiply(a.range, b.range)
    return make_nonlinear(a.model.multiply(b.model, a.boxes.order), bounds, *((a,) if a is b else (a, b)))


def _enclose_quotient(a: Enclosure, b: Enclosure) -> Enclosure:
    if b.boxes is None:
        return Enclosure(a.model.scale(1 / b.bounds[0]), intervals.multiply(a.bounds, b.bounds, np.divide), a.boxes)
    return _enclose_product(a, compose_function(series.UNIVARIATE_FUNCTIONS[np.reciprocal], b))


def compose_function(function: series.UnivariateFunction, a: Enclosure) -> Enclosure:
    order = get_boxes([a]).order
    lower, upper = intervals.clip(a.range, function.minimum)
    centre = np.broadcast_to(a.model.constant, lower.shape)
    expansion = function.series(centre, np.minimum(lower, centre), np.maximum(upper, centre), order)
    radius = np.maximum(upper - centre, centre - lower)
    error = expansion.remainder + intervals.UNDERFLOW
    for coefficient_error in reversed(expansion.coefficient_errors or [intervals.UNDERFLOW] * (order + 1)):
        error = error * radius + coefficient_error
    model = a.model.substitute_into_series(expansion.coefficients, order)
    model = model.add_rounding_error(int(ELEMENTARY / EPSILON) + 3 * order, error * _REMAINDER_SLACK)
    return tighten_enclosure(model, function.image((lower, upper)), a)


def _enclose_monotone(function: Any, *arguments: Enclosure) -> Enclosure:
    """Enclose a function of `MONOTONE_DOMAINS`. Its series is the integral of a Taylor model of its derivative."""
    *parameters, a = arguments
    minimum, maximum = MONOTONE_DOMAINS[function]
    differentiate: Any = (get_partials(function) or ())[-1]
    boxes = get_boxes(arguments)

    def bound_image(interval: Interval) -> Interval:
        ranges = [*(parameter.range for parameter in parameters), intervals.clip(interval, minimum, maximum)]
        corners = [function(*corner) for corner in itertools.product(*map(intervals.list_distinct_ends, ranges))]
        lower = functools.reduce(np.minimum, corners)
        upper = functools.reduce(np.maximum, corners)
        return intervals.round_outward(lower, upper, SPECIAL, series.SMALLEST_ACCURATE)

    def expand(centre: Array, lower: Array, upper: Array, order: int) -> series.Series:
        line = Boxes(np.zeros((len(boxes.lower), 1)), np.ones((len(boxes.lower), 1)), order - 1)

        def enclose_interval(interval: Interval) -> Enclosure:
            return Enclosure(TaylorModel.from_interval(*interval), interval, line)

        radius = np.maximum(np.maximum(upper - centre, centre - lower), 1e-30) * (1 + 4 * EPSILON)
        model = TaylorModel.from_terms({(): centre, (0,): radius}, np.zeros_like(centre), np.abs(centre) + radius)
        x = Enclosure(model, intervals.round_outward(centre - radius, centre + radius), line)
        hulls = [
            parameter if parameter.boxes is None else enclose_interval(parameter.range) for parameter in parameters
        ]
        slope = differentiate(enclose_interval(bound_image(x.bounds)), *hulls, x).model
        value = TaylorModel.from_interval(*bound_image((centre, centre)))
        coefficients = [
            value.constant,
            *(slope.terms.get((0,) * j, 0.0) / ((j + 1) * radius**j) for j in range(order)),
        ]
        errors = [value.error, slope.error + _DERIVATIVE_ACCURACY * slope.size, *(0.0,) * (order - 1)]
        is_defined = (minimum <= x.bounds[0]) & (x.bounds[1] <= maximum)
        return series.Series(coefficients, np.where(is_defined, 0.0, np.inf), errors)

    result = compose_function(series.UnivariateFunction(bound_image, expand), Enclosure(a.model, a.bounds, boxes))
    return result if get_boxes(parameters) is None else make_nonlinear(result.model, result.bounds, *arguments)


def _enclose_exponential(a: Enclosure) -> Enclosure:
    bounds = intervals.round_outward(np.exp(a.range[0]), np.exp(a.range[1]), ELEMENTARY)
    return tighten_enclosure(a.model.exponentiate(get_boxes([a]).order), intervals.clip(bounds, 0.0), a)


def _enclose_power(a: Enclosure, b: Enclosure) -> Any:
    if b.boxes is not None:
        # The logarithm of a constant base is enclosed too, so that its rounding counts. A negative base has no bound.
        return np.where(a >= 0, np.exp(b * np.log(Enclosure(a.model, a.bounds, b.boxes))), np.nan)
    exponents = b.bounds[0]
    distinct = np.unique(exponents)
    if len(distinct) > ENCLOSURE.max_distinct_exponents and (a.range[0] >= 0).all():
        return compose_function(series.make_power(exponents), a)
    powers = {0.0: Enclosure.from_constant(np.ones(a.shape)), 1.0: a}
    if exponents.size == 1:
        return _raise_to_power(a, float(distinct[0]), powers)
    stacked = Enclosure.concatenate([_raise_to_power(a, float(exponent), powers) for exponent in distinct])
    indices = np.searchsorted(distinct, exponents[0]) * a.size + np.arange(a.size).reshape(a.shape)
    return stacked.take(Take(indices, stacked.shape))


def _raise_to_power(a: Enclosure, exponent: float, powers: dict[float, Enclosure]) -> Enclosure:
    """Enclose a ** exponent, given some `powers` of a, to which it is added."""
    if exponent not in powers and (exponent < 0 or not exponent.is_integer()):
        powers[exponent] = compose_function(series.make_power(exponent), a)
    elif exponent not in powers:
        low, high = (_raise_to_power(a, part, powers).model for part in (exponent // 2, exponent - exponent // 2))
        model = low.multiply(high, get_boxes([a]).order)
        powers[exponent] = make_nonlinear(model, intervals.power(a.range, exponent), a)
    return powers[exponent]


def _enclose_logaddexp(a: Enclosure, b: Enclosure) -> Enclosure:
    # Expand about the larger of the two, so that the other may be -inf.
    mask = (a.range[0] >= b.range[0]).astype(float)
    is_first = Enclosure(TaylorModel.from_constant(mask), (mask, mask), get_boxes((a, b)), is_boolean=True)
    larger = Enclosure.apply(np.where, is_first, a, b)
    smaller = Enclosure.apply(np.where, is_first, b, a)
    ends = np.logaddexp(a.range[0], b.range[0]), np.logaddexp(a.range[1], b.range[1])
    total = larger + compose_function(series.SOFTPLUS, smaller - larger)
    return intersect_bounds(total, intervals.round_outward(*ends, ELEMENTARY, ELEMENTARY))


def _enclose_times_log(log: Callable, x: Enclosure, y: Enclosure) -> Any:
    return np.where(x == 0, 0.0, x * log(y))


def _enclose_entropy(a: Enclosure) -> Enclosure:
    """−a·log a is concave and greatest at 1/e. That bounds it near zero, where the product's factors do not."""
    lower, upper = intervals.clip(a.range, 0.0)
    minimum = np.minimum(special.entr(lower), special.entr(upper))
    bounds = intervals.round_outward(minimum, special.entr(np.clip(1 / math.e, lower, upper)), SPECIAL)
    product = intersect_bounds(-_enclose_times_log(np.log, a, a), bounds)
    return tighten_enclosure(product.model, product.bounds, a)


def multiply_irrational(a: Any, rounded_factor: float) -> Any:
    product: Enclosure = a * rounded_factor
    bounds = intervals.round_outward(*product.bounds, relative=2 * EPSILON)
    return Enclosure(product.model.add_rounding_error(2), bounds, a.boxes)


RULES.update(
    {
        **{
            function: functools.partial(compose_function, rule)
            for function, rule in series.UNIVARIATE_FUNCTIONS.items()
        },
        **{function: functools.partial(_enclose_monotone, function) for function in MONOTONE_DOMAINS},
        np.add: _enclose_sum,
        np.subtract: lambda a, b: _enclose_sum(a, _enclose_negative(b)),
        np.negative: _enclose_negative,
        np.multiply: _enclose_product,
        np.divide: _enclose_quotient,
        np.square: lambda a: _enclose_product(a, a),
        np.power: _enclose_power,
        np.exp: _enclose_exponential,
        np.hypot: lambda a, b: np.sqrt(a**2 + b**2),
        np.exp2: lambda a: np.exp(multiply_irrational(a, math.log(2))),
        np.log2: lambda a: multiply_irrational(np.log(a), 1 / math.log(2)),
        np.log10: lambda a: multiply_irrational(np.log(a), 1 / math.log(10)),
        np.tan: lambda a: np.sin(a) / np.cos(a),
        np.sinh: lambda a: (np.expm1(a) - np.expm1(-a)) / 2,
        np.cosh: lambda a: (np.exp(a) + np.exp(-a)) / 2,
        np.logaddexp: _enclose_logaddexp,
        special.logit: lambda a: np.log(a) - np.log1p(-a),
        special.log_expit: lambda a: -compose_function(series.SOFTPLUS, -a),
        special.erf: lambda a: 2 * special.ndtr(multiply_irrational(a, math.sqrt(2))) - 1,
        special.erfc: lambda a: 2 * special.ndtr(multiply_irrational(a, -math.sqrt(2))),
        special.gamma: lambda a: np.where(a > 0, np.exp(special.gammaln(a)), np.nan),
        special.betaln: lambda a, b: special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b),
        special.xlogy: lambda x, y: -_enclose_entropy(x) if x is y else _enclose_times_log(np.log, x, y),
        special.xlog1py: functools.partial(_enclose_times_log, np.log1p),
        special.entr: _enclose_entropy,
    }
)
