"""The diagnostic pictures of a population fit."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from measurecvx.plot.frames import Axes, create_axes
from measurecvx.plot.settings import SETTINGS
from measurecvx.plot.styles import Style, escape_text, normalize_style

#: The marker and the legend entry of each censoring code.
CENSORING_MARKERS = {0: ("o", "observed"), 1: ("v", "below the limit"), -1: ("^", "above the limit")}


def observed_predicted(
    fit: Any, prediction: str | None = None, *, output: Hashable = None, ax: Axes = None, **style: Any
) -> Axes:
    """Draw the observations against their predictions, with the line of identity. Censored values are triangles.

    Args:
        fit: A fit of `mc.pk.fit_population`.
        prediction: "population" or "individual". The default is a panel for each.
        output: The label of the output. The default is the first.
        ax: Axes for each panel. The default is a new figure.
        **style: Passed to Matplotlib for the points.

    Returns:
        The axes, or an array of the two.
    """
    _check_fit(fit)
    if prediction not in (None, "population", "individual"):
        raise ValueError(f'prediction must be "population" or "individual", not {prediction!r}.')
    label = fit.study.outputs[fit.study.get_output_index(output)]
    table = fit.predict()
    table = table[table["output"] == label]
    columns = ["population", "individual"] if prediction is None else [prediction]
    axes = _get_panels(ax, len(columns))
    for panel, column in zip(axes, columns):
        _draw_observations(panel, table[column], table, {"alpha": 0.6} | normalize_style(style))
        limits = (min(panel.get_xlim()[0], panel.get_ylim()[0]), max(panel.get_xlim()[1], panel.get_ylim()[1]))
        panel.axline((1, 1), (2, 2), color="0.4", linewidth=1, zorder=1)
        panel.set(xlim=limits, ylim=limits, xlabel=f"{column} prediction", ylabel=_name_output(fit, label, "observed"))
    if table["censored"].any():
        axes[0].legend()
    return axes if prediction is None else axes[0]


def profiles(fit: Any, subjects: Any = None, *, output: Hashable = None, ax: Axes = None, **style: Any) -> Axes:
    """Draw a panel for each subject, with its observations and its individual and population curves.

    Args:
        fit: A fit of `mc.pk.fit_population`.
        subjects: The identifiers. The default is the first twelve.
        output: The label of the output. The default is the first.
        ax: Axes for each subject. The default is a new figure.
        **style: Passed to Matplotlib for the individual curves.

    Returns:
        An array with the axes of each subject.
    """
    _check_fit(fit)
    study = fit.study.select(fit.study.subjects[: SETTINGS.default_profile_count] if subjects is None else subjects)
    label = fit.study.outputs[fit.study.get_output_index(output)]
    axes = _get_panels(ax, len(study.subjects))
    curves = fit.predict_profiles(study.subjects, label)
    observations = study.observations
    for panel, subject in zip(axes, study.subjects):
        for _, curve in curves[curves["subject"] == subject].groupby("occasion"):
            panel.plot(
                curve["time"], curve["population"], color="0.55", linestyle="--", linewidth=1, label="population"
            )
            panel.plot(
                curve["time"], curve["individual"], **{"color": "C0", "label": "individual"} | normalize_style(style)
            )
        rows = observations[(observations["subject"] == subject) & (observations["output"] == label)]
        _draw_observations(panel, rows["time"], rows, {"color": "black"})
        panel.set_ylim(bottom=min(panel.get_ylim()[0], 0))
        panel.set(title=f"subject {escape_text(subject)}", xlabel="time", ylabel=_name_output(fit, label, "value"))
    entries = {name: handle for panel in axes for handle, name in zip(*panel.get_legend_handles_labels())}
    axes[0].legend(entries.values(), entries, fontsize="small")
    return axes


def predictive_check(fit: Any, *, output: Hashable = None, ax: Axes = None, **options: Any) -> Axes:
    """Draw a visual predictive check: the observed quantiles, over the 95% bands of the simulated ones.

    Args:
        fit: A fit of `mc.pk.fit_population`.
        output: The label of the output. The default is the first.
        ax: The axes to draw on. The default is a new figure.
        **options: As for `fit.compute_predictive_check`, such as `time_after_dose` and `prediction_corrected`.
    """
    _check_fit(fit)
    summary, points = fit.compute_predictive_check(output, **options)
    ax = _get_panels(ax, 1)[0]
    _draw_observations(ax, points["time"], points, {"color": "0.45", "alpha": 0.5, "markersize": 3})
    levels = ", ".join(escape_text(f"{100 * level:g}%") for level in summary["quantile"].unique())
    for level, rows in summary.groupby("quantile"):
        color, linestyle, name = ("C1", "-", "median") if level == 0.5 else ("C0", "--", "other quantiles")
        band = {"color": color, "alpha": 0.3, "label": f"simulated {name}"}
        if len(rows) > 1:
            ax.fill_between(rows["time"], rows["lower"], rows["upper"], linewidth=0, **band)
        else:
            ax.vlines(rows["time"], rows["lower"], rows["upper"], linewidth=12, **band)
        ax.plot(rows["time"], rows["observed"], color=color, linestyle=linestyle, marker=".", label=f"observed {name}")
    value = "prediction-corrected value" if options.get("prediction_corrected") else "value"
    label = fit.study.outputs[fit.study.get_output_index(output)]
    ax.set(
        xlabel="time after dose" if options.get("time_after_dose") else "time", ylabel=_name_output(fit, label, value)
    )
    entries = {name: handle for handle, name in zip(*ax.get_legend_handles_labels())}
    ax.legend(entries.values(), entries, title=f"quantiles {levels}", fontsize="small", title_fontsize="small")
    return ax


def covariates(
    fit: Any,
    covariates: str | Sequence[str] | None = None,
    parameters: str | Sequence[str] | None = None,
    *,
    ax: Axes = None,
    **style: Any,
) -> Axes:
    """Draw each subject's posterior mean, with one standard deviation on each side, against its baseline covariates.

    Args:
        fit: A fit of `mc.pk.fit_population`.
        covariates: Their names. The default is the first four that vary between subjects.
        parameters: Their names. The default is all.
        ax: Axes for each pair, parameter by parameter. The default is a new figure.
        **style: Passed to Matplotlib for the points.

    Returns:
        An array of axes, with a row for each parameter and a column for each covariate.
    """
    _check_fit(fit)
    table = fit.study.covariates
    varying = [name for name, column in table.items() if column.nunique() > 1]
    covariates = _select_names(varying[:4] if covariates is None else covariates, list(table.columns), "covariates")
    parameters = _select_names(fit.prior.names if parameters is None else parameters, fit.prior.names, "parameters")
    posterior = fit.posterior()
    means, sds = (np.reshape(values, (len(table), -1)) for values in (posterior.mean(), posterior.sd()))
    axes = _get_panels(ax, len(parameters) * len(covariates), len(covariates)).reshape(len(parameters), -1)
    point_style = {"linestyle": "", "marker": "o", "markersize": 4, "alpha": 0.6, "elinewidth": 0.8} | normalize_style(
        style
    )
    for row, parameter in zip(axes, parameters):
        index = fit.prior.names.index(parameter)
        for panel, name in zip(row, covariates):
            positions = table[name]
            if levels := fit.study.covariate_levels.get(name):
                positions = positions.cat.codes.where(positions.notna())
                panel.set_xticks(range(len(levels)), [escape_text(level) for level in levels])
                panel.set_xlim(-0.5, len(levels) - 0.5)
            panel.errorbar(positions, means[:, index], sds[:, index], **point_style)
            panel.set(xlabel=escape_text(name), ylabel=escape_text(parameter))
    return axes


def _check_fit(fit: Any) -> None:
    if not hasattr(fit, "check_has_study"):
        raise TypeError(f"Expected a fit of mc.pk.fit_population, not a {type(fit).__name__}.")
    fit.check_has_study()


def _select_names(selection: str | Sequence[str], names: Sequence[str], argument: str) -> list[str]:
    """Return the entries of `names` that `selection` lists, in any letter case."""
    spellings = {name.lower(): name for name in names} | {name: name for name in names}
    selected = [spellings.get(name, spellings.get(str(name).lower())) for name in np.atleast_1d(selection).tolist()]
    if not selected or None in selected:
        raise ValueError(f"{argument} must name one or more of {list(names)}, not {selection!r}.")
    return [name for name in selected if name is not None]


def _get_panels(ax: Axes, count: int, column_count: int = 4) -> Any:
    """Return a flat array of `count` axes: those in `ax`, or those of a new figure."""
    if ax is None and not 0 < count <= SETTINGS.max_panel_count:
        raise ValueError(f"The picture would have {count} panels. Choose from 1 to {SETTINGS.max_panel_count}.")
    axes = create_axes(count, column_count) if ax is None else np.ravel(ax)
    if len(axes) != count:
        raise ValueError(f"ax must have {count} axes, one for each panel, not {len(axes)}.")
    return axes


def _name_output(fit: Any, label: Hashable, quantity: str) -> str:
    return quantity if len(fit.study.outputs) == 1 else f"{quantity}, output {escape_text(label)}"


def _draw_observations(ax: Axes, positions: Any, table: Any, style: Style) -> None:
    """Draw the `value` column of `table` at `positions`, with a marker for each kind of censoring."""
    for code, (marker, label) in CENSORING_MARKERS.items():
        if (is_drawn := table["censored"] == code).any():
            defaults = {
                "linestyle": "",
                "marker": marker,
                "markersize": 4,
                "color": "C3" if code else "C0",
                "label": label,
            }
            ax.plot(positions[is_drawn], table["value"][is_drawn], **defaults | style)
