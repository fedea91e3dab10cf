"""A kernel keeps the meaning that it had when it was given, and says so when it cannot."""

import functools
import math
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, sparse, special, stats

from measurecvx.domains import Box, Interval
from measurecvx.kernels import as_kernel, vectorized

UNIT, HALF = Interval(0, 1), np.array([[0.5]])
POWER, CALLS = 1, 0


def raise_to_power(x):
    return x**POWER


def count_call(x):
    global CALLS
    CALLS += 1
    return x


class Scaled:
    def __init__(self):
        self.scale, self.calls, self.note = 2.0, 0, ""

    @property
    def twice(self):
        return 2 * self.scale

    def kernel(self, x):
        self.calls += 1
        return self.twice * raise_to_power(x) * (x > 0.999)


def test_rebinding_does_not_change_a_kernel(monkeypatch):
    def helper(x):
        return x**k

    def compute_recursively(x, depth=2):
        return x**k if depth == 0 else compute_recursively(x, depth - 1)

    helpers, kernels = {"f": [helper]}, []
    for k in range(1, 4):
        monkeypatch.setitem(globals(), "POWER", k)
        spellings = [
            lambda x: x**k,
            lambda x: helper(x),
            lambda x: helpers["f"][0](x),
            lambda x, f=helper: f(x),
            lambda x: sum(raise_to_power(x) for _ in range(1)),
            functools.partial(lambda f, x: f(x), helper),
            compute_recursively,
            vectorized(helper),
        ]
        kernels.append([as_kernel(spelling, UNIT) for spelling in spellings])
    for power, row in enumerate(kernels, 1):
        for kernel in row:
            kernel.check_unchanged()
            assert kernel.evaluate(HALF) == 0.5**power


def list_changes():
    edges, listed, table = np.linspace(0, 1, 1001), [0.0, 0.999], pd.DataFrame({"edge": [0.999], "other": [0.0]})
    settings, holder, model = {"edge": 0.999}, SimpleNamespace(edge=0.999), Scaled()
    parameter, series, cuts = cp.Parameter(value=0.999), pd.Series([0.999]), [0.999]
    frozen, shifts = stats.norm(loc := np.zeros(1)), np.zeros(1)
    cached = functools.cache(lambda x: shifts[0] * (x > 0.999))
    return [
        (lambda x: x > edges[999], lambda: edges.__setitem__(999, 0.9995)),
        (lambda x, edges=edges: x > edges[999], lambda: edges.__setitem__(999, 0.9995)),
        (vectorized(lambda x: x > edges[999]), lambda: edges.__setitem__(999, 0.9995)),
        (lambda x: x > listed[1], lambda: listed.__setitem__(1, 0.9995)),
        (lambda x: np.digitize(x, cuts), lambda: cuts.append(0.9995)),
        (lambda x: x > table.edge, lambda: table.__setitem__("edge", 0.9995)),
        (lambda x: x > series, lambda: series.__setitem__(0, 0.9995)),
        (lambda x: x > settings["edge"], lambda: settings.update(edge=0.9995)),
        (lambda x: x > holder.edge, lambda: setattr(holder, "edge", 0.9995)),
        (lambda x: x > parameter.value, lambda: setattr(parameter, "value", 0.9995)),
        (lambda x: frozen.pdf(x) * (x > 0.999), lambda: loc.fill(1)),
        (cached, lambda: shifts.fill(1)),
        (model.kernel, lambda: setattr(model, "scale", 3.0)),
    ]


@pytest.mark.parametrize("case", range(len(list_changes())))
def test_a_change_that_probes_cannot_see_is_noticed(case):
    function, change = list_changes()[case]
    kernel = as_kernel(function, UNIT)
    kernel.check_unchanged()
    change()
    with pytest.raises(ValueError, match="expect again"):
        kernel.check_unchanged()


def test_changes_to_what_the_kernel_does_not_read_are_allowed():
    model, table, rows, settings = Scaled(), pd.DataFrame({"y": [1.0], "fit": [0.0]}), [1.0], {"a": 1, "b": 2}
    kernel = as_kernel(lambda x: model.kernel(x) + table["y"] * rows[0] * settings["a"], UNIT)
    model.note, model.scale, table["fit"], table["new"], settings["b"] = "solved", float("2"), 1.0, 2.0, 3
    rows.append(2.0)
    kernel.check_unchanged()
    assert kernel.evaluate(HALF) == 1


def test_a_random_kernel_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="random"):
        as_kernel(lambda x: x + rng.normal(), UNIT).check_unchanged()


def test_counters_reach_the_user_and_do_not_stop_batching():
    calls, counter, model = 0, {"calls": 0}, Scaled()

    def function(x):
        nonlocal calls
        calls += 1
        counter["calls"] += 1
        return count_call(x) + model.kernel(x)

    before = CALLS
    kernel = as_kernel(function, UNIT)
    kernel.evaluate(UNIT.scan(1000))
    kernel.check_unchanged()
    assert kernel.is_batched
    assert 0 < calls == counter["calls"] == model.calls == CALLS - before < 20


@pytest.mark.parametrize("record", [float, np.copy, lambda x: x])
def test_a_function_that_records_its_points_sees_real_ones(record):
    seen, rare = [], []

    def function(x):
        seen.append(record(x))
        if x == 1:
            rare.append(x)
        return x

    kernel = as_kernel(function, UNIT)
    kernel.evaluate(UNIT.scan(20))
    kernel.check_unchanged()
    assert rare == [1.0]
    assert np.array(seen).ndim == 1
    assert (min(seen), max(seen)) == (0, 1)


def test_a_reused_output_buffer_is_copied():
    buffer = np.zeros(2)

    def function(x):
        buffer[0], buffer[1] = x, -x
        return buffer

    kernel, points = as_kernel(function, UNIT), UNIT.scan(5)
    np.testing.assert_array_equal(kernel.evaluate(points), points * [1, -1])
    kernel.check_unchanged()


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: np.where(x == 1, [0, np.nan], x), ValueError, r"NaN in entry 1 at the point 1\.0"),
        (lambda x: 1 / x, ValueError, r"\+inf at the point 0\.0"),
        (np.log, ValueError, r"-inf at the point 0\.0.*log_expect"),
        (vectorized(lambda x: np.sqrt(x - 1e-9)), ValueError, r"NaN at the point 0\.0"),
        (lambda x: (x - 1e-9) ** 0.5, TypeError, r"complex value at the point 0\.0"),
        (lambda x: x if x < 1 else None, TypeError, r"None at the point 1\.0"),
        (lambda x: "1", TypeError, "not a number"),
        (lambda x: [x] * (1 if x < 1 else 2), ValueError, r"shape \(2,\) at the point 1\.0"),
        (lambda x: [x, [x, x]], ValueError, "different shapes"),
        (lambda x: [], ValueError, "empty"),
        (lambda x: x * cp.Variable(), TypeError, "cvxpy expression"),
        (lambda x: [1, x * cp.Parameter()], TypeError, "cvxpy expression"),
        (3.0, TypeError, "function of one point"),
    ],
)
def test_bad_values_are_named(function, error, words):
    with pytest.raises(error, match=words):
        as_kernel(function, UNIT).evaluate(UNIT.scan(5))


def test_the_users_exception_arrives_with_its_traceback_and_the_point():
    def evaluate_or_raise(beta):
        return math.sqrt(beta[0] - 1e-9)

    square = Box([(0, 1), (2, 2.5)])
    with pytest.raises(ValueError, match=r"the point \[0\.0, 2") as caught:
        as_kernel(evaluate_or_raise, square).evaluate(square.scan(9))
    assert caught.traceback[-1].name == "evaluate_or_raise"


def test_a_log_kernel_may_be_minus_infinity_and_unused_branches_are_silent():
    zero = np.zeros((1, 1))
    assert as_kernel(np.log, UNIT, log=True).evaluate(zero) == -np.inf
    guarded = as_kernel(lambda x: np.where(x > 0, np.sin(x) * (1 / x), 1), UNIT)
    assert guarded.evaluate(zero) == 1
    assert guarded.verify_values(zero)


@pytest.mark.parametrize("edit", ["first bit", "last bit", "two signs", "every sign", "swap"])
def test_a_small_edit_of_a_large_table_is_noticed(edit):
    table = np.random.default_rng(0).normal(size=300_000)
    kernel = as_kernel(lambda x: x * table[7] ** 2, UNIT)
    kernel.check_unchanged()
    indices = {"first bit": [0], "last bit": [-1], "two signs": [20, 21], "every sign": slice(None), "swap": [9, 1030]}
    old = table[indices[edit]]
    table[indices[edit]] = np.nextafter(old, np.inf) if "bit" in edit else -old if "sign" in edit else old[::-1]
    with pytest.raises(ValueError, match="`table`"):
        kernel.check_unchanged()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.interp(x, [0, 1, 20], [0, 3, 4]),
        interpolate.CubicSpline([0, 1, 2, 20], [0, 3, 4, 1]),
        lambda x: np.searchsorted([0.3, 1], x),
        lambda x: stats.triang.pdf(x, 0.3),
        special.spence,
        lambda x: np.argmax(np.sin(x)),
        lambda x, matrix=sparse.eye_array(20, format="csr"): matrix @ x,  # noqa: B008
    ],
)
def test_recording_again_reports_no_change_in_a_frame_with_other_columns(function):
    frame = pd.DataFrame({"time": np.linspace(1, 9, 20), "other": 0.0})
    kernel = as_kernel(lambda x: function(x * frame["time"].values), UNIT)
    assert kernel.graph is not None
    kernel.check_unchanged()
    frame.loc[3, "time"] = 7
    with pytest.raises(ValueError, match="has changed"):
        kernel.check_unchanged()
