"""What the compiler relies on in cvxpy beyond its documentation. A failure here names what a new cvxpy has changed."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from checks import make_polynomial_kernel, make_unit_measure

from measurecvx.arrays import to_dense
from measurecvx.compiler.affine import REARRANGING_ATOMS, extract_affine_map, pull_back
from measurecvx.compiler.cone_form import ConeForm
from measurecvx.compiler.trees import substitute_nodes


def compile_problem(objective, constraints):
    problem = cp.Problem(cp.Minimize(objective), constraints)
    return problem.get_problem_data(cp.CLARABEL, solver_opts={"use_quad_obj": False})


# Leaves


def test_a_plain_solve_copies_each_leaf_or_saves_a_value_in_it():
    calls = []

    class Spy(cp.Variable):
        def copy(self, *args, **kwargs):
            calls.append("copy")
            return super().copy(*args, **kwargs)

        def save_value(self, *args, **kwargs):
            calls.append("save_value")
            return super().save_value(*args, **kwargs)

    for upper in (1, -1):
        x = Spy()
        calls.clear()
        cp.Problem(cp.Minimize(x), [x >= 0, x <= upper]).solve(cp.CLARABEL)
        assert calls


def test_a_leaf_sets_its_own_curvature_and_sign():
    logs = make_unit_measure().log_expect(np.sin)
    variation = make_unit_measure(signed=True).total_variation()
    assert [z.curvature for z in (logs, -2 * logs, cp.minimum(logs, 0))] == ["CONCAVE", "CONVEX", "CONCAVE"]
    assert [z.curvature for z in (variation, variation**2)] == ["CONVEX", "CONVEX"]
    assert not cp.exp(logs).is_dcp()


def test_expressions_read_a_leafs_value_through_its_property():
    class Three(cp.Variable):
        value = property(lambda self: np.full(2, 3.0))

    assert cp.sum_squares(Three(2) + 1).value == 32


def test_matrix_functions_accept_a_leaf_that_is_not_declared_symmetric():
    M = make_unit_measure().expect(make_polynomial_kernel(1))
    assert not M.is_symmetric()
    assert (cp.log_det(M) + cp.lambda_min(M) - cp.tr_inv(M) - cp.matrix_frac(np.ones(2), M)).is_concave()


@pytest.mark.parametrize(
    "make",
    [
        lambda x: cp.pnorm(x, 3) + cp.huber(x[0], 0.3) + cp.sum_largest(x, 2) - cp.geo_mean(x, [1, 2, 1]),
        lambda x: cp.quad_form(x[::-1], np.diag([1, 2, 3])) + cp.sum(cp.power(x[[0, 2]], 1.5)),
        lambda x: cp.norm(cp.reshape(cp.hstack([x, x]), (2, 3), order="C").T, 2, axis=0)[1],
        lambda x: cp.norm(x) <= 0.1,
        lambda x: cp.SOC(x[0], x[1:]),
        lambda x: -cp.diag(x) >> 0,
    ],
)
def test_copying_a_node_with_new_arguments_keeps_its_other_data(make):
    x = cp.Variable(3, value=np.ones(3))
    y = cp.Variable(3, value=np.array([1.0, 2, 5]))
    measured = lambda node: node.violation() if isinstance(node, cp.Constraint) else node.value
    assert measured(substitute_nodes(make(x), {id(x): y})) == pytest.approx(measured(make(y)))


# Cone data


@pytest.mark.parametrize("is_used", [True, False])
@pytest.mark.parametrize(
    ("shape", "attributes", "column_count"),
    [
        ((), {}, 1),
        ((0,), {}, 0),
        ((2, 3), {"nonneg": True}, 6),
        ((2, 3, 2), {}, 12),
        ((3, 3), {"symmetric": True}, 6),
        ((3, 3), {"PSD": True}, 6),
        ((3, 3), {"diag": True}, 3),
        ((2, 3), {"sparsity": ([0, 1], [2, 0])}, 2),
    ],
)
@pytest.mark.filterwarnings("ignore:Reading from a sparse CVXPY expression")
def test_linked_columns_are_those_that_cvxpy_reads_a_variable_from(shape, attributes, column_count, is_used):
    other = cp.Variable(2)
    variable = cp.Variable(shape, **attributes)
    form = ConeForm(cp.sum(other) + (cp.sum(variable) if is_used else 0), [], {}, [variable])
    data = form.build_data({}, 0)
    solution = np.arange(1.0, len(data.cost) + 1)
    form.write_back(data, solution, None)
    assert len(solution) == 2 + column_count
    np.testing.assert_array_equal(data.linked[variable.id] @ solution, to_dense(variable.value).ravel())


def test_a_square_becomes_a_cone_and_the_constant_is_kept_aside():
    x = cp.Variable()
    data, _, inverse = compile_problem(cp.square(x) + 7, [x >= 1])
    assert data.get("P") is None
    assert (data["dims"].soc, inverse[-1][cp.settings.OFFSET]) == ([3], 7)


def test_the_order_of_the_cones_and_of_a_triangle():
    x = cp.Variable()
    matrix = np.array([[7.0, 8, 10], [8, 9, 11], [10, 11, 12]])
    constraints = [
        cp.PowCone3D(x + 16, x + 17, x + 18, 0.25),
        cp.ExpCone(x + 13, x + 14, x + 15),
        x * np.eye(3) + matrix >> 0,
        cp.SOC(x + 4, x + np.array([5, 6])),
        x + np.array([2, 3]) >= 0,
        x == 0,
    ]
    data, _, _ = compile_problem(x, constraints)
    dims = data["dims"]
    root = np.sqrt(2)
    assert (dims.zero, dims.nonneg, dims.soc, dims.psd, dims.exp, dims.p3d, dims.pnd) == (1, 2, [3], [3], 1, [0.25], [])
    np.testing.assert_allclose(data["b"], [0, 2, 3, 4, 5, 6, 7, 8 * root, 9, 10 * root, 11 * root, *range(12, 19)])


def test_the_chain_inverts_a_solution_that_we_make_up():
    x = cp.Variable(2)
    floor = x >= 1
    _, chain, inverse = compile_problem(cp.sum(x), [floor])
    made_up = SimpleNamespace(
        x=np.array([3.0, 4]), z=np.array([5.0, 6]), status="Solved", obj_val=0.0, solve_time=0.0, iterations=0
    )
    solution = chain.invert(made_up, inverse)
    floor.save_dual_value(solution.dual_vars[floor.id])
    assert (solution.primal_vars[x.id].tolist(), floor.dual_value.tolist()) == ([3, 4], [5, 6])


def test_the_functions_that_are_known_by_name_keep_their_names():
    x = cp.Variable(2)
    X = cp.Variable((2, 2))
    nodes = [x[0], x[[1, 0]], cp.reshape(x, (1, 2), order="C"), X.T, cp.promote(x[0], (2,)), cp.broadcast_to(x, (2, 2))]
    nodes += [cp.hstack([x, x]), cp.vstack([x, x]), cp.concatenate([x, x]), cp.diag(x), cp.upper_tri(X)]
    assert {type(node).__name__ for node in nodes} <= REARRANGING_ATOMS
    assert (type(cp.sum(x)).__name__, type(cp.FiniteSet(x, [0, 1])).__name__) == ("Sum", "FiniteSet")


# Affine functions. Each step takes a matrix, a second matrix of the same shape, and a source of random arrays.

STEPS = {
    "add": lambda X, Y, r: X + Y - r(X.shape),
    "add itself": lambda X, Y, r: X + X - X,
    "add a row": lambda X, Y, r: X + Y[0],
    "add a column": lambda X, Y, r: Y[:, :1] - X,
    "add a scalar": lambda X, Y, r: 2 + X + Y[0, 0],
    "broadcast against a constant": lambda X, Y, r: X[:1] + r((3, X.shape[1])),
    "multiply": lambda X, Y, r: cp.multiply(r(X.shape), X) + cp.multiply(Y, r((1, X.shape[1]))),
    "multiply a scalar": lambda X, Y, r: X[0, 0] * r((2, 3)),
    "multiply by a sparse matrix": lambda X, Y, r: cp.multiply(sp.csr_array(r(X.shape).clip(0)), X) + Y,
    "multiply by a parameter": lambda X, Y, r: cp.Parameter(value=1.5) * X,
    "divide": lambda X, Y, r: X / np.exp(r(X.shape)) + Y / 4,
    "left product": lambda X, Y, r: r((3, X.shape[0])) @ X,
    "right product": lambda X, Y, r: X @ r((X.shape[1], 2)),
    "sparse products": lambda X, Y, r: sp.csr_array(r((3, X.shape[0])).clip(0)) @ X @ sp.eye_array(X.shape[1]),
    "vector products": lambda X, Y, r: cp.hstack([r(X.shape[0]) @ X, X @ r(X.shape[1]), X[0] @ r(X.shape[1])]),
    "a vector times a matrix": lambda X, Y, r: cp.hstack([X[0] @ r((X.shape[1], 2)), r((2, X.shape[1])) @ Y[0]]),
    "outer": lambda X, Y, r: cp.outer(X[0], r(2)),
    "kron": lambda X, Y, r: cp.kron(r((2, 1)), X) + cp.kron(Y, r((2, 1))),
    "convolve": lambda X, Y, r: cp.convolve(r(2), X[0]),
    "transpose": lambda X, Y, r: X.T,
    "slice": lambda X, Y, r: X[::-1, ::2],
    "pick": lambda X, Y, r: X[[0, -1, 0]],
    "mask": lambda X, Y, r: X[np.arange(X.size).reshape(X.shape) % 3 == 0],
    "reshape": lambda X, Y, r: cp.reshape(X, X.shape[::-1], order="F") + cp.reshape(Y, X.shape[::-1], order="C"),
    "stack": lambda X, Y, r: cp.bmat([[X, r(X.shape)], [Y, X]]),
    "concatenate": lambda X, Y, r: cp.concatenate([X, r(X.shape), Y], axis=1),
    "diag": lambda X, Y, r: cp.diag(X[0], 1),
    "diagonal": lambda X, Y, r: cp.diag(X @ r(X.shape).T),
    "upper_tri": lambda X, Y, r: cp.upper_tri(cp.outer(r(3), r((3, X.shape[1])) @ X[0])),
    "trace": lambda X, Y, r: cp.trace(X @ r(X.shape).T),
    "sums": lambda X, Y, r: cp.sum(X, axis=0) + cp.sum(Y, axis=1, keepdims=True) + cp.sum(X),
    "mean": lambda X, Y, r: cp.mean(X, axis=1),
    "cumsum": lambda X, Y, r: cp.cumsum(X, axis=1) + cp.cumsum(Y, axis=0),
    "diff": lambda X, Y, r: cp.diff(cp.vstack([X, Y]), axis=0),
    "three axes": lambda X, Y, r: cp.sum(cp.multiply(r((2, *X.shape)), cp.broadcast_to(X, (2, *X.shape))), axis=(0, 2)),
    "permuted axes": lambda X, Y, r: cp.transpose(cp.reshape(X, (1, *X.shape), order="C"), (2, 0, 1))[:, 0],
    "real part": lambda X, Y, r: cp.real(X) + cp.conj(Y),
}


@pytest.mark.parametrize("name", STEPS)
def test_affine_coefficients_give_cvxpys_own_values(name):
    rng = np.random.default_rng(list(STEPS).index(name))
    draw = lambda shape: rng.normal(size=shape)
    for trial in range(4):
        shape = tuple(rng.integers(1, 4, 2).tolist())
        expression = cp.Variable(shape, value=draw(shape))
        for step in (name, *rng.choice(list(STEPS), trial))[::-1]:
            expression = STEPS[step](expression, cp.Variable(expression.shape, value=draw(expression.shape)), draw)
            # The value of upper_tri has another shape than its node, until it is reshaped.
            expression = cp.reshape(expression, expression.shape if expression.ndim == 2 else (1, -1), order="C")

        parts, total = extract_affine_map(expression)
        for variable, (i, j, c) in parts:
            total = total + np.bincount(i, c * variable.value.ravel()[j], expression.size)
        np.testing.assert_allclose(total, expression.value.ravel(), atol=1e-10)

        weights = draw(expression.shape)
        pieces, constant = pull_back(cp.sum(cp.multiply(weights, expression)))
        assert constant + sum(c @ node.value.ravel() for node, c in pieces) == pytest.approx(weights.ravel() @ total)


def test_what_is_not_real_and_affine_has_no_coefficients():
    x = cp.Variable(2)
    others = [cp.exp(x) + x, 1j * x, cp.real(cp.Variable(complex=True)), 2 * make_unit_measure().log_expect(np.sin)]
    assert [extract_affine_map(expression) for expression in others] == [None] * 4
