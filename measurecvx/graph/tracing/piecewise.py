"""Selection, rounding, interpolation and splines, on tracers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from measurecvx.arrays import Array, make_read_only
from measurecvx.graph.functions import OpaqueFunction, PiecewisePolynomial, SearchSorted, require_condition
from measurecvx.graph.settings import RECORDER
from measurecvx.graph.tracing.context import UnrecordableError
from measurecvx.graph.tracing.element_types import make_types, promote_types
from measurecvx.graph.tracing.rearranging import convert_to_array
from measurecvx.graph.tracing.tracer import (
    IMPLEMENTATIONS,
    SERIES_IMPLEMENTATIONS,
    Tracer,
    apply_elementwise,
    as_tracer,
)


def _select_where(condition: Any, x: Any, y: Any) -> Tracer:
    types = promote_types([as_tracer(x).types, as_tracer(y).types], is_weak=True)
    return convert_to_array(apply_elementwise(np.where, condition, x, y, types=types))


def _select_first(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _select_where(condition, choice, default)
    return default


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    array: Any = as_tracer(a)
    lower = min if a_min is None else a_min
    upper = max if a_max is None else a_max
    array = np.positive(array) if lower is None else np.maximum(array, lower)
    return array if upper is None else np.minimum(array, upper)


def _clip_series(a: Any, lower: float | None = None, upper: float | None = None) -> Any:
    """Clip a Series to numbers. pandas ignores a NaN bound and reorders the bounds, so other bounds are refused."""
    if not (-np.inf if lower is None else float(lower)) <= (np.inf if upper is None else float(upper)):
        raise UnrecordableError("`clip` of a Series with bounds out of order")
    return _clip(a, lower, upper)


def _round_decimals(a: Any, decimals: int = 0) -> Any:
    array = as_tracer(a)
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(array * scale) / scale if decimals > 0 else np.rint(array / scale) * scale
    return Tracer(rounded.node, promote_types([array.types]))


def _is_close(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    first = as_tracer(a).astype(float)
    second = as_tracer(b).astype(float)
    return (np.abs(first - second) <= atol + rtol * np.abs(second)) & np.isfinite(second) | (first == second)


def _is_in(element: Any, test_elements: Any) -> Any:
    knots = np.unique(_read_knots(np.sort(np.ravel(test_elements))))
    return _search_sorted(knots, element, "left") != _search_sorted(knots, element, "right")


def _replace_nonfinite(x: Any, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Any:
    array = as_tracer(x)
    limits = np.nan_to_num([np.inf, -np.inf], posinf=posinf, neginf=neginf)
    infinite = np.where(array > 0, *limits)  # type: ignore[operator]
    return np.where(np.isfinite(array), array, np.where(np.isnan(array), nan, infinite)).astype(array.dtype)


def _compute_sinc(x: Any) -> Any:
    angle = as_tracer(x) * np.pi
    return np.where(angle == 0, 1.0, np.sin(angle) / angle)


def _space_linearly(start: Any, stop: Any, num: int = 50) -> Any:
    first, last = np.broadcast_arrays(as_tracer(start).astype(float), as_tracer(stop).astype(float))
    points = np.multiply.outer(np.arange(num), (last - first) / max(num - 1, 1)) + first
    if num > 1:
        points[-1] = last
    return points


def _read_knots(knots: Any) -> Array:
    array = np.array(knots, dtype=float)
    if array.ndim != 1 or not (array[1:] >= array[:-1]).all():
        raise UnrecordableError("a table whose knots do not increase")
    return make_read_only(array)


def _search_sorted(a: Any, v: Any, side: Any = "left") -> Tracer:
    return apply_elementwise(SearchSorted(_read_knots(a), side), v, types=make_types(int))


def _interpolate_linearly(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    """`np.interp`, as the continuous polyline inside its knots, with a jump for each repeated knot and end value."""
    x = as_tracer(x).astype(float)
    knots = _read_knots(xp)
    values = as_tracer(fp).astype(float)
    if values.node.value is None:  # the table varies with the point, and the abscissas must not
        basis = np.stack([np.interp(np.asarray(x), knots, column) for column in np.eye(len(knots))], axis=-1)
        result = basis @ values
    else:
        runs = np.split(np.arange(len(knots)), np.flatnonzero(np.diff(knots) == 0) + 1)
        polylines = [apply_elementwise(_build_polyline(knots[run], values.node.value[run]), x) for run in runs]
        conditions = [x < knots[run[0]] for run in runs[1:]]
        result = _select_first(conditions, polylines[:-1], polylines[-1])
    result = result if left is None else np.where(x < knots[0], left, result)
    result = result if right is None else np.where(x > knots[-1], right, result)
    return Tracer(result.node, result.types)


def _build_polyline(knots: Array, values: Array) -> PiecewisePolynomial:
    """Build the polyline that is constant beyond its first and last knots."""
    if not (np.isfinite(knots).all() and np.isfinite(values).all()):
        raise UnrecordableError("`interp` on a table that is not finite")
    slopes = np.diff(values) / np.diff(knots)
    return PiecewisePolynomial(
        np.r_[knots[0], knots, knots[-1]], np.array([np.r_[values[0], values], np.r_[0, slopes, 0]])
    )


def evaluate_curve(curve: Any, x: Any) -> Any:
    """Record a call of one of the one-dimensional interpolators of `scipy.interpolate`."""
    from scipy import interpolate

    x = as_tracer(x).to_numpy().astype(float)
    if isinstance(curve, interpolate.interp1d):
        return _evaluate_interp1d(curve, x)
    original = curve
    if isinstance(curve, interpolate.BSpline) and curve.c.ndim == 1:
        curve = interpolate.PPoly.from_spline(curve, curve.extrapolate)
        inner = slice(original.k, len(original.t) - original.k)
        curve = interpolate.PPoly(
            curve.c[:, inner][:, :-1] if original.k else curve.c, curve.x[inner], curve.extrapolate
        )
    is_modelled = isinstance(curve, interpolate.PPoly) and curve.c.ndim == 2 and curve.extrapolate != "periodic"
    if not is_modelled or (polynomial := _convert_ppoly(curve)) is None:
        return _apply_opaque_curve(original, x)
    values = apply_elementwise(polynomial, x)
    return convert_to_array(values if curve.extrapolate else _require_within(x, curve.x, values))


def _convert_ppoly(curve: Any) -> PiecewisePolynomial | None:
    """Convert a `PPoly`, unless it is discontinuous or its knots decrease."""
    widths = np.diff(curve.x)
    is_kept = widths > 0
    coefficients = curve.c[::-1, is_kept]
    if (widths < 0).any() or coefficients.dtype != float:
        return None
    ends = np.polynomial.polynomial.polyval(widths[is_kept], coefficients, tensor=False)
    if np.abs(ends[:-1] - coefficients[0, 1:]).max(initial=0) > RECORDER.continuity_tolerance * np.abs(ends).max():
        return None
    return PiecewisePolynomial(np.append(curve.x[:-1][is_kept], curve.x[-1]), coefficients)


def _evaluate_interp1d(curve: Any, x: Any) -> Any:
    # No public attribute gives the kind. A cubic that agrees with a line at four points is that line.
    samples = np.concatenate([curve.x, *(curve.x[:-1] + fraction * np.diff(curve.x) for fraction in (1 / 3, 2 / 3))])
    is_linear = curve.y.ndim == 1 and np.allclose(curve(samples), np.interp(samples, curve.x, curve.y), 1e-14, 0)
    if not is_linear or isinstance(curve.fill_value, str):
        return _apply_opaque_curve(curve, x)
    if curve.bounds_error:
        return convert_to_array(_require_within(x, curve.x, _interpolate_linearly(x, curve.x, curve.y)))
    return convert_to_array(_interpolate_linearly(x, curve.x, curve.y, *curve([-np.inf, np.inf])))


def _require_within(x: Any, knots: Array, values: Any) -> Tracer:
    return apply_elementwise(require_condition, (x >= knots[0]) & (x <= knots[-1]), values)


def _apply_opaque_curve(curve: Callable, x: Any) -> Tracer:
    if np.shape(curve(np.empty(0))) != (0,):
        raise UnrecordableError("an interpolator with several outputs")
    return convert_to_array(apply_elementwise(OpaqueFunction(curve, (float,)), x))


_ACCEPTING_SERIES: dict[Any, Callable] = {
    np.where: _select_where,
    np.select: _select_first,
    np.isclose: _is_close,
    np.isin: _is_in,
    np.nan_to_num: _replace_nonfinite,
    np.searchsorted: _search_sorted,
    np.digitize: lambda x, bins, right=False: _search_sorted(bins, x, "left" if right else "right"),
    np.interp: _interpolate_linearly,
}
IMPLEMENTATIONS.update(_ACCEPTING_SERIES)
IMPLEMENTATIONS.update(
    {
        np.clip: _clip,
        np.round: _round_decimals,
        np.around: _round_decimals,
        np.sinc: _compute_sinc,
        np.i0: special.i0,
        np.linspace: _space_linearly,
    }
)
SERIES_IMPLEMENTATIONS.update(dict.fromkeys(_ACCEPTING_SERIES))
SERIES_IMPLEMENTATIONS[np.clip] = _clip_series
