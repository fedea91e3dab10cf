"""The memory that the compiled functions share with each other and with Python."""

from typing import Any

from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, lower_setattr_generic, models, register_model

from measurecvx.pk.engine.simd import VECTOR

type Context = Any
type Pointer = Any

VECTORS = types.CPointer(VECTOR)
FLOATS = types.CPointer(types.float64)
INTEGERS = types.CPointer(types.int64)

# A model's functions read an `environment` of vectors: these, then the parameters, the covariates and intermediates.
TIME, STEP, MIN_RATE, PREDICTION, VALUE, ASSAY_SD, OUTPUT, FIRST_PARAMETER = range(8)

# The blocks, of one entry for each compartment, that the function `dosing` writes.
LAG, BIOAVAILABILITY, RATE, DURATION, INITIAL_STATE, DOSING_BLOCK_COUNT = range(6)

# The values of `study.EventKind` and `study.DoseKind`. They are repeated here to be part of the cache's key.
OBSERVATION, DOSE, OTHER, RESET = range(4)
BOLUS, FIXED_RATE, FIXED_DURATION, MODELLED_RATE, MODELLED_DURATION = range(5)

# The vectors of a dose that has not fully entered. At a steady state, earlier doses precede it at `INTERVAL`, and
# `START_COUNT` and `END_COUNT` say how many of them all have yet to start and to end.
COMPARTMENT, INTERVAL, AMOUNT, INFUSION_RATE, START, END, START_COUNT, END_COUNT, PENDING_DOSE_SIZE = range(9)

# The columns of a task: the range of `point_indices`, and the range of `subjects`, which share one regimen.
FIRST_POINT, POINT_STOP, FIRST_SUBJECT, SUBJECT_STOP, TASK_SIZE = range(5)

_FIELD_NAMES = {
    types.int64: (
        # The index of a part's field, or zero, which is this field's.
        "missing_part "
        # The addresses of the engine's parts. One that is not compiled yet has its field's index, negated.
        "integrate take_extrapolation_step sum_series collocate exponentiate solve_steady_state "
        # The addresses of the scoring and of a model's generated functions, or zero.
        "score prepare dosing outputs derivatives next_switch coefficients sloped_coefficients free_response "
        "forced_response growth_bound sd "
        # Sizes and flags.
        "state_count parameter_count covariate_count sd_covariate_count entry_count is_linear has_constant_input "
        "is_lognormal has_collocation_plan "
        # A result goes to `results[point index * point_stride + subject's offset * subject_stride]`.
        "task_count point_stride subject_stride "
        # The state of a simulation.
        "covariate_row pending_count evaluation_count claimed_batch"
    ),
    types.float64: "tolerance",
    INTEGERS: (
        "event_offsets observation_offsets kind compartment dose_kind steady_state event_covariates "
        "interval_covariates must_stop is_sloped is_accumulator output censoring tasks point_indices subjects "
        "batch_counter entry_rows entry_columns is_entry_sloped collocation_code collocation_outputs"
    ),
    FLOATS: (
        "time amount rate duration interval min_rate covariate_table value transformed_value assay_sd noise_level "
        "sd_covariates points results collocation_constants"
    ),
    VECTORS: (
        "environment state clock input_rates peaks step_size has_diverged pending_doses function_values predictions "
        "sd_environment propagation_workspace steady_state_estimate steady_state_workspace "
        "series_workspace collocation_workspace"
    ),
}
FIELD_TYPES = {name: field_type for field_type, names in _FIELD_NAMES.items() for name in names.split()}
FIELD_INDICES = {name: index for index, name in enumerate(FIELD_TYPES)}

MODEL_FUNCTION_ARGUMENTS = (VECTORS, VECTORS, VECTORS)
"""A generated function takes the environment, its input and its output."""


class ContextType(types.Type):
    """A pointer to the fields, of 8 bytes each. Numba's own records cannot hold pointers."""


CONTEXT = ContextType("measurecvx_context")
register_model(ContextType)(models.OpaqueModel)


@infer_getattr
class _ContextAttributes(AttributeTemplate):
    key = ContextType

    def generic_resolve(self, context_type: ContextType, name: str) -> types.Type | None:
        return FIELD_TYPES.get(name)


def _emit_field_pointer(target: Any, builder: Any, pointer: Any, name: str) -> Any:
    address = builder.gep(pointer, [target.get_constant(types.int64, 8 * FIELD_INDICES[name])])
    return builder.bitcast(address, target.get_value_type(FIELD_TYPES[name]).as_pointer())


@lower_getattr_generic(ContextType)
def _emit_field_load(target: Any, builder: Any, context_type: ContextType, pointer: Any, name: str) -> Any:
    return builder.load(_emit_field_pointer(target, builder, pointer, name))


@lower_setattr_generic(ContextType)
def _emit_field_store(target: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    value = target.cast(builder, arguments[1], signature.args[1], FIELD_TYPES[name])
    builder.store(value, _emit_field_pointer(target, builder, arguments[0], name))
