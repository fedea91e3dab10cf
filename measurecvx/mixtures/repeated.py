"""The likelihood of a long table of observations from many subjects, with normal errors about a model's predictions."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr

from measurecvx.arrays import Array, Indices, fill_masked
from measurecvx.domains import Domain
from measurecvx.graph.tracing.tracer import is_traced
from measurecvx.kernels import Kernel, KernelSource, as_kernel, vectorized
from measurecvx.kernels.function import Vectorized
from measurecvx.kernels.likelihoods.columns import check_rows, factorize_labels, get_row_count, read_column
from measurecvx.kernels.likelihoods.normal import LOG_SQRT_TWO_PI
from measurecvx.pickling import ByValue

MIN_SD = 1e-300  # added to a computed sd, so that an sd of zero gives a log-likelihood of -inf rather than NaN


def repeated(
    predict: Callable, y: ArrayLike, subject: Any, sd: ArrayLike | Callable, censored: ArrayLike | None = None
) -> Repeated:
    """The likelihood of each subject's observations, from a table with one row an observation, in any order.

    Args:
        predict: A function of one point that gives the prediction for every row. It may be `mc.vectorized`.
        y: The observations. A missing one is skipped, whatever its prediction and error.
        subject: Each row's subject: numbers, text or categories. Subjects are in order of first appearance.
        sd: The standard error: a number, a column, or a function of the rows' predictions.
        censored: True for a row that means "at most y", such as a concentration below the assay's limit.

    For `mc.npmle(..., shared=box)`, `predict` and `sd` may each take `shared` as a second required argument.
    """
    if not callable(predict):
        raise TypeError(f"predict must be a function of one point, not {predict!r:.80}.")
    y = read_column(y, "y")
    flags = read_column(False if censored is None else censored, "censored")
    codes, subjects = factorize_labels(subject, "subject")
    compute_sd = sd if callable(sd) else None
    errors = np.ones(()) if compute_sd else read_column(sd, "sd")
    row_count = get_row_count(y=y, subject=codes, sd=errors, censored=flags)
    check_rows((errors > 0) | np.isnan(y), errors, "sd", "be positive")
    check_rows((flags == 0) | (flags == 1) | np.isnan(y), flags, "censored", "be True or False")
    check_rows((flags != 1) | ~np.isnan(y), y, "y", "hold the limit of each censored observation")
    check_rows(~np.isinf(y), y, "y", "be finite or missing")
    y, codes, errors, is_censored = (np.broadcast_to(array, row_count) for array in (y, codes, errors, flags == 1))
    is_used = ~np.isnan(y) & (errors < np.inf)
    if np.isnan(y).all():
        raise ValueError("y is missing in every row.")
    terms = [
        _build_term(rows, flag, y, codes, None if compute_sd else errors)
        for flag in (False, True)
        if len(rows := np.flatnonzero(is_used & (is_censored == flag)))
    ]
    subject_count = len(subjects)
    model = predict.__wrapped__ if isinstance(predict, Vectorized) else predict
    does_model_use_shared = _requires_two_arguments(model)
    does_sd_use_shared = compute_sd is not None and _requires_two_arguments(compute_sd)

    # One function of the point, so that it is copied, batched, sent to workers and enclosed like any other kernel.
    def compute_log_likelihood(point: Any, *shared: Any) -> Any:
        predictions = _broadcast_to_rows(model(point, *shared * does_model_use_shared), row_count, "predict")
        sds = None
        if compute_sd is not None:
            sds = _broadcast_to_rows(compute_sd(predictions, *shared * does_sd_use_shared), row_count, "sd")
        return sum((term(predictions, sds) for term in terms), np.zeros(subject_count))

    function = compute_log_likelihood if model is predict else vectorized(compute_log_likelihood)
    return Repeated(function, subjects, row_count, does_model_use_shared or does_sd_use_shared)


@dataclass(frozen=True, eq=False, repr=False)
class Repeated(KernelSource):
    """The likelihood of a long table. `subjects` holds the identifiers, in the order of its entries."""

    function: Callable
    subjects: Array
    row_count: int
    uses_shared: bool

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"function": ByValue(self.function)}

    def __len__(self) -> int:
        return len(self.subjects)

    def __repr__(self) -> str:
        return f"Repeated likelihood of {len(self):,} subject{'s' * (len(self) != 1)} in {self.row_count:,} rows"

    def __call__(self, point: Any, *shared: Any) -> Array:
        """Compute the log-likelihood of each subject at one `point`, and at the `shared` values if it uses any."""
        point = np.asarray(point, dtype=float)
        with np.errstate(all="ignore"):
            if isinstance(self.function, Vectorized):
                return self.function(point[None], *shared)[0]
            return self.function(point[()], *shared)

    def build_kernel(self, domain: Domain) -> Kernel:
        if self.uses_shared:
            raise TypeError(
                "predict or sd requires a second argument, the shared parameters. Pass shared= to mc.npmle."
            )
        return as_kernel(self.function, domain, log=True)


def _requires_two_arguments(function: Callable) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a compiled function without a signature
        return False
    return sum(item.default is item.empty and item.kind <= item.POSITIONAL_OR_KEYWORD for item in parameters) == 2


def _broadcast_to_rows(value: Any, row_count: int, name: str) -> Any:
    """Give `value`, the result of the user's function `name`, a last axis of length `row_count`."""
    array = np.asarray(value if is_traced(value) else fill_masked(value))
    if array.shape[-1:] == (row_count,):
        return array
    if array.shape[-1:] not in ((), (1,)) or array.shape == (row_count, 1):
        raise ValueError(
            f"{name} returned shape {array.shape}, but the table has {row_count:,} rows. Give one for each."
        )
    return array + np.zeros(row_count)


def _build_term(rows: Indices, is_censored: bool, y: Array, codes: Indices, errors: Array | None) -> Callable:
    """Build the function that sums the log-likelihoods of `rows`, all censored or all exact, by their `codes`."""
    rows = rows[np.argsort(codes[rows], kind="stable")]
    present_codes, starts = np.unique(codes[rows], return_index=True)
    is_present = np.isin(np.arange(codes.max() + 1), present_codes)
    indices = np.cumsum(is_present) - 1
    are_all_present = bool(is_present.all())
    observed = y[rows]
    fixed_sds = None if errors is None else errors[rows]
    is_identity = np.array_equal(rows, np.arange(len(y)))
    constant = np.zeros(len(starts))
    if not is_censored:
        log_sds = np.zeros(len(rows)) if fixed_sds is None else np.log(fixed_sds)
        constant = np.add.reduceat(LOG_SQRT_TWO_PI + log_sds, starts)

    def compute_term(predictions: Any, sds: Any) -> Any:
        means = predictions if is_identity else predictions[..., rows]
        scales: Any = fixed_sds if sds is None else (sds if is_identity else sds[..., rows]) + MIN_SD
        if not is_traced([means, scales]):
            _check_predictions(rows, observed, means, scales)
        residuals = (observed - means) / scales
        if is_censored:
            # The square root of a negative sd is NaN, so that the graph defers to the check above.
            values = log_ndtr(residuals) if sds is None else log_ndtr(residuals) + 0 * np.sqrt(scales)
        else:
            values = -0.5 * residuals**2 if sds is None else -0.5 * residuals**2 - np.log(scales)
        totals = np.add.reduceat(values, starts, axis=-1) - constant
        return totals if are_all_present else np.where(is_present, totals[..., indices], 0.0)

    return compute_term


def _check_predictions(rows: Indices, y: Array, means: Array, scales: Array) -> None:
    if scales.min() > MIN_SD and not np.isnan(means.max()):
        return
    for is_invalid, message in (
        (np.isnan(means), "predict returned NaN for row {}, whose y is not missing."),
        (~(scales > 0), "sd must be positive, but it returned a negative error or NaN for row {}."),
        ((scales == MIN_SD) & (y == means), "sd returned zero for row {}, whose likelihood is then infinite."),
    ):
        if is_invalid.any():
            raise ValueError(message.format(rows[np.argwhere(is_invalid)[0, -1]]))
