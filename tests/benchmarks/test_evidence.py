"""A sample of the general problems, and checks that their judge distinguishes wrong solutions from right ones."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.evidence.general.generator import generate_case
from benchmarks.evidence.general.judge import CaseSolution, judge_case
from benchmarks.evidence.general.reference import ReferenceSolver
from benchmarks.evidence.models.general import build_general_model
from benchmarks.evidence.trial import run_trial

pytestmark = pytest.mark.filterwarnings("ignore:.* is being approximated")


def solve_case(case):
    model = build_general_model(case)
    model.problem.solve()
    return model.get_solution()


def find_cases(count, predicate):
    cases = (case for case in map(generate_case, range(10_000)) if predicate(case))
    return [next(cases) for _ in range(count)]


def is_linear_with_equality(case):
    """One probability measure on an interval, with smooth kernels, a linear objective and one equality."""
    space = case.spaces[0]
    names = [part.name for part in (*case.terms, *case.constraints)]
    kinds = (space.shape.kind, space.kind, space.regularity)
    return kinds == ("interval", "probability", "smooth") and names == ["linear", "equality"]


def get_feasible_measures(case):
    return {space: (space.to_user(space.feasible_atoms), space.weights) for space in case.spaces}, np.full(2, 0.5)


def claim_optimal(case, measures, x):
    """An answer that calls these measures optimal, at their true value."""
    value = ReferenceSolver(case).evaluate(measures, x).value
    return CaseSolution("optimal", value, value, measures, x)


# Beside the first few: exact fits under a norm, an optimum of zero, a kink along a curve, a lattice of kinks,
# semidefinite cones with dependent regressors, a move of a free mass that changes no row, and a constraint on the
# logarithms of tiny likelihoods.
HARD_SEEDS = [22211, 24375, 23395, 22837, 20260, 23570, 23868, 100448, 100574, 101005, 201440, 320244, 320307, 500432]


@pytest.mark.parametrize("seed", [*range(25), *HARD_SEEDS])
def test_a_random_problem_is_solved_and_the_judge_agrees(seed):
    trial = run_trial("general", seed)
    assert trial.verdict == "right", str(trial)


def test_a_seed_gives_the_same_case_each_time():
    assert str(generate_case(7)) == str(generate_case(7)) != str(generate_case(8))


def test_the_constructed_measure_is_feasible_unless_the_case_is_not():
    for case in map(generate_case, range(120)):
        evaluation = ReferenceSolver(case).evaluate(*get_feasible_measures(case))
        assert (evaluation.violations.max(initial=0) > 1e-9) == (case.feasibility == "infeasible"), str(case)
        assert np.isfinite(evaluation.value), str(case)


def test_the_users_kernels_equal_the_judges():
    for case in map(generate_case, range(120)):
        for feature in (feature for feature in case.features if not feature.builtin):
            x = feature.space.to_user(feature.space.feasible_atoms[:5])
            points = x[:, 0] if feature.space.scalar else x
            actual = feature.kernel(points) if feature.vectorized else [feature.kernel(point) for point in points]
            expected = feature.batch(x) + feature.unit if feature.log else feature.batch(x) * feature.unit
            np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12 * abs(feature.unit))


def test_cvxpy_finds_no_measure_on_a_mesh_for_an_infeasible_case():
    for case in find_cases(8, lambda case: case.feasibility == "infeasible"):
        reference = ReferenceSolver(case)
        assert (
            reference.solve({space: space.to_user(reference.make_mesh(space, 100)) for space in case.spaces}) is None
        ), str(case)


def test_the_judge_catches_the_optimum_of_a_mesh():
    for case in find_cases(4, lambda case: case.feasibility == "feasible" and case.terms[0].name == "log_expect"):
        reference = ReferenceSolver(case)
        meshes = {
            space: np.vstack([space.feasible_atoms, space.shape.sample(100, reference.rng)]) for space in case.spaces
        }
        measures, x, _, _ = reference.solve({space: space.to_user(mesh) for space, mesh in meshes.items()})
        claimed = claim_optimal(case, measures, x)
        if claimed.value > solve_case(case).value + 1e-4:
            assert judge_case(case, claimed).name == "wrong optimal", str(case)
            return
    pytest.fail("every mesh held the optimum")


def test_the_judge_catches_a_missed_narrow_maximum():
    def predicate(case):
        term = case.terms[0]
        is_unconstrained = len(case.terms) == 1 and not case.constraints and case.spaces[0].kind == "probability"
        is_narrow = term.feature.name.startswith("narrow")
        return (
            is_unconstrained
            and is_narrow
            and term.name == "linear"
            and term.summands(np.ones(term.feature.shape), None).min() < -0.5
        )

    (case,) = find_cases(1, predicate)
    (space,) = case.spaces
    x = np.zeros(2)
    coarse = [
        claim_optimal(case, {space: (space.to_user(np.array([[u]])), np.ones(1))}, x) for u in np.linspace(-1, 1, 41)
    ]
    assert judge_case(case, min(coarse, key=lambda solution: solution.value)).name == "wrong optimal"


def test_the_judge_catches_each_kind_of_injected_fault():
    (case,) = find_cases(1, is_linear_with_equality)
    (space,) = case.spaces
    correct = solve_case(case)
    atoms, weights = correct.measures[space]
    with_measure = lambda atoms, weights: claim_optimal(case, {space: (atoms, weights)}, correct.x)
    feasible_atoms, feasible_weights = get_feasible_measures(case)[0][space]
    diluted = with_measure(np.vstack([atoms, feasible_atoms]), np.r_[(1 - 1e-5) * weights, 1e-5 * feasible_weights])
    faults = [
        ("right", correct),
        ("wrong optimal", diluted),
        ("wrong bound", replace(diluted, status="user_limit")),
        ("open", replace(diluted, status="user_limit", bound=correct.bound)),
        ("wrong optimal", replace(correct, bound=correct.bound - 1e-5)),
        ("wrong value", replace(correct, value=correct.value - 1e-5)),
        ("wrong infeasible", replace(correct, status="infeasible")),
        ("wrong unbounded", replace(correct, status="unbounded")),
        ("wrong measure", with_measure(atoms, 1.001 * weights)),
        ("wrong measure", with_measure(atoms + 3 * space.scale, weights)),
        ("wrong measure", with_measure(feasible_atoms[:1], np.ones(1))),
        ("redundant support", with_measure(np.repeat(atoms, 2, axis=0), np.repeat(weights, 2) / 2)),
    ]
    assert [judge_case(case, solution).name for _, solution in faults] == [name for name, _ in faults]


def test_the_judge_rejects_a_measure_for_an_infeasible_case():
    (case,) = find_cases(1, lambda case: case.feasibility == "infeasible")
    assert judge_case(case, claim_optimal(case, *get_feasible_measures(case))).name == "wrong optimal"
