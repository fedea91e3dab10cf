"""The nonparametric population fit of a model to a study."""

import numbers
from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from measurecvx.arrays import Array, read_integer
from measurecvx.domains import Box, Domain
from measurecvx.mixtures import ContinuousPrior, npmle
from measurecvx.mixtures.fit import Fit
from measurecvx.mixtures.settings import SAMPLER
from measurecvx.mixtures.shared.fixed_kernel import append_values
from measurecvx.mixtures.specification import Constraints, snapshot_function
from measurecvx.pk.diagnostics.methods import Diagnostics
from measurecvx.pk.forecast.error_scale import estimate_error_scale, scale_errors
from measurecvx.pk.forecast.patients import PatientForecast
from measurecvx.pk.forecast.regimens import check_study
from measurecvx.pk.forecast.sampling import find_sampling_times
from measurecvx.pk.forecast.settings import SAMPLING
from measurecvx.pk.model import Model
from measurecvx.pk.study import Study

if TYPE_CHECKING:
    from measurecvx.pk.likelihood import PopulationKernel, PopulationLikelihood


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PopulationFit(Diagnostics, Fit):
    """A fit of `mc.pk.fit_population`. It has that function's `model`, `study`, `sd` and `error` as attributes."""

    kind: ClassVar[str] = "population"

    model: Model
    study: Study
    sd: float | Callable
    error: str
    outputs: tuple[Hashable, ...]
    """The labels of the study's outputs, which a loaded fit has without the study."""
    _saved_error_scale: float | None = None

    @property
    def error_scale(self) -> float:
        """The factor on `sd` for new patients: the residuals' root mean square by degrees of freedom, or else one."""
        return self._saved_error_scale or estimate_error_scale(self)

    @classmethod
    def restore(cls, fit: Fit, metadata: dict[str, Any], *, model: Model, sd: float | Callable) -> Self:
        """Rebuild a saved population fit from the loaded `fit`, its `metadata`, and the user's `model` and `sd`."""
        if not isinstance(model, Model):
            raise TypeError(f"model must be an mc.pk.Model or an mc.pk.LinearModel, not {model!r:.60}.")
        if metadata["sd"] is not None and sd != metadata["sd"]:
            raise ValueError(f"The fit was made with sd={metadata['sd']}, not sd={sd!r:.60}.")
        if model.compartment_count != metadata["compartment_count"]:
            raise ValueError(
                f"The fit's model had {metadata['compartment_count']} compartments, but model has "
                f"{model.compartment_count}. Pass the model that was fitted."
            )
        attributes = {"error": metadata["error"], "outputs": tuple(metadata["outputs"])}
        attributes["_saved_error_scale"] = float(metadata["error_scale"])
        return cls.from_fit(fit, model=model.snapshot(), study=None, sd=snapshot_function(sd), **attributes)

    def _get_metadata(self) -> dict[str, Any]:
        return {
            "error": self.error,
            "error_scale": self.error_scale,
            "outputs": pd.Index(self.outputs).tolist(),
            "sd": None if callable(self.sd) else self.sd,
            "compartment_count": self.model.compartment_count,
        }

    def forecast(  # type: ignore[override]
        self,
        patients: Study,
        prior: ContinuousPrior | None = None,
        *,
        error_scale: Any = None,
        sample_count: int = SAMPLER.sample_count,
        seed: int | None = 0,
    ) -> PatientForecast:
        """The posteriors of new patients under a continuous prior, for their predictions and doses.

        Args:
            patients: Their doses, covariates and measurements. A patient without a measurement gets the prior.
            prior: A result of `smooth_prior`. The default has its default arguments.
            error_scale: The factor on `sd`. The default is the fit's `error_scale`, and 1 takes `sd` as exact.
            sample_count: The number of draws from each posterior.
            seed: The seed of the draws.
        """
        check_study(patients, "patients")
        if not (error_scale is None or (isinstance(error_scale, numbers.Real) and 0 < float(error_scale) < np.inf)):
            raise ValueError(f"error_scale must be a positive number or None, not {error_scale!r:.60}.")
        scale = self.error_scale if error_scale is None else float(error_scale)
        fit = scale_errors(self, scale)
        samples = Fit.forecast(fit, fit.build_likelihood(patients), prior, sample_count=sample_count, seed=seed)
        attributes = {item.name: getattr(samples, item.name) for item in fields(samples)}
        forecast = PatientForecast(**attributes, fit=fit, patients=patients, error_scale=scale)
        forecast.warn_of_misfits()
        return forecast

    def optimize_sampling_times(
        self,
        regimen: Study,
        count: int = 3,
        interval: tuple[float, float] | None = None,
        *,
        min_spacing: float | None = None,
        output: Hashable = None,
        seed: int | None = 0,
    ) -> pd.DataFrame:
        """The times at which samples tell most about a new patient, by Bayesian D-optimality under the fitted prior.

        Args:
            regimen: The doses and covariates of one or more patients.
            count: The number of samples from each.
            interval: The first and the last possible time. The default is from the regimen's first row to its last.
            min_spacing: The shortest time between two samples. The default is 2% of `interval`.
            output: The label of the output that is measured. The default is the first.
            seed: The seed of the draws from the prior.

        Returns:
            A row for each sample, with `subject` and `time`. A sample at the time of a dose is taken before that dose.
        """
        check_study(regimen, "regimen")
        if (count := read_integer(count, "count", min_value=1)) > SAMPLING.max_count:
            raise ValueError(f"count must be at most {SAMPLING.max_count}, not {count}.")
        regimen = regimen.align_outputs(self.outputs)
        output_index = self.get_output_index(output)
        times = [
            find_sampling_times(self, regimen.take([index]), count, interval, min_spacing, output_index, seed)
            for index in range(len(regimen.subjects))
        ]
        return pd.DataFrame({"subject": pd.Index(regimen.subjects).repeat(count), "time": np.concatenate(times)})

    def get_output_index(self, output: Hashable) -> int:
        """Return the index of the fitted output with the label `output`, or of the first for None."""
        if output is not None and output not in self.outputs:
            raise ValueError(f"output must be one of {list(self.outputs)}, not {output!r}.")
        return 0 if output is None else self.outputs.index(output)

    def build_likelihood(self, study: Study) -> PopulationLikelihood:
        """Build the likelihood of the subjects of another `study`, with this fit's model and errors."""
        from measurecvx.pk.likelihood import PopulationLikelihood

        study = study.align_outputs(self.outputs) if isinstance(study, Study) else study
        return PopulationLikelihood(self.model, study, self.sd, self.error)

    def build_joint_kernel(self, study: Study) -> PopulationKernel:
        """Build the kernel of `study` on the parameters followed by the shared ones, as `append_shared` orders them."""
        return self.build_likelihood(study).build_kernel(_join_domains(self.domain, self.shared_domain))

    def append_shared(self, points: Array) -> Array:
        """Append the fitted shared parameters to each of `points` (n, domain.dim)."""
        return append_values(points, np.array(list(self.shared.values()), dtype=float))

    def predict_points(self, study: Study, points: Array) -> tuple[Array, Array]:
        """Compute the predictions and errors (n, observation_count) of `study.measurements` at `points` (n, dim)."""
        kernel = self.build_joint_kernel(study)
        points = self.append_shared(points)
        predictions = kernel.simulator.predict(points)
        return predictions, kernel.compute_sd(points, predictions)


def fit_population(
    model: Model,
    study: Study,
    domain: Domain,
    sd: float | Callable,
    shared: Box | None = None,
    constraints: Constraints | None = None,
    *,
    error: str = "normal",
    **solve_options: Any,
) -> PopulationFit:
    """Fit the distribution of a model's parameters in a population, by nonparametric maximum likelihood.

    Args:
        model: An `mc.pk.Model` or an `mc.pk.LinearModel`.
        study: The result of `mc.pk.read_study`.
        domain: The range of each parameter that varies between subjects, such as `mc.Box(cl=(1, 9), v=(20, 80))`.
        sd: The standard deviation of an observation: a number, or a function `sd(row, p)`, where `row` has
            `prediction`, `value`, `output` and `assay_sd`.
        shared: The range of each parameter that has one value for all subjects, such as an error level.
        constraints: A function from the measure to a list, as for `mc.npmle`.
        error: "normal", or "lognormal", for which `sd` is that of the observation's logarithm.
        **solve_options: As for `mc.npmle` and `mc.Problem.solve`.
    """
    from measurecvx.pk.likelihood import PopulationLikelihood

    likelihood = PopulationLikelihood(model, study, sd, error)
    if not isinstance(domain, Domain):
        raise TypeError(
            f"domain must name the parameters, as mc.Box(cl=(1, 9), v=(20, 80)) does, not be {domain!r:.60}."
        )
    if shared is not None and not isinstance(shared, Box):
        raise TypeError(f"shared must be an mc.Box, such as mc.Box(gamma=(0.5, 10)), not {shared!r:.60}.")
    if np.isnan(study.measurements.value).all():
        raise ValueError("The study has no measured value, so there is nothing to fit.")
    likelihood.build_kernel(_join_domains(domain, shared)).check_identifiable()
    options = solve_options if shared is None else solve_options | {"shared": shared}
    fit = npmle(likelihood, domain, constraints=constraints, **options)
    return PopulationFit.from_fit(
        fit, model=likelihood.model, study=study, sd=likelihood.sd, error=error, outputs=study.outputs
    )


def _join_domains(domain: Domain, shared: Box | None) -> Domain:
    return domain if shared is None else domain * shared
