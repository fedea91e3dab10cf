"""Calling the parts of the engine that a model may never need, and that are compiled at their first use."""

from measurecvx.pk.engine.compilation import jit
from measurecvx.pk.engine.layout import Context, Pointer
from measurecvx.pk.engine.simd import call


@jit
def call_part(address: int, context: Context, first: Pointer, second: Pointer) -> None:
    """Call a part, or set `missing_part` to its field's index. Python then compiles it, and runs the batch again."""
    if address > 0:
        call(address, context, first, second)
    elif not context.missing_part:
        context.missing_part = -address
