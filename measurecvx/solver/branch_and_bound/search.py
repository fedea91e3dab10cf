"""Branch and bound: prove that a sum of terms is at most a threshold, or find points where it is greater."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from measurecvx.arrays import Array
from measurecvx.domains import Domain
from measurecvx.kernels import DeadlineExceededError, evaluation_context
from measurecvx.kernels.base import make_proof_error
from measurecvx.kernels.executors import get_evaluation_settings
from measurecvx.solver.branch_and_bound.bounds import BoxBounder, BoxBounds
from measurecvx.solver.branch_and_bound.budget import Budget
from measurecvx.solver.branch_and_bound.cache import Leaves, ProofCache
from measurecvx.solver.branch_and_bound.cover import Cover, build_cover
from measurecvx.solver.branch_and_bound.settings import BRANCHING, BUDGET, CACHE, SEPARABLE
from measurecvx.solver.branch_and_bound.splitting import build_initial_boxes, compute_relative_widths, split_boxes
from measurecvx.solver.branch_and_bound.terms import Term, evaluate_terms


@dataclass(frozen=True)
class Proof:
    """The result of branch and bound."""

    upper_bound: float
    """A proved bound on the function over the whole domain. It may be infinite."""
    is_proved: bool
    """Whether `upper_bound` is at most the threshold."""
    violating_points: Array
    """(h, dim) points of the domain where the function exceeds the threshold, highest first."""
    candidate_points: Array
    """(c, dim) the highest points of the boxes that remain open, as starts for local maximization."""
    box_count: int = 0


def prove_upper_bound(
    domain: Domain,
    terms: Sequence[Term],
    threshold: float,
    known_points: Array,
    budget: Budget | int = Budget(is_required=True),  # noqa: B008  (it is frozen)
    rounding_multiple: float = 0.0,
    cache: ProofCache | None = None,
) -> Proof:
    """Show that the sum of `terms` is at most `threshold` on `domain`, or find points where it is greater.

    `known_points` (k, dim) are the known maximizers. The threshold is raised by `rounding_multiple` times the rounding
    error of an enclosure there. At the deadline of `kernels.evaluation`, or when `budget` (or that number of boxes)
    cannot cover the open boxes, the result has the best bound so far. The proof starts from what an earlier one on
    `domain` left in `cache`, and updates it.
    """
    terms = [
        (*kernel.contract(np.ravel(w)), None) if shift is None else (kernel, np.ravel(w), np.ravel(shift))
        for kernel, w, shift in terms
        if np.any(w)
    ]
    no_points = np.empty((0, domain.dim))
    if not terms:
        return Proof(0.0, threshold >= 0, domain.scan(1)[: int(threshold < 0)], no_points)
    unproved = Proof(math.inf, False, no_points, no_points)
    with np.errstate(all="ignore"), contextlib.suppress(DeadlineExceededError):
        if domain.freedom == 0:
            return _enumerate_points(domain, terms, threshold)
        kernels = [kernel for kernel, _, _ in terms]
        is_required = isinstance(budget, int) or budget.is_required
        cover = build_cover(domain)
        max_boxes = (
            budget
            if isinstance(budget, int)
            else budget.count_boxes(kernels, domain.freedom, len(cover.axes), domain.is_convex)
        )
        if not is_required and max_boxes < BUDGET.min_boxes_per_orthant * 2 ** min(domain.freedom, 6):
            return unproved
        # The few kernel values that a proof needs are not worth sending to an executor.
        with (
            evaluation_context(deadline=get_evaluation_settings().deadline),
            contextlib.suppress(*(() if is_required else (ValueError,))),
        ):
            search = _BranchAndBound(domain, cover, terms, threshold, known_points, max_boxes, cache or ProofCache())
            return search.run(rounding_multiple)
    return unproved


def _enumerate_points(domain: Domain, terms: Sequence[Term], threshold: float) -> Proof:
    points = domain.scan(domain.piece_count)
    values = evaluate_terms(terms, points)
    best = np.argsort(-values)[: BRANCHING.max_violating_points]
    maximum = float(values.max())
    return Proof(maximum, maximum <= threshold, points[best[values[best] > threshold]], points[:0], len(points))


class _BranchAndBound:
    """The open boxes, each with a bound that holds on it, and the highest bound of the closed boxes."""

    def __init__(
        self,
        domain: Domain,
        cover: Cover,
        terms: Sequence[Term],
        threshold: float,
        known_points: Array,
        max_boxes: float,
        cache: ProofCache,
    ) -> None:
        self.domain = domain
        self.axes = cover.axes
        self.terms = terms
        self.threshold = threshold
        self.known_points = known_points
        self.cache = cache
        self.bounder = BoxBounder(domain, cover, terms, cache)
        # Some of the cached leaves served only the earlier multipliers, so they do not count.
        self.max_boxes = max_boxes + self.bounder.box_cost * len(cache.leaves or ())
        self.open_leaves = cache.leaves or self._build_initial_leaves()
        self.bounds = np.full(len(self.open_leaves), np.inf)
        self.closed_leaves: list[Leaves] = []
        self.closed_bound = -math.inf
        self.box_count = 0
        self.singular_box_count = 0
        self.stalled_box_count = 0
        self.violating_points = self.candidate_points = np.empty((0, domain.dim))

    def _build_initial_leaves(self) -> Leaves:
        bounder = self.bounder
        max_count = int(BRANCHING.initial_budget_fraction * self.max_boxes / bounder.box_cost)
        width = bounder.width * (SEPARABLE.initial_width_factor if bounder.has_separable_terms else 1)
        lower, upper = build_initial_boxes(self.domain, bounder.cover, width, self.known_points, max_count)
        slacks = np.zeros(len(lower))
        if len(self.known_points) and bounder.has_separable_terms:
            slacks += self.threshold - evaluate_terms(self.terms, self.known_points).max()
        return Leaves(lower, upper, np.stack([lower, upper], axis=1), slacks)

    def run(self, rounding_multiple: float) -> Proof:
        bounder = self.bounder
        with contextlib.suppress(DeadlineExceededError):
            if rounding_multiple and len(self.known_points):
                self.threshold += rounding_multiple * bounder.estimate_rounding_error(self.known_points)
            while len(self.bounds) and not len(self.violating_points):
                # Each open box must be bounded at least once more, and so must its halves if none has closed yet.
                is_coarse = self.closed_bound == -math.inf and self.box_count >= BRANCHING.min_coarse_box_count
                remaining_count = len(self.bounds) * (3 if is_coarse else 1)
                if self.box_count and bounder.total_cost + bounder.box_cost * remaining_count > self.max_boxes:
                    break
                if self.stalled_box_count > BRANCHING.max_stalled_boxes + 50 * bounder.width:
                    break
                self._run_round()
        bound = float(self.bounds.max(initial=self.closed_bound))
        is_proved = bool(bound <= self.threshold)
        is_refuted = bool(len(self.violating_points))
        is_reusable = (is_proved or is_refuted) and self.box_count <= CACHE.max_leaf_count
        leaves = Leaves.concatenate([*self.closed_leaves, self.open_leaves]) if is_reusable else None
        self.cache.record_proof(leaves, is_proved, is_refuted)
        return Proof(bound, is_proved, self.violating_points, self.candidate_points, self.box_count)

    def _run_round(self) -> None:
        """Bound the open boxes with the highest bounds, and replace those that stay open by their children."""
        batch_size = math.ceil(self.bounder.batch_size / self.bounder.box_cost)
        count = min(BRANCHING.batches_per_round * batch_size, BRANCHING.max_boxes_per_round)
        order = np.argpartition(-self.bounds, count) if count < len(self.bounds) else np.arange(len(self.bounds))
        selected = order[:count]
        deferred = order[count:]
        leaves = self.open_leaves[selected]
        result = self.bounder.bound_boxes(leaves.lower, leaves.upper, leaves.parents, leaves.slacks, self.threshold)
        np.minimum(result.upper, self.bounds[selected], out=result.upper)
        self.box_count += len(selected)

        is_open = result.upper > self.threshold
        children = [self.open_leaves[deferred]]
        child_bounds = [self.bounds[deferred]]
        values = np.empty(0)
        if is_open.any():
            is_stalled = 2 * (result.upper - self.threshold) > self.bounds[selected] - self.threshold
            maximizers = self.domain.project(result.maximizers[is_open])
            values = evaluate_terms(self.terms, maximizers)
            branched = self._branch(leaves[is_open], result[is_open], values, is_stalled[is_open], len(deferred))
            children.append(branched[0])
            child_bounds.append(branched[1])
        elif not len(deferred):
            self.bounder.verify_enclosures(leaves.lower, leaves.upper, result)
        self._close_leaves(leaves, result.upper, ~is_open)
        self.open_leaves = Leaves.concatenate(children)
        self.bounds = np.concatenate(child_bounds)
        if len(values):
            self._record_points(maximizers, values, (leaves.upper - leaves.lower)[is_open] / 2)

    def _branch(
        self, leaves: Leaves, result: BoxBounds, values: Array, is_stalled: Array, deferred_count: int
    ) -> tuple[Leaves, Array]:
        """The children of open `leaves`, with their bounds. `values` are those at the maximizers of `result`."""
        lower = leaves.lower
        upper = leaves.upper
        self._check_singularity(lower, upper, result.upper)
        # A box of one point has the kernel's own value, and one whose error is all rounding will not improve.
        is_point = (lower == upper).all(axis=1)
        result.upper[is_point] = values[is_point]
        excess = np.maximum(result.upper - values, result.error)
        is_final = is_point | is_stalled & (excess <= BRANCHING.rounding_multiple * result.rounding_error)
        is_narrow = (compute_relative_widths(self.domain, lower, upper) < BRANCHING.stalled_box_width).all(axis=1)
        self.stalled_box_count += int((is_narrow & is_stalled & np.isfinite(result.upper) & ~is_final).sum())
        self._close_leaves(leaves, result.upper, is_final)

        kept = np.flatnonzero(~is_final)
        slacks = self.threshold - values
        error_ratios = (result.error / slacks)[kept]
        entry_count = self.bounder.width * (len(kept) + deferred_count)
        child_lower, child_upper, sources = split_boxes(
            lower[kept], upper[kept], result[kept], self.threshold, self.axes, self.domain, error_ratios, entry_count
        )
        sources = kept[sources]
        parents = self._select_parents(np.stack([lower, upper], axis=1), leaves.parents, result, values)[sources]
        parents = np.where(np.isnan(parents), np.stack([child_lower, child_upper], axis=1), parents)
        return Leaves(child_lower, child_upper, parents, slacks[sources]), result.upper[sources]

    def _close_leaves(self, leaves: Leaves, bounds: Array, is_closed: Array) -> None:
        self.closed_bound = bounds.max(where=is_closed, initial=self.closed_bound)
        if self.box_count <= CACHE.max_leaf_count:
            self.closed_leaves.append(leaves[is_closed])

    def _record_points(self, points: Array, values: Array, radii: Array) -> None:
        """Keep the highest of `points`, one from each open box, and improve those that violate the threshold."""
        ranking = np.argsort(-values)
        self.candidate_points = points[ranking[: BRANCHING.max_candidate_points]]
        best = ranking[: BRANCHING.max_violating_points]
        if (best := best[values[best] > self.threshold]).size:
            self.violating_points = points[best]  # in case the deadline passes during the compass search
            self.violating_points = self._run_compass_search(points[best], values[best], radii[best])

    def _check_singularity(self, lower: Array, upper: Array, bounds: Array) -> None:
        """Count the open boxes that are too small for halving to help, and raise ValueError if there are too many."""
        max_widths = np.where(bounds == np.inf, BRANCHING.unbounded_box_width, BRANCHING.bounded_box_width)
        is_singular = (compute_relative_widths(self.domain, lower, upper) <= max_widths[:, None]).all(axis=1)
        self.singular_box_count += int(is_singular.sum())
        if self.singular_box_count > BRANCHING.max_singular_boxes:
            corner = lower[is_singular][0]
            extent = self.domain.get_length_scales(corner[None])[0]
            corner = np.where(np.abs(corner) < BRANCHING.unbounded_box_width * extent, 0.0, corner)
            point = ", ".join(f"{x:.4g}" for x in corner)
            raise make_proof_error(
                f"a formula that cannot be enclosed near the point ({point}), such as a quotient that is 0/0 there. "
                "Use scipy.special's exprel for (exp(z) - 1) / z and entr for -z * log(z), or keep away from that point"
            )

    def _select_parents(self, boxes: Array, parents: Array, result: BoxBounds, values: Array) -> Array:
        """For the children of each box: its parent if that is accurate enough, else the box if that is, else NaN."""
        max_error = (BRANCHING.parent_error_fraction * (self.threshold - values))[:, None, None]
        ratios = np.nan_to_num((boxes[:, 1] - boxes[:, 0]) / (parents[:, 1] - parents[:, 0]), nan=1.0)[:, self.axes]
        reduction = ratios.mean(axis=1)[:, None, None] ** (self.bounder.graph_basis.order + 1)
        error = result.parent_error[:, None, None]
        return np.where(error < max_error, parents, np.where(error * reduction < max_error, boxes, np.nan))

    def _run_compass_search(self, points: Array, values: Array, radii: Array) -> Array:
        """Improve `points` at the scale `radii` of their boxes, which may be far below the scan's length scale."""
        directions = np.eye(self.domain.dim)[self.axes]
        directions = np.concatenate([directions, -directions])
        active = np.arange(len(points))
        for _ in range(BRANCHING.max_compass_steps):
            trials = (points[active, None] + directions * radii[active, None]).reshape(-1, self.domain.dim)
            trials = self.domain.project(self.bounder.cover.complete_points(trials))
            gains = evaluate_terms(self.terms, trials).reshape(len(active), -1) - values[active, None]
            best = gains.argmax(axis=1)
            is_better = gains.max(axis=1) > 0
            points[active[is_better]] = trials.reshape(len(active), len(directions), -1)[is_better, best[is_better]]
            values[active[is_better]] += gains[is_better, best[is_better]]
            radii[active[~is_better]] /= 2
            tolerance = BRANCHING.compass_tolerance * (values[active] - self.threshold + abs(self.threshold))
            active = active[np.abs(gains).max(axis=1) > tolerance]
            if not len(active):
                break
        order = np.argsort(-values)
        return points[order[np.sort(np.unique(points[order], axis=0, return_index=True)[1])]]
