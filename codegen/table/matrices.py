"""The kernels of dense products."""

from ..expressions import Input
from ..model import COMPUTE, STORAGE, Parameter
from .lines import SUM, reduction_kernels
from .signatures import ALL_REGISTERS, forwarding, matrix, numbers, pointers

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
CELLS = forwarding(
    "multiply_cells",
    "products",
    "tiny_product.cuh",
    "A small product of dense matrices, cell by cell",
    (
        *numbers("cells", "rows", "depth", "columns", "team_bits"),
        *matrix("left"),
        *matrix("right"),
        *OUTCOME,
    ),
)
SLIM = forwarding(
    "multiply_slim",
    "products",
    "slim_product.cuh",
    "Parts of a deep product with a result of at most one patch",
    (_TILING, *matrix("left"), *matrix("right"), _PARTS),
    registers=80,
)
DIAGONAL = forwarding(
    "multiply_diagonal",
    "products",
    "gram.cuh",
    "The lower halves of the tiles on the diagonal of x^T x",
    (_TILING, *matrix("x"), *numbers("x_width"), *matrix("y"), *numbers("y_width"), _PARTS),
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
