"""The solvers, which exist in double and single."""

from ..expressions import Input, call
from ..model import STORAGE, Kernel, Operation, Parameter
from .cellwise import cellwise_kernel
from .matrices import ADD_PARTS, CHAIN, DIAGONAL
from .precisions import BY_SUFFIX, DOUBLE_AND_SINGLE
from .signatures import ALL_REGISTERS, forwarding, matrix, numbers, pointers

_SCALING = Parameter("scaling", "Scaling")
_BORDERED = (*numbers("size"), *numbers("pitch", kind="i64"))
_CONDITION, _FAILURE = pointers("d", "condition"), pointers("i", "failure")
# What each thread of the largest block can have.
_FEW_REGISTERS = 64


def _kernel(
    name: str, header: str, summary: str, *parameters: Parameter, registers: int = ALL_REGISTERS
) -> Kernel:
    return forwarding(name, "solvers", header, summary, parameters, DOUBLE_AND_SINGLE, registers)


FOLD = _kernel(
    "fold_rows",
    "householder.cuh",
    "Each block's triangular factor of its rows of a, with b reflected alike",
    *(Parameter("folding", "Folding"), *matrix("a"), *matrix("b"), *pointers("d", "factors")),
)
ESTIMATE = _kernel(
    "estimate_condition",
    "conditioning.cuh",
    "A condition number, from the solutions for random right-hand sides",
    *(*numbers("size"), *pointers(STORAGE, "squares", "solved"), *_CONDITION),
)
SQUARE = (
    _kernel(
        "solve_small",
        "elimination.cuh",
        "Scales and solves a small system, and estimates its condition number",
        *(_SCALING, *matrix("a"), *matrix("b"), *pointers(STORAGE, "probes")),
        *(*matrix("out"), *_CONDITION),
        registers=_FEW_REGISTERS,
    ),
    ESTIMATE,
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
NORMAL = (
    DIAGONAL,
    forwarding(
        "multiply_diagonal_in_double",
        "solvers",
        "gram.cuh",
        "The lower half of x^T x, for up to one tile, with sums in float64",
        (*DIAGONAL.parameters[:-1], *pointers("d", "parts")),
        [BY_SUFFIX["f"]],
        ALL_REGISTERS,
        function="multiply_diagonal",
    ),
    ADD_PARTS,
    _kernel(
        "solve_normal",
        "normal_equations.cuh",
        "Solves small normal equations, and estimates how far their rounding errors grow",
        *numbers("size", "sides", "width", "roundings"),
        *pointers("d", "moments", "probes", "misfits"),
        *(*pointers(STORAGE, "x"), *pointers("d", "growth")),
    ),
    forwarding(
        "chain_residuals",
        "solvers",
        "mmchain.cuh",
        "Each block's part of x^T (w - x v)",
        CHAIN.parameters,
        [BY_SUFFIX["d"]],
        CHAIN.variants[0].registers,
        function="chain_rows<true>",
    ),
)
CHOLESKY = (
    _kernel(
        "factor_small",
        "cholesky.cuh",
        "Cholesky's factor of a small matrix, and its condition number",
        *(*numbers("size"), *matrix("a"), *pointers(STORAGE, "probes", "factor"), *_CONDITION),
    ),
    _kernel(
        "attach_probes",
        "cholesky.cuh",
        "Borders a matrix with scaled probes",
        *(*_BORDERED, *pointers(STORAGE, "probes", "bordered", "squares")),
    ),
    _kernel(
        "detach_probes",
        "cholesky.cuh",
        "Parts a bordered factor from its solved probes",
        *(*_BORDERED, *pointers(STORAGE, "bordered"), *_FAILURE),
        *pointers(STORAGE, "factor", "solved"),
    ),
    ESTIMATE,
)
BINADE = cellwise_kernel(
    "binade",
    "solvers",
    "The largest power of two that is at most x, or 1 if there is none",
    (Input("x"),),
    {"out": call("binade", Input("x"))},
    [BY_SUFFIX["d"]],
)

OPERATIONS = (
    Operation("solve", "The solution of a square system", SQUARE),
    Operation("solve_triangular", "The solution of a triangular system", SQUARE),
    Operation("lstsq", "The least-squares solution", (FOLD, *NORMAL, *SQUARE, BINADE)),
    Operation("cholesky", "The triangular factor of a positive definite matrix", CHOLESKY),
)
