"""Operations that move cells and at most change their type."""

from ..expressions import Input
from ..model import STORAGE, Kernel, Operation, Parameter, Precision, Variant
from .cellwise import cellwise_kernel
from .precisions import PRECISIONS, descent_lanes

TRANSPOSE_PACKETS = 8


def _cast(source: Precision) -> Kernel:
    x = Input("x", precision=source.suffix)
    targets = (precision for precision in PRECISIONS if precision != source)
    summary = f"x, converted from {source.name}"
    return cellwise_kernel(f"from_{source.name}", "casts", summary, (x,), {"out": x}, targets)


COPY = cellwise_kernel(
    "copy",
    "copies",
    "x in another layout, or a number in every cell",
    (Input("x"),),
    {"out": Input("x")},
    PRECISIONS,
)
TRANSPOSE = Kernel(
    "copy_transposed",
    "copies",
    "forward.cu.j2",
    "transpose.cuh",
    "x with its two inner axes exchanged, through shared memory",
    parameters=(
        Parameter("partition", "Partition"),
        Parameter("halo", "u32"),
        Parameter("x", "Operand", STORAGE),
        Parameter("out", "Operand", STORAGE),
    ),
    variants=tuple(
        Variant(precision, descent_lanes(precision), TRANSPOSE_PACKETS, registers=80)
        for precision in PRECISIONS
    ),
)
COPIES = (COPY, TRANSPOSE)

OPERATIONS = (
    Operation("asarray", "Host data as an array on the device", COPIES),
    Operation("to_numpy", "The values in a new NumPy array", COPIES),
    Operation("copy", "A new array with the same values", COPIES),
    Operation("ascontiguousarray", "The array in C order, copied only if it must be", COPIES),
    Operation("astype", "The array in another type", (*COPIES, *map(_cast, PRECISIONS))),
    Operation("transpose", "A view with the axes in another order", COPIES),
    Operation("reshape", "The cells in another shape, as a view where possible", COPIES),
    Operation("concatenate", "Arrays joined along an axis", COPIES),
    Operation("getitem", "x[key]", COPIES),
    Operation("setitem", "x[key] = value", COPIES),
)
