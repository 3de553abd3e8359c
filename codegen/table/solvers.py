"""The solvers, which exist in double and single."""

from ..expressions import Input, call
from ..model import STORAGE, Kernel, Operation, Parameter
from .cellwise import cellwise_kernel
from .precisions import DOUBLE_AND_SINGLE
from .signatures import ALL_REGISTERS, forwarding, matrix, numbers, pointers

_SCALING = Parameter("scaling", "Scaling")


def _kernel(name: str, header: str, summary: str, *parameters: Parameter) -> Kernel:
    return forwarding(
        name, "solvers", header, summary, parameters, DOUBLE_AND_SINGLE, ALL_REGISTERS
    )


FOLD = _kernel(
    "fold_rows",
    "householder.cuh",
    "Each block's triangular factor of its rows of a, with b reflected alike",
    *(Parameter("folding", "Folding"), *matrix("a"), *matrix("b"), *pointers("d", "factors")),
)
ELIMINATE = _kernel(
    "eliminate",
    "elimination.cuh",
    "Makes a small system upper triangular",
    *(*numbers("size", "width"), *pointers(STORAGE, "system")),
)
TRIANGULAR = (
    _kernel(
        "estimate_condition",
        "conditioning.cuh",
        "A condition number, from the solutions for random right-hand sides",
        *(*numbers("size"), *pointers(STORAGE, "squares", "solved", "condition")),
    ),
    _kernel(
        "substitute",
        "elimination.cuh",
        "Solves a small upper triangular system",
        *(*numbers("size"), *numbers("sides", "pitch", kind="i64"), *pointers(STORAGE, "a", "b")),
    ),
    _kernel(
        "scale_rows",
        "conditioning.cuh",
        "Copies a system and its probes, with scaled rows",
        *(_SCALING, *matrix("a"), *matrix("b"), *pointers(STORAGE, "probes", "system")),
    ),
    _kernel(
        "scale_columns",
        "conditioning.cuh",
        "Scales the columns of a system's matrix",
        *(_SCALING, *pointers(STORAGE, "system", "scales", "squares")),
    ),
    _kernel(
        "unscale",
        "conditioning.cuh",
        "The solution in its own units",
        *(_SCALING, *pointers(STORAGE, "solved", "scales"), *matrix("out")),
    ),
)
BINADE = cellwise_kernel(
    "binade",
    "solvers",
    "The largest power of two that is at most x, or 1 if there is none",
    (Input("x"),),
    {"out": call("binade", Input("x"))},
    DOUBLE_AND_SINGLE,
)

OPERATIONS = (
    Operation("solve", "The solution of a square system", (ELIMINATE, *TRIANGULAR)),
    Operation("solve_triangular", "The solution of a triangular system", TRIANGULAR),
    Operation("lstsq", "The least-squares solution", (FOLD, *TRIANGULAR, BINADE)),
    Operation("cholesky", "The triangular factor of a positive definite matrix", TRIANGULAR),
)
