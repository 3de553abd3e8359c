"""What the libraries' tables share."""

from ...libraries import Constant, Routine, arguments, fixed, given, returned
from ..precisions import FLOATS

_DATA_TYPES = {
    "d": Constant("CUDA_R_64F", 1),
    "f": Constant("CUDA_R_32F", 0),
    "h": Constant("CUDA_R_16F", 2),
    "b": Constant("CUDA_R_16BF", 14),
}

HANDLE = given("pointer", "handle")
ALPHA, BETA = given("scalar", "alpha"), given("scalar", "beta")
STORAGE_TYPE = fixed(_DATA_TYPES)
COMPUTE_TYPE = fixed({one.suffix: _DATA_TYPES[one.computes_in] for one in FLOATS})


def handle_routines(pattern: str) -> tuple[Routine, ...]:
    """`pattern` is the library's symbols, with `{}` for the verb."""
    return (
        Routine(
            "create",
            "A handle in the thread's current CUDA context",
            pattern.format("Create"),
            returned("pointer", "handle"),
            destroyer=pattern.format("Destroy"),
        ),
        Routine(
            "set_stream",
            "Sets the stream that the handle queues work on",
            pattern.format("SetStream"),
            arguments(HANDLE, given("pointer", "stream_id")),
        ),
    )
