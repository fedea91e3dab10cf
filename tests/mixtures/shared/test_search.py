"""Shared parameters, against closed forms and against the profile that separate fits give."""

import pickle
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import linprog

import measurecvx as mc
from measurecvx.kernels import Kernel, KernelSource, as_kernel
from measurecvx.mixtures import estimation
from measurecvx.mixtures.settings import SharedNewtonSettings
from measurecvx.mixtures.shared import linearization, splitting
from measurecvx.mixtures.shared.likelihood import JointLikelihood
from measurecvx.mixtures.shared.newton import maximize_jointly

# Two groups so far apart that each subject's group is known. The fit is then least squares with two intercepts.
rng = np.random.default_rng(0)
GROUPS = np.repeat([0, 1], [3, 1])
X = rng.normal(1, 1, (4, 6))
ERRORS = rng.normal(0, 0.5, (4, 6))
ERRORS -= ERRORS.mean(axis=1, keepdims=True)
Y = 40.0 * GROUPS[:, None] + 0.7 * X + ERRORS
DESIGN = np.column_stack([np.eye(2)[GROUPS.repeat(6)], X.ravel()])
COEFFICIENTS, (RSS,), *_ = np.linalg.lstsq(DESIGN, Y.ravel())
SD = np.sqrt(RSS / Y.size)
LOGLIK = stats.norm.logpdf(Y.ravel(), DESIGN @ COEFFICIENTS, SD).sum() + 3 * np.log(0.75) + np.log(0.25)
INTERCEPTS = mc.Interval(-10, 50)
SHARED = mc.Box(slope=(-2, 2), sd=(0.1, 3))
CHI2 = stats.chi2.ppf(0.95, 1)


def compute_log_kernel(intercept, shared):
    return stats.norm.logpdf(Y, intercept + shared.slope * X, shared.sd).sum(axis=1)


def compute_black_box(intercept, shared):
    intercept, slope, sd = (float(f"{value:.17g}") for value in (intercept, *shared))
    return (-0.5 * ((Y - intercept - slope * X) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))).sum(axis=1)


@mc.vectorized
def compute_batch(intercepts, shared):
    return stats.norm.logpdf(Y, intercepts[:, None, None] + shared["slope"] * X, shared[1]).sum(axis=2)


class JointSource(KernelSource):
    """It builds a kernel of the intercept, the slope and the sd."""

    call_count = 0

    def __call__(self, point):
        return compute_log_kernel(point[0], SimpleNamespace(slope=point[1], sd=point[2]))

    def build_kernel(self, domain) -> Kernel:
        self.call_count += 1
        return as_kernel(
            lambda point: compute_log_kernel(point[0], SimpleNamespace(slope=point[1], sd=point[2])), domain, log=True
        )


def assert_is_least_squares(fit):
    assert fit.status == "optimal"
    assert fit.loglik == pytest.approx(LOGLIK, abs=1e-6)
    assert fit.shared == pytest.approx({"slope": COEFFICIENTS[2], "sd": SD}, abs=1e-4)


@pytest.fixture(scope="module")
def fit():
    return mc.npmle(compute_log_kernel, INTERCEPTS, shared=SHARED)


@pytest.mark.parametrize(
    "likelihood",
    [
        compute_log_kernel,
        compute_black_box,
        compute_batch,
        mc.likelihoods.repeated(
            lambda intercept, shared: intercept + shared.slope * X.ravel(),
            Y.ravel(),
            np.arange(4).repeat(6),
            lambda predictions, shared: shared.sd,
        ),
    ],
    ids=["recorded", "black box", "vectorized", "repeated"],
)
def test_every_form_of_likelihood_gives_least_squares(likelihood):
    fit = mc.npmle(likelihood, INTERCEPTS, shared=SHARED)
    assert_is_least_squares(fit)
    assert fit.proved == (likelihood is not compute_black_box)
    np.testing.assert_allclose(fit.posterior().mean(), COEFFICIENTS[GROUPS], atol=1e-4)
    np.testing.assert_allclose(fit.posterior(likelihood).log_marginal.sum(), fit.loglik)


def test_a_kernel_source_is_built_once_and_keeps_its_graph():
    source = JointSource()
    fit = mc.npmle(source, INTERCEPTS, shared=SHARED)
    assert_is_least_squares(fit)
    assert fit.proved
    assert source.call_count == 1


@pytest.mark.parametrize(
    ("domain", "shared"),
    [
        (mc.Interval(-np.inf, np.inf), mc.Box(slope=(-np.inf, np.inf), sd=(0.1, np.inf))),
        (mc.Interval(-1e4, 1e4), mc.Box(slope=(-1e9, 1e9), sd=(1e-3, 1e3))),
        (mc.Finite([-5, *COEFFICIENTS[:2], 20]), SHARED),
        (INTERCEPTS, mc.Box(slope=(-2, 2), sd=(SD, SD))),
        (INTERCEPTS, mc.Box(slope=[COEFFICIENTS[2]] * 2, sd=(SD, SD))),
    ],
    ids=["unbounded", "wide", "finite", "one fixed", "all fixed"],
)
def test_the_domains_do_not_change_the_answer(domain, shared):
    assert_is_least_squares(mc.npmle(compute_log_kernel, domain, shared=shared))


def test_a_smooth_fit_on_a_line_takes_one_solve(monkeypatch):
    calls = []
    fit_on_domain = estimation._fit_on_domain
    monkeypatch.setattr(estimation, "_fit_on_domain", lambda *args: calls.append(args) or fit_on_domain(*args))
    assert_is_least_squares(mc.npmle(compute_log_kernel, INTERCEPTS, shared=SHARED))
    assert len(calls) == 1


def build_objective(subject_count):
    """Subjects with three observations each, whose intercepts are spread over many of their standard errors."""
    generator = np.random.default_rng(1)
    values = generator.uniform(0, 12, (subject_count, 1)) + generator.normal(0, 0.5, (subject_count, 3))
    log_kernel = lambda mean, shared: stats.norm.logpdf(values, mean, shared.sd).sum(axis=1)
    joint = JointLikelihood(log_kernel, mc.Interval(-2, 14), mc.Box(sd=(0.1, 9)))
    return values, linearization.JointObjective(joint, np.ones(subject_count))


def test_splitting_lets_newtons_method_follow_the_support(monkeypatch):
    _, objective = build_objective(30)
    start = objective.make_iterate(np.array([[3.0], [9.0]]), np.ones(2), np.array([2.0]))
    optimum = mc.npmle(objective.joint.likelihood, objective.joint.domain, shared=objective.joint.shared).loglik
    assert maximize_jointly(start, 1e-8, np.inf).iterate.loglik > optimum - 1
    monkeypatch.setattr(splitting, "SHARED_NEWTON", SharedNewtonSettings(is_splitting_enabled=False))
    assert maximize_jointly(start, 1e-8, np.inf).iterate.loglik < optimum - 30


def test_sparse_stencils_give_the_gradient_from_few_values(monkeypatch):
    values, objective = build_objective(3000)
    points = np.linspace(0, 12, 25)[:, None]
    iterate = objective.make_iterate(points, np.ones(25), np.array([0.2]))
    kernel = objective.joint.kernel
    evaluate_rows = kernel.evaluate_rows
    pair_counts = []
    monkeypatch.setattr(kernel, "evaluate_rows", lambda *args: pair_counts.append(len(args[1])) or evaluate_rows(*args))
    derivatives = linearization.linearize_iterate(iterate)
    scores = np.square(values - points[:, None]).sum(axis=2) / 0.2**3 - 3 / 0.2
    expected = np.sum(iterate.posterior * scores)
    assert derivatives.shared_gradient / derivatives.chart.shared_scales == pytest.approx(expected, rel=1e-5)
    assert pair_counts


def test_the_summary_says_what_the_gap_covers_and_which_value_is_at_a_bound():
    fit = mc.npmle(compute_log_kernel, INTERCEPTS, shared=mc.Box(slope=(-2, 2), sd=(1, 3)))
    assert fit.shared == pytest.approx({"slope": COEFFICIENTS[2], "sd": 1}, abs=1e-4)
    assert "sd = 1 (at the end of its range). The gap holds at these values" in str(fit)
    assert fit.shared_interval("sd")[0] == 1


def test_the_best_of_several_local_maxima_is_found():
    times = np.arange(1, 7)
    y = np.array([[1.0], [2.0], [2.0]]) * np.sin(2.4 * times)

    def compute_wave(amplitude, shared):
        return -2 * ((y - amplitude * np.sin(shared.frequency * times)) ** 2).sum(axis=1)

    arguments = {"likelihood": compute_wave, "domain": mc.Interval(0, 3), "shared": mc.Box(frequency=(0.1, 3))}
    fit = mc.npmle(**arguments)
    assert fit.shared["frequency"] == pytest.approx(2.4, abs=1e-4)
    assert mc.npmle(**arguments, shared_starts={"frequency": 1.0}).loglik < fit.loglik - 10
    assert mc.npmle(**arguments, shared_starts=[{"frequency": 1.0}, {"frequency": 2.5}]).loglik == pytest.approx(
        fit.loglik
    )


def test_a_kink_in_the_shared_value_gives_least_absolute_deviations():
    y = Y[0]
    x = X[0]
    fit = mc.npmle(lambda b, shared: -np.abs(y - b - shared.slope * x).sum(), INTERCEPTS, shared=mc.Box(slope=(-2, 2)))
    matrix = np.column_stack([np.ones(6), x, np.eye(6), -np.eye(6)])
    expected = linprog([0, 0] + [1] * 12, A_eq=matrix, b_eq=y, bounds=[(None, None)] * 2 + [(0, None)] * 12)
    assert fit.loglik == pytest.approx(-expected.fun, abs=1e-5)
    assert fit.status == "optimal"


def test_a_change_point_is_found():
    times = np.arange(40.0)
    y = np.array([[1.0], [3.0]]) * (times > 26.5)
    fit = mc.npmle(
        lambda size, shared: -((y - size * (times > shared.onset)) ** 2).sum(axis=1),
        mc.Interval(0, 5),
        shared=mc.Box(onset=(0, 39)),
    )
    assert 26 <= fit.shared["onset"] < 27


def test_a_constraint_identifies_a_shared_intercept():
    def compute_centred(offset, shared):
        return stats.norm.logpdf(Y, shared.mean + offset + shared.slope * X, SD).sum(axis=1)

    shared = mc.Box(mean=(-20, 30), slope=(-2, 2))
    fit = mc.npmle(compute_centred, mc.Interval(-15, 35), constraints=lambda mu: [mu.mean() == 0], shared=shared)
    assert fit.status == "optimal"
    assert fit.loglik == pytest.approx(LOGLIK, abs=1e-5)
    assert fit.shared == pytest.approx({"mean": COEFFICIENTS[GROUPS].mean(), "slope": COEFFICIENTS[2]}, abs=0.02)
    assert fit.prior.mean() == pytest.approx(0, abs=1e-6)


def test_the_interval_of_the_slope_profiles_out_the_sd(fit):
    variance = np.linalg.inv(DESIGN.T @ DESIGN)[2, 2]
    half_width = np.sqrt(RSS * variance * np.expm1(CHI2 / Y.size))
    assert fit.shared_interval("slope") == pytest.approx(COEFFICIENTS[2] + np.array([-1, 1]) * half_width, abs=1e-4)
    assert_is_least_squares(fit)


def test_the_interval_of_an_integral_profiles_out_the_shared_values():
    # With one subject the best prior is one atom, so the mean's interval is that of an intercept.
    def compute_single(intercept, shared):
        return -0.5 * ((Y[0] - intercept - shared.slope * X[0]) ** 2).sum()

    design = np.column_stack([np.ones(6), X[0]])
    estimate = np.linalg.lstsq(design, Y[0])[0][0]
    error = np.sqrt(np.linalg.inv(design.T @ design)[0, 0])
    domain = mc.Interval(estimate - 0.8 * error, estimate + 0.8 * error)
    fit = mc.npmle(compute_single, domain, shared=mc.Box(slope=(-3, 3)))
    assert fit.interval(lambda b: b, 0.2) == pytest.approx(stats.norm.interval(0.2, estimate, error), abs=1e-3)


def test_the_bootstrap_refits_the_shared_values_on_any_executor(fit):
    priors, shared = fit.bootstrap(3, return_shared=True)
    for generator, slope in zip(np.random.default_rng(0).spawn(3), shared["slope"]):
        rows = np.arange(4).repeat(generator.multinomial(4, [0.25] * 4))
        expected = np.linalg.lstsq(DESIGN.reshape(4, 6, 3)[rows].reshape(-1, 3), Y[rows].ravel())[0][2]
        assert slope == pytest.approx(expected, abs=1e-4)
    with ProcessPoolExecutor(1) as executor:
        assert fit.bootstrap(3, executor=executor) == priors


def test_a_fit_pickles(fit):
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.shared == fit.shared
    np.testing.assert_array_equal(copy.posterior().mean(), fit.posterior().mean())


def test_a_classical_method_solves_at_the_estimated_values():
    with pytest.warns(UserWarning, match="unfinished"):
        fit = mc.npmle(compute_log_kernel, INTERCEPTS, shared=SHARED, method="em", grid=[0, 40], max_rounds=20)
    assert fit.shared == pytest.approx({"slope": COEFFICIENTS[2], "sd": SD}, abs=1e-4)
    assert list(fit.prior.atoms) == [0, 40]


def test_a_time_limit_gives_an_unfinished_fit():
    with pytest.warns(UserWarning, match="unfinished"):
        fit = mc.npmle(compute_log_kernel, INTERCEPTS, shared=SHARED, time_limit=0)
    assert fit.status == "user_limit"
    assert fit.posterior().log_marginal.sum() == pytest.approx(fit.loglik)


@pytest.mark.parametrize(
    ("options", "error", "pattern"),
    [
        ({"shared": {"slope": (0, 1)}}, TypeError, "shared must be an mc.Box"),
        ({"shared": mc.Box(slop=(0, 1), sd=(1, 2))}, AttributeError, r"no shared parameter 'slope'.*'slop'"),
        ({"domain": None}, TypeError, "domain must be given"),
        ({"likelihood": lambda b: -b}, TypeError, r"function of \(point, shared\)"),
        ({"likelihood": mc.likelihoods.normal([1])}, TypeError, r"function of \(point, shared\)"),
        ({"shared_starts": {"slope": 0}}, ValueError, "must have the keys"),
        ({"shared_starts": {"slope": 9, "sd": 1}}, ValueError, "outside"),
        ({"shared_starts": 0}, ValueError, "shared_starts"),
        ({"shared": None, "shared_starts": 3}, ValueError, "shared_starts needs"),
        ({"constraints": lambda mu: [mu.mean() >= 60]}, ValueError, "infeasible"),
        (
            {"likelihood": lambda b, shared: np.where(b > np.array([0, 99]), 0.0, -np.inf)},
            ValueError,
            "Observation 1 has zero",
        ),
    ],
)
def test_bad_arguments_are_named(options, error, pattern):
    with pytest.raises(error, match=pattern):
        mc.npmle(**{"likelihood": compute_log_kernel, "domain": INTERCEPTS, "shared": SHARED} | options)


def test_an_unknown_name_has_no_interval(fit):
    with pytest.raises(ValueError, match=r"no shared parameter 'slop'.*'slope', 'sd'"):
        fit.shared_interval("slop")
