"""Random robust problems of the kinds that have an exact cone program."""

from collections.abc import Callable
from dataclasses import dataclass
from unittest.mock import patch

import cvxpy as cp
import numpy as np

import measurecvx as mc
from measurecvx.formulations import exact


def disable_exact_programs():
    """A context in which new problems are solved by cutting planes or column generation."""
    return patch.object(exact, "may_have_exact_form", return_value=False)


@dataclass
class RobustProblem:
    problem: mc.Problem
    mu: mc.Measure
    loss: Callable
    ambiguity: list
    constraints: list


def generate_domain(rng, dim):
    kind = rng.integers(5)
    if kind == 0 or dim == 1:
        return mc.Box(np.c_[rng.uniform(-3, -1, dim), rng.uniform(1, 3, dim)])
    if kind == 1:
        return mc.Ball(rng.normal(size=dim), rng.uniform(1, 3))
    if kind == 2:
        return mc.Simplex(dim)
    if kind == 3:
        return mc.Interval(0, 2) * mc.Ball(np.zeros(dim - 1), 1.5)
    normals = np.vstack([np.eye(dim), -np.eye(dim), rng.normal(size=(2, dim))])
    return mc.Polytope(normals, rng.uniform(1, 2, len(normals)))


def generate_ambiguity(rng, mu):
    """Constraints that the uniform measure on some points of the domain satisfies."""
    samples = mu.domain.sample(6, rng)
    mean = samples.mean(axis=0)
    covariance = np.atleast_2d(np.cov(samples.T, bias=True)) + 0.01 * np.eye(len(mean))
    match rng.integers(7):
        case 0:
            return [mu.mean() == mean]
        case 1:
            return [mu.mean() == mean, mu.second_moment(about=mean) << covariance]
        case 2:
            return [cp.norm(mu.mean() - mean) <= 0.1, mu.moment(2) <= (samples**2).mean(axis=0)]
        case 3:
            return [mu.mean() == mean, mu.expect(lambda z: np.abs(z - mean)) <= np.abs(samples - mean).mean(axis=0)]
        case kind:
            p = rng.choice([1, 2])
            ball = mc.transport_cost(mu, samples, p, norm=rng.choice([1, 2, np.inf])) <= rng.uniform(0.05, 0.6) ** p
            return [ball, mu.mean()[0] == mean[0]] if kind == 4 else [ball]


def generate_loss(rng, x, dim):
    slopes = rng.normal(size=(3, dim, x.size))
    offsets = rng.normal(size=(3, x.size))
    gradients = rng.normal(size=(3, dim))

    def build_piece(z, index):
        return (z @ slopes[index] + offsets[index]) @ x + gradients[index] @ z

    return [
        lambda z: cp.maximum(*(build_piece(z, index) for index in range(3))),
        lambda z: cp.abs(build_piece(z, 0)) + 2 * cp.pos(build_piece(z, 1)) + 0.3 * cp.sum_squares(x),
        lambda z: cp.max(cp.hstack([build_piece(z, 0) - z @ z, build_piece(z, 1) - np.sum((z - 1) ** 2) / 2])),
        lambda z: cp.pos(build_piece(z, 0) + np.minimum(z[0], 0.5)) - cp.minimum(build_piece(z, 1), 1),
    ][rng.integers(4)]


def generate_problem(seed):
    rng = np.random.default_rng(seed)
    dim = int(rng.integers(1, 4))
    mu = mc.Measure(generate_domain(rng, dim))
    x = cp.Variable(2)
    ambiguity = generate_ambiguity(rng, mu)
    loss = generate_loss(rng, x, dim)
    constraints = [[x >= -1, x <= 1], [cp.norm(x) <= 1]][rng.integers(2)]
    problem = mc.Problem(cp.Minimize(mc.worst_case(mu, loss, ambiguity)), constraints)
    return RobustProblem(problem, mu, loss, ambiguity, constraints)
