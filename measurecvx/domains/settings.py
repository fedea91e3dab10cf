"""Tuning parameters of the domains."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GridSettings:
    max_dim: int = 4
    """Up to this dimension a regular grid has enough levels on each axis to be a good scan."""
    min_points_per_piece: int = 3**5
    """A piece of a product may always have this many points: the vertices and face centres of a few small factors."""


@dataclass(frozen=True)
class CoreSettings:
    min_wide_range: float = 500.0
    """A range this wide may be meant as an unbounded one. exp and cosh overflow at 710."""
    default_radius: float = 4.0
    """The default core of a wide range extends this far from the point nearest to the origin."""
    min_relative_radius: float = 1e-6
    """The core's radius is at least this fraction of that point's magnitude, so that it contains many floats."""


@dataclass(frozen=True)
class GradingSettings:
    compression: float = 1.5
    """The unit coordinate is t / (compression + |t|) with t = asinh(offset / radius): a third of it is the core's."""
    uniform_fraction: float = 0.25
    """The part of a bounded axis's unit coordinate that stays uniform, for features on the scale of its width."""
    knot_spacing: float = 0.05
    """The spacing in t of the piecewise linear map, whose slope therefore changes by 5% at a knot."""
    chart_length: float = 4.0
    """One chart unit, in multiples of hypot(radius, offset). In the core it then agrees with the unit coordinate."""


@dataclass(frozen=True)
class BallSettings:
    min_polar_radius: float = 0.5
    """Polar coordinates are singular at the centre, so charts use them from this fraction of the radius."""
    sphere_chart_length: float = 2.0
    """One unit of a sphere's chart, in radii. It is the width of the bounding box, as on a `Box`."""


@dataclass(frozen=True)
class LevelSetSettings:
    kink_margin: float = 2.0**-50
    """How far inside its cell a point on a kink lies, relative to the terms of its function."""
    jump_margin: float = 2.0**-48
    """The same for a jump. It is larger, so that crossing a kink of the switching function keeps the side."""
    min_pivot: float = 1e-4
    """A unit normal with less than this outside the span of the nearer ones is dependent on them."""
    pivot_clearance: float = 0.05
    """A chart axis nearer than this to a face is less likely to be replaced by a manifold's normal."""
    max_projection_steps: int = 10
    """Newton steps toward the zero sets. From a distance of 0.1, five reach the rounding error."""


@dataclass(frozen=True)
class RestrictionSettings:
    activation_distance: float = 0.02
    """In a chart of unit size. A boundary this near becomes a face of the chart; a step past any other is projected."""
    contact_distance: float = 1e-11
    """A point this near the boundary lies on it. This exceeds the rounding error of an expanded polynomial."""
    near_fraction: float = 1e-9
    """Only a value within this fraction of its row's range from zero is compared with its rounding error."""
    max_newton_steps: int = 16
    """Steps of a projection. One that needs more is at a local minimum of the violation, or at a cusp."""
    max_step: float = 0.25
    """The first step of a projection, in chart units. The limit grows eightfold with each step, for unbounded sets."""
    section_count: int = 16
    """Where Newton's method fails, a segment from a feasible point is cut into this many parts at a time,"""
    section_steps: int = 13
    """this many times, which reaches the rounding error."""
    snap_digits: int = 8
    """A boundary point within rounding of a decimal with this many digits of the domain's width is set to it."""
    move_operation_count: float = 500.0
    """The cost of moving one point along the boundary, by a few Newton steps."""
    seed_count: int = 1024
    """Grid points that are projected when the set is built, to find each of its components."""
    max_oversampling: int = 16
    """A grid of the base domain is at most this much larger than the request. Chords fill a set that is smaller."""
    max_box_count: int = 512
    """Boxes in the interval subdivision, which locates small components and bounds the set."""
    max_halvings_per_axis: int = 48
    """Rounds of that subdivision. They narrow an infinite range to a part in 10¹² of a unit."""
    max_split_coordinate: float = 1e30
    """An infinite range is split as if it ended here."""
    interior_step: float = 1e-7
    """In chart units. The set has an interior if some feasible point stays feasible under a step of this length."""
    min_shrinkage: float = 2.0
    """A box is replaced by the bounds of the set if those are narrower by this factor on some axis."""


@dataclass(frozen=True)
class PolytopeSettings:
    max_row_count: int = 5000
    """Removing the redundant rows takes quadratic time."""
    min_face_tolerance: float = 1e-12
    """A face is active within this fraction of the centre's slack, or within the rounding error if that is more."""
    min_face_centre_count: int = 81
    """Even the smallest scan includes this many vertices and face centres, which is all those of a 4-cube."""
    max_vertex_count: int = 50_000
    """Vertices are enumerated where McMullen's bound on their number is below this, and otherwise sampled."""
    max_paired_vertex_count: int = 1000
    """Edges are sought among the pairs of this many vertices, which takes quadratic time."""
    min_angle: float = 1e-7
    """Faces that meet at a smaller angle count as linearly dependent."""
    max_batched_face_count: int = 4
    """A projection with more active faces than this is rare, and is computed one point at a time."""
    face_offset_factor: float = 16
    """An offset of this many overshoots keeps a projection on its face, unless the next is within a few degrees."""
    neighbours_per_dimension: int = 8
    """The rows against which a row is first tested for redundancy. They nearly always decide it."""
    min_width_in_rounding_errors: float = 16
    """A thinner polytope has no interior: its rows state an equality."""
    rank_tolerance: float = 1e-13
    """Relative to a row's length, the residual that elimination leaves of an exact zero."""
    max_refinements: int = 10
    """Each linear program of the search for an interior point gains about seven digits, or finds an equality."""
    max_newton_steps: int = 100
    """A centring step multiplies a slack by up to 17, so this many cross any range of units."""


GRID = GridSettings()
CORE = CoreSettings()
GRADING = GradingSettings()
BALL = BallSettings()
LEVEL_SETS = LevelSetSettings()
RESTRICTION = RestrictionSettings()
POLYTOPE = PolytopeSettings()
