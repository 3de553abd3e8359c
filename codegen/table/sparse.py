"""CSR matrices, and the products, which take them and dense matrices alike."""

from dataclasses import replace

from ..model import COMPUTE, STORAGE, Kernel, Operation, Parameter, Variant
from .indexed import SORT
from .lines import MAXIMUM, MINIMUM, PRODUCT, SUM, Combiner
from .matrices import ADD_PARTS, CELLS, CHAIN, DIAGONAL, INNER, MIRROR, OUTCOME, SLIM, TILES
from .precisions import BY_SUFFIX, DOUBLE_AND_SINGLE, FLOATS, INT32
from .records import PACKET_BYTES
from .signatures import forwarding, matrix, numbers, pointers

_COUNT, _ROWS = numbers("count", "rows")
_CSR = (*pointers("i", "starts", "indices"), *pointers(STORAGE, "values"))
_SPANS = (
    Parameter("spans", "RowSpans"),
    *pointers("i", "ends", "first_ranks", "rows"),
    *pointers(STORAGE, "values"),
    *pointers("", "slots"),
)


def _on_indices(name: str, summary: str, *parameters: Parameter) -> Kernel:
    return forwarding(name, "csr", "csr_structure.cuh", summary, (_COUNT, *parameters), [INT32])


def _on_values(name: str, summary: str, *parameters: Parameter) -> Kernel:
    return forwarding(name, "csr", "csr_structure.cuh", summary, parameters)


def _combining(function: str, summary: str, combiner: Combiner, *parameters: Parameter) -> Kernel:
    """Products use the sum in every precision. Reductions convert to the arithmetic's first."""
    in_products = (function, combiner) == ("join_rows", SUM)
    return Kernel(
        f"{function}_{combiner.name.lower()}",
        "csr",
        "forward.cu.j2",
        "csr_lines.cuh",
        summary,
        (*parameters, *OUTCOME),
        tuple(
            Variant(precision, state_bytes=combiner.state_bytes(precision))
            for precision in (FLOATS if in_products else DOUBLE_AND_SINGLE)
        ),
        policy=combiner.name,
        function=function,
    )


def _join(combiner: Combiner) -> Kernel:
    parameters = (_COUNT, *numbers("columns"), *pointers("i", "seams"), *pointers("", "slots"))
    return _combining("join_rows", "Merges the pieces of long rows", combiner, *parameters)


JOIN_SUMS = _join(SUM)
ROW_REDUCTIONS = (
    JOIN_SUMS,
    *map(_join, (MINIMUM, MAXIMUM, PRODUCT)),
    *(
        _combining("reduce_rows", "Combines each row's stored values", combiner, *_SPANS)
        for combiner in (SUM, MINIMUM, MAXIMUM, PRODUCT)
    ),
)
VECTOR = forwarding(
    "multiply_vector",
    "csr",
    "csr_lines.cuh",
    "A CSR matrix times a vector",
    (
        *_SPANS,
        *pointers("i", "indices"),
        *pointers(STORAGE, "x"),
        *numbers("held"),
        *pointers("i", "windows"),
        *OUTCOME,
    ),
)


def _times_matrix(name: str, summary: str, packets: int) -> Kernel:
    parameters = (
        Parameter("strips", "RowStrips"),
        *pointers("i", "bounds", "targets", "indices"),
        *pointers(STORAGE, "values", "x"),
        *pointers(COMPUTE, "slots"),
        *OUTCOME,
    )
    return replace(
        forwarding(name, "csr", "csr_product.cuh", summary, parameters),
        # Two packets of 16-bit cells would be too many sums for the registers.
        variants=tuple(
            Variant(one, PACKET_BYTES // one.size, packets if one.size > 2 else 1, registers=64)
            for one in FLOATS
        ),
        function="multiply_matrix",
    )


MATRIX = (
    _times_matrix("multiply_narrow", "A CSR matrix times a few dense columns", 1),
    _times_matrix("multiply_wide", "A CSR matrix times many dense columns", 2),
)
SPARSE_GRAM = forwarding(
    "multiply_sparse",
    "csr",
    "csr_product.cuh",
    "Parts of the lower triangle of x^T x, for a CSR matrix",
    (
        *numbers("size", "shares"),
        *pointers("i", "column_starts", "rows"),
        *pointers(STORAGE, "column_values"),
        *pointers("i", "row_starts", "columns"),
        *pointers(STORAGE, "row_values"),
        *pointers(COMPUTE, "parts"),
    ),
    [BY_SUFFIX["d"]],
)
MARK_ENDS = _on_indices(
    "mark_row_ends", "Sets the bit of each row's last entry", *pointers("i", "starts", "ends")
)
COUNT_BELOW = _on_indices(
    "count_below",
    "How many values of a rising list lie below each key",
    *pointers("i", "keys"),
    *numbers("length"),
    *pointers("i", "list", "counts"),
)
UNPACK = _on_indices(
    "unpack_sorted",
    "The row, column and old position of each entry, once they are sorted by column",
    *pointers("l", "entries"),
    _ROWS,
    *pointers("i", "starts", "entry_rows", "entry_columns", "order"),
)
NARROW = _on_indices(
    "narrow_rows",
    "Where a range of columns lies in each row",
    *pointers("i", "starts", "ends", "indices"),
    *numbers("low", "high"),
    *pointers("i", "firsts"),
    *pointers("d", "lengths"),
)
COPY_ROWS = _on_values(
    "copy_rows",
    "Stretches of a CSR matrix's rows as a new matrix",
    *(_COUNT, _ROWS, *pointers("i", "starts", "firsts"), *numbers("shift")),
    *_CSR[1:],
    *(*pointers("i", "new_indices"), *pointers(STORAGE, "new_values")),
)
SPREAD = _on_values(
    "spread_entries",
    "Writes entries into a dense matrix",
    *(_COUNT, _ROWS, *_CSR, *numbers("first"), *matrix("dense")),
)
PICK = _on_values(
    "pick_entries", "Reads entries from a dense matrix", _COUNT, _ROWS, *_CSR, *matrix("dense")
)
MERGE = _on_values(
    "merge_entries",
    "Places one CSR matrix's entries among those of another",
    *(_COUNT, _ROWS, *_CSR),
    *(*pointers("i", "other_starts", "other_indices"), *pointers(STORAGE, "other_values")),
    *numbers("second"),
    *(*pointers("i", "merged_indices"), *pointers(STORAGE, "merged_values", "merged_others")),
)
SIEVE = _on_values(
    "sieve_cells",
    "Counts a dense matrix's nonzero cells, or packs them as CSR",
    *(*numbers("cells", kind="i64"), *numbers("columns"), *matrix("dense")),
    *(*pointers("d", "counts", "totals"), *_CSR),
)

SAMPLE = forwarding(
    "sample_product",
    "nn_sparse",
    "csr_sampling.cuh",
    "A dense product at the entries of a CSR pattern",
    (
        *(_COUNT, _ROWS, *_CSR[:2], *numbers("packets", "team")),
        *(*pointers(STORAGE, "left", "right"), *numbers("accumulate"), *pointers(STORAGE, "out")),
    ),
    DOUBLE_AND_SINGLE,
)

_TRANSPOSITION = (*SORT, UNPACK, COUNT_BELOW)
CSR_PRODUCTS = (VECTOR, *MATRIX, JOIN_SUMS, MARK_ENDS, *_TRANSPOSITION)
PRODUCTS = (TILES, CELLS, SLIM, ADD_PARTS, *INNER, *CSR_PRODUCTS)

OPERATIONS = (
    Operation("matmul", "The matrix product", PRODUCTS),
    Operation("dot", "The product of vectors and matrices", PRODUCTS),
    Operation(
        "gram",
        "x^T x",
        (DIAGONAL, TILES, CELLS, SLIM, ADD_PARTS, MIRROR, SPARSE_GRAM, *_TRANSPOSITION),
    ),
    Operation("mmchain", "x^T (w * (x v))", (CHAIN, *PRODUCTS)),
    Operation("to_dense", "A CSR matrix as a dense array", (SPREAD,)),
    # It also owns the kernels by which other operations take the matrices that it makes.
    Operation(
        "to_csr",
        "A matrix in CSR form",
        (SIEVE, PICK, MERGE, COPY_ROWS, NARROW, *_TRANSPOSITION, *ROW_REDUCTIONS),
    ),
)
