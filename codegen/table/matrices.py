"""Dense products, and what the tables of matrix kernels share."""

from collections.abc import Iterable

from ..expressions import Input
from ..model import COMPUTE, STORAGE, Kernel, Parameter, Precision, Variant
from .lines import SUM, reduction_kernels
from .precisions import FLOATS

ALL_REGISTERS = 255


def numbers(*names: str, kind: str = "u32") -> tuple[Parameter, ...]:
    return tuple(Parameter(name, kind) for name in names)


def pointers(element: str, *names: str) -> tuple[Parameter, ...]:
    return tuple(Parameter(name, "pointer", element) for name in names)


def matrix(name: str) -> tuple[Parameter, ...]:
    """The operand locates a matrix within a stack, and the strides a cell within the matrix."""
    return Parameter(name, "Operand", STORAGE), Parameter(f"{name}_strides", "Strides")


def forwarding(
    name: str,
    family: str,
    header: str,
    summary: str,
    parameters: Iterable[Parameter],
    precisions: Iterable[Precision] = FLOATS,
    registers: int = 64,
) -> Kernel:
    """A kernel that is a call of the header's function of the same name."""
    variants = tuple(Variant(precision, registers=registers) for precision in precisions)
    return Kernel(name, family, "forward.cu.j2", header, summary, tuple(parameters), variants)


OUTCOME = (Parameter("alpha", "Operand", COMPUTE), *numbers("accumulate"), *matrix("out"))
_TILING, _PARTS = Parameter("tiling", "Tiling"), Parameter("parts", "pointer", COMPUTE)
x, y = Input("x"), Input("y")

TILES = forwarding(
    "multiply_tiles",
    "products",
    "product.cuh",
    "The tiles of a product of dense matrices",
    (_TILING, *matrix("left"), *matrix("right"), _PARTS, *OUTCOME),
    registers=ALL_REGISTERS,
)
DIAGONAL = forwarding(
    "multiply_diagonal",
    "products",
    "gram.cuh",
    "The lower halves of the tiles on the diagonal of x^T x",
    (_TILING, *matrix("x"), _PARTS),
    registers=ALL_REGISTERS,
)
ADD_PARTS = forwarding(
    "add_parts",
    "products",
    "tiling.cuh",
    "Adds up the parts into which a product's depth was cut",
    (_TILING, *numbers("ways"), _PARTS, *OUTCOME),
)
MIRROR = forwarding(
    "mirror",
    "products",
    "tiling.cuh",
    "Makes a matrix symmetric from its lower triangle",
    (*numbers("size"), *pointers(STORAGE, "matrix")),
)
CHAIN = forwarding(
    "chain_rows",
    "products",
    "mmchain.cuh",
    "Each block's part of x^T (w * (x v))",
    (
        Parameter("stream", "RowStream"),
        *matrix("x"),
        Parameter("v", "Operand", STORAGE),
        *pointers(STORAGE, "w"),
        _PARTS,
    ),
    registers=128,
)
INNER = reduction_kernels("inner", "inner", (x, y), x * y, SUM)
