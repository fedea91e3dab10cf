"""Tuning parameters of the mixture models, by component."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PosteriorSettings:
    block_entry_count: int = 2**22
    """Probabilities that are held at once, unless `weights` is requested: 32 MB."""


@dataclass(frozen=True)
class ProfileSettings:
    relative_tolerance: float = 1e-3
    """Between a chord and a tangent, as a fraction of the distance. The tangent's own error is its square."""
    resolution: float = 1e-4
    """Of an endpoint at the limit of the integral's range, as a fraction of the expected distance."""
    penalty_multiple: float = 10.0
    """The augmented Lagrangian's penalty, as a multiple of the curvature of a parabola through the target."""
    max_slope_growth: float = 30.0
    """The largest factor by which the estimated slope changes in one step."""
    max_solve_count: int = 40
    """For one endpoint, which usually takes fewer than five."""
    test_point_count: int = 1025
    """Points at which the range of the integrand is estimated."""
    equality_ulps: float = 1e3
    """Values of the integrand within this many ulps count as equal."""


@dataclass(frozen=True)
class BootstrapSettings:
    tasks_per_worker: int = 4
    """Tasks that each worker runs between updates of the progress bar."""


@dataclass(frozen=True)
class SharedStartSettings:
    values_per_axis: int = 8
    """The shared values that are screened number this times one more than their dimension."""
    base_candidate_count: int = 6
    """The candidate atoms number this times 3 to the dimension. Newton's method moves them, so few are enough."""
    max_candidate_count: int = 256
    """This keeps the screening below about a fifth of the kernel evaluations of a solve."""
    em_iteration_count: int = 10
    """Enough to rank the screened values, whose log-likelihoods differ by far more than EM's remaining error."""
    max_start_count: int = 4
    """Local maxima of the screened profile from which Newton's method starts."""
    max_sampled_width: float = 1e6
    """An end that is further from the core than this stands for infinity, and is not sampled."""


@dataclass(frozen=True)
class SharedNewtonSettings:
    second_difference: float = 1e-6
    """The target for the log kernel's second differences: the spacing is then a thousandth of its width."""
    max_second_difference: float = 1e-3
    """Above this the spacing is reduced, and at `min_spacing` the stencil is taken to cross a jump."""
    initial_spacing: float = 3e-5
    """In chart units. It suits a kernel whose width is from a thousandth of the domain to all of it."""
    min_spacing: float = 1e-11
    max_spacing: float = 1e-3
    max_spacing_update_count: int = 3
    min_probability: float = 1e-10
    """A smaller posterior probability or relative weight changes no step, and may have infinite derivatives."""
    min_curvature: float = 1e-4
    """For each subject, in chart units, so that a flat direction still has a metric."""
    score_fraction: float = 0.05
    """The weight of the squared scores in the metric. They matter only where the log kernel is nearly linear."""
    certain_probability: float = 0.995
    """A subject with this posterior probability at one atom counts as belonging to it, in the Hessian only."""
    max_marginal_decrease: float = 0.6
    """The fraction of a subject's likelihood that a decrease of one weight may remove in a step."""
    max_step: float = 0.5
    """In chart units. On an unbounded axis a coordinate then grows by at most half in a step."""
    rough_damping: float = 0.1
    """The first damping from candidate atoms, which are far from a maximum."""
    initial_damping: float = 1e-4
    """The first damping from a solution of the convex problem."""
    min_damping: float = 1e-8
    """It keeps the matrix positive definite where the prior is not unique."""
    damping_factor: float = 8.0
    accurate_ratio: float = 0.75
    """The damping falls after a step that gains this fraction of its prediction, as in any trust-region method."""
    inaccurate_ratio: float = 0.25
    """It rises after a step that gains less than this fraction."""
    small_step_count: int = 2
    """A rough maximization ends after this many consecutive small steps of the shared values. One may be chance."""
    is_splitting_enabled: bool = True
    """Whether atoms are added near the present ones after each step, which saves solves."""
    max_rejection_count: int = 10
    """The damping has then grown by up to 1e9, so no step improves the objective."""
    max_active_set_count: int = 5
    """Solves of one Newton system. Bounds that are still violated are clipped."""
    max_iteration_count: int = 40
    """Ten to twenty are usual from candidate atoms. A solve follows in any case."""
    em_iteration_count: int = 3
    """After atoms are added, to scale their weights for Newton's method."""
    block_entry_count: int = 2**22
    """Kernel values that are computed in one call: 32 MB."""
    min_sparse_operation_count: float = 2**19
    """Costlier stencils evaluate only the subjects that have weight at their atom. Infinity disables that."""
    pair_overhead: float = 25.0
    """The operations to gather the point of one (point, subject) pair and to scatter its value."""
    block_pair_count: int = 2**16
    """Their points stay in the processor's cache."""


@dataclass(frozen=True)
class SharedSearchSettings:
    rough_tolerance: float = 1e-3
    """In log-likelihood, before the first solve, which usually changes the support."""
    rough_solve_tolerance: float = 1e-3
    """The `tol` of a solve after which the shared values are expected to move. Sliding ends far more accurate."""
    rough_grid_size: int = 64
    """The `scan` of such a solve, which halves its cost. The final solve prices with the user's options."""
    rough_disabled_heuristics: tuple[str, ...] = ("global_scope",)
    """Such a solve prices locally, since global pricing is most of a solve's cost and seldom adds much."""
    line_tolerance: float = 1e-9
    """For each subject. On a line, local pricing usually completes the support, so Newton's method runs to this."""
    max_final_gain: float = 1.0
    """After Newton's method gained more log-likelihood than this, a solve will probably change the support again."""
    tolerance_fraction: float = 0.1
    """Of a solve's tolerance: the log-likelihood that may be left to gain from the shared values."""
    stall_multiple: float = 100.0
    """A gradient that predicts this many times that gain, where no step is accepted, means a stalled search."""
    min_margin: float = 3.0
    """A start is solved if its log-likelihood is within this of the best, plus twice what solves added to others."""
    valley_fractions: tuple[float, ...] = (0.5, 0.25, 0.75)
    """Where the segment between two starts is tested for a valley."""
    max_valley_depth: float = 0.01
    """In log-likelihood: ten times `rough_tolerance`."""
    max_solve_count: int = 40
    """For one local maximum. One to three are usual without constraints."""
    max_line_search_count: int = 8
    """For one step of L-BFGS-B, whose trials are solves."""
    smoothness_spacings: float = 30.0
    """The distance at which the quadratic model is tested: 3% of the kernel's width."""
    max_model_error: float = 0.2
    """Of the quadratic term there. The cubic term of a smooth kernel is a few percent, and a kink gives about half."""
    simplex_size: float = 0.05
    """The initial edge of the Nelder–Mead simplex, in chart units."""
    simplex_tolerance: float = 1e-6
    """Its final edge, as a fraction of the initial one."""
    simplex_solves_per_axis: int = 150


@dataclass(frozen=True)
class SharedIntervalSettings:
    relative_tolerance: float = 1e-4
    """Of an endpoint, as a fraction of its distance from the estimate."""
    overshoot: float = 1.1
    """The multiple of the extrapolated distance that is tried next, so that it brackets the endpoint."""
    max_growth: float = 8.0
    """Of the distance in one step, where the profile is flat."""
    max_expansion_count: int = 16
    """The distance has then grown by up to 1e14, so the endpoint is the end of the box."""
    max_root_deviance: float = 100.0
    """It replaces infinity, for the root finder, where the likelihood is zero."""


@dataclass(frozen=True)
class ContinuousPriorSettings:
    diffuse_weight: float = 0.05
    """About the probability that a new subject is more extreme than each of 20 fitted ones."""
    min_relative_value: float = 0.1
    """A nonnegative parameter is shifted until its lower end is this fraction of its mean, before its logarithm."""
    min_relative_sd: float = 0.1
    """Added to the kernel in quadrature, since sparse data can put all atoms at one value of a parameter."""
    min_range_fraction: float = 0.04
    """The limit on that addition, as a fraction of the parameter's range, for a narrow domain."""
    max_diffuse_distance: float = 7.0
    """The uniform component ends this far beyond the atoms on a wider domain: a factor of 1,000 if it is positive."""
    normalization_sample_count: int = 2048
    """For the mass that truncation leaves each atom, to about 2%."""
    max_rejection_count: int = 10_000
    """A draw that is still outside the domain is then the atom itself."""


@dataclass(frozen=True)
class SamplerSettings:
    sample_count: int = 4000
    """The default. A probability then has a Monte Carlo error of about 0.01."""
    min_sample_count: int = 100
    """Differential evolution needs a population to draw its steps from."""
    max_entry_count: int = 2**27
    """Of all subjects' samples: 1 GB."""
    initial_multiple: int = 4
    """The first stage draws this multiple of the sample, since independent draws are cheaper than moves."""
    proposal_diffuse_weight: float = 0.25
    """So that a subject far from the atoms has particles from the start."""
    min_effective_fraction: float = 0.4
    """The effective sample size that a stage keeps."""
    acceptance_rate: float = 0.35
    """The target for the step scale, near the optimum for a random walk in a few dimensions."""
    max_scale: float = 2.0
    mode_jump_fraction: float = 0.1
    moves_per_particle: float = 1.0
    """A stage ends after this many accepted moves for each particle, plus half the dimension."""
    max_sweep_count: int = 40


POSTERIOR = PosteriorSettings()
PROFILE = ProfileSettings()
BOOTSTRAP = BootstrapSettings()
CONTINUOUS_PRIOR = ContinuousPriorSettings()
SAMPLER = SamplerSettings()
SHARED_STARTS = SharedStartSettings()
SHARED_NEWTON = SharedNewtonSettings()
SHARED_SEARCH = SharedSearchSettings()
SHARED_INTERVAL = SharedIntervalSettings()
