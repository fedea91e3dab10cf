"""The tuning parameters of branch and bound."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BoundSettings:
    """Enclosing the kernels over boxes, and bounding the resulting polynomials."""

    orders: tuple[int, ...] = (8, 5, 4, 4, 4, 2)
    """The Taylor order for one, two, ... variables. A higher order needs fewer boxes, and costs more for each."""
    max_array_entries: int = 2**16
    """In one coefficient array, so that it stays in the processor's cache."""
    max_model_entries: int = 2**19
    """In all the coefficient arrays of one model, since several models are alive at once."""
    heap_entries: int = 3 * 2**20
    """glibc returns freed memory to the system, unless a block of half that size has been freed before. Freeing this
    many untouched numbers first spares each batch its page faults, which are up to 40% of a proof."""
    parent_enclosure_ratio: float = 2.0
    """A log kernel is enclosed over parent boxes if an intermediate result is this many times as long as its value."""
    agreement_tolerance: float = 1e-7
    """A kernel's own rounding may put its computed value this far, relatively, outside its enclosure."""
    coordinate_sweeps: int = 3
    """Of coordinate ascent on a quadratic. Any number gives a valid bound, and more give a tighter one."""
    multiplier_sweeps: int = 12
    """Likewise, for the multipliers of the domain's inequalities."""
    max_halvings: int = 5
    """Of a polynomial's box along each axis, which is far cheaper than enclosing the kernels again."""
    max_line_halvings: int = 8
    line_halvings: int = 4
    """In one variable pieces are cheap, so this many halvings are done at once, up to the number above."""
    checked_box_count: int = 4
    """At the centres of this many of the last boxes, the kernels' values are compared with their enclosures."""
    max_constraint_count: int = 32
    """Of a domain's inequalities, for one box. A polytope may have thousands, of which few meet a small box."""
    max_oblique_count: int = 2
    """A box with more oblique kinks and jumps is not split into cases, since deciding one would not close it."""
    max_pieces: int = 64
    """Of one polynomial, beyond which halving stops being cheaper."""
    ridge: float = 1e-12
    """Keeps small linear systems regular, relative to their size."""


@dataclass(frozen=True)
class SeparableSettings:
    """Enclosing a log kernel whose rows are combinations of a few features."""

    orders: tuple[int, ...] = (14, 8, 5)
    """The Taylor order of the rows' exponentials. Their dense storage would waste too much in more variables."""
    block_pair_counts: tuple[int, ...] = (16000, 7000, 5000)
    """Of a box and a row, in one block. Fewer are dominated by the cost of a call, and more by page faults."""
    initial_width_factor: int = 4
    """At that order a box costs more and closes sooner, so a proof starts as if the kernel were this much longer."""
    negligible_fraction: float = 1e-16
    """A row that stays below this fraction of the largest on a box is bounded by that, and is not expanded."""
    negligible_slack_fraction: float = 0.005
    """So are rows that together stay below this fraction of the box's estimated slack below the threshold."""
    operations_per_row: float = 2.0
    """One row costs as much as this many operations of a kernel."""
    max_rounding_fraction: float = 0.01
    """A box is enclosed by the graph instead if cancellation makes its rounding error this fraction of its slack."""


@dataclass(frozen=True)
class BranchSettings:
    """Choosing, splitting and closing boxes."""

    initial_box_count: int = 16
    """A whole domain is seldom closed at once."""
    max_initial_box_count: int = 48
    """Short kernels on a line start with up to this many, to save a round. They are wider than `endpoint_width`."""
    boxes_per_maximum: tuple[int, ...] = (4, 8)
    """In one and two dimensions. A certificate varies on the scale of the distances between its known maxima."""
    initial_budget_fraction: float = 0.25
    """Those boxes take at most this fraction of the budget."""
    first_graded_width: float = 0.08
    """On a line, the boxes beside a known maximum start at this fraction of the distance to the nearest other one,"""
    graded_growth: float = 1.4
    """and widen by this factor until they are as wide as the uniform ones."""
    min_coarse_box_count: int = 32
    """If none of this many boxes has closed, the next round will not be the last."""
    batches_per_round: int = 64
    """A round bounds only the boxes with the highest bounds, so that it meets violations early."""
    max_boxes_per_round: int = 8192
    overhead_entries: int = 2**13
    """Below this many entries a round costs only Python's overhead, so boxes are halved several times at once."""
    max_halvings: int = 4
    """Of one box in one round."""
    double_halving_ratio: float = 10.0
    """Where the error is this multiple of the slack below the threshold, one halving would close neither half."""
    parent_error_fraction: float = 0.5
    """Of the slack below the threshold, which a box may lose by sharing its parent's enclosure."""
    rounding_multiple: float = 16.0
    """A box whose error is within this multiple of its estimated rounding error cannot be improved by splitting."""
    min_width_score: float = 1e-6
    """The part of an axis's branching score that comes from its width alone, since the rest is an estimate."""
    breakpoint_ulps: int = 4
    """The rounding error in the position of a breakpoint."""
    endpoint_width: float = 1 / 50
    """A box this narrow that is still open at an end of an interval has a root or a logarithm there."""
    singular_error_ratio: float = 100.0
    """So may a wider one whose error is this multiple of its slack."""
    endpoint_ratio: float = 0.65
    """Only the end of such a box would stay open, so it is split at once into pieces that shrink by this factor."""
    max_graded_count: int = 32
    """Of those pieces, and of those on each side of a known maximum."""
    max_violating_points: int = 8
    max_candidate_points: int = 16
    """Starts for local maximization, from the boxes that remain open."""
    max_compass_steps: int = 60
    compass_tolerance: float = 1e-10
    """Compass search stops where the function varies by this fraction of the violation and the threshold."""
    max_stalled_boxes: int = 10_000
    """Narrow boxes whose bounds did not fall, besides some for each row's jumps. Rounding then prevents a proof."""
    stalled_box_width: float = 1e-8
    max_singular_boxes: int = 20_000
    """A formula is singular after this many open boxes that are narrower than one of the next two widths."""
    unbounded_box_width: float = 1e-4
    """As a fraction of every axis, for a box with no finite bound."""
    bounded_box_width: float = 1e-40


@dataclass(frozen=True)
class BudgetSettings:
    """The work that a proof may do, in operations on numbers. One operation takes about a nanosecond."""

    box_overhead: float = 400.0
    """Bounding one box's polynomial costs as much as a kernel of this many operations."""
    nonconvex_box_overhead: float = 4000.0
    """The same on a sphere or a restricted domain, where most open boxes need multipliers for the boundary."""
    operations_per_coefficient: float = 2.0
    """An operation of a kernel costs this many for each Taylor coefficient."""
    required: float = 2e11
    """With `prove=True`: a few minutes."""
    floors: tuple[float, ...] = (3e10, 2e9, 3e7)
    """By default, in one, two and more dimensions. Proofs in one or two dimensions nearly always finish."""
    max_sphere_floor: float = 3e8
    """A sphere has one more variable than its dimension, so its floor lies between those of the two."""
    infeasibility_floor: float = 1e9
    """By default, before a problem is called infeasible or a likelihood zero, where there is no solution to delay."""
    fraction: float = 0.25
    """By default, of the work that the solve has done, if that exceeds the floor."""
    min_boxes_per_orthant: int = 6
    """A proof that could not afford this many times 2^dimension boxes is not started by default."""
    min_box_count: int = 2000
    """Even the longest kernel gets this many boxes, on an interval or with `prove=True`."""


@dataclass(frozen=True)
class ProofCacheSettings:
    """What a proof keeps for the next one on the same kernels."""

    max_leaf_count: int = 2**16
    max_growth: float = 2.0
    """The leaves are discarded once they are this multiple of those that a proof from scratch ended with."""
    min_success_count: int = 2
    """The rows' models are stored only after this many proofs, since touching their memory costs as much as one."""
    max_table_entries: int = 2**25
    """Numbers in the rows' Taylor models: 256 MB. The boxes beyond that are enclosed again in each proof."""
    max_shift_change: float = 30.0
    """A smaller change of a row's shift is moved into its multiplier, which keeps the table valid."""


BOUNDS = BoundSettings()
SEPARABLE = SeparableSettings()
BRANCHING = BranchSettings()
BUDGET = BudgetSettings()
CACHE = ProofCacheSettings()
