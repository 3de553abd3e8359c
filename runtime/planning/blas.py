"""Dense products by cuBLAS, which is column-major: a matrix in C order is its transpose there."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from ..handles import wrappers
from ..launch import Address, Number
from ..loader import BUILT_IN
from ..plan import Planner
from ..shapes import Shape, offset_of, power_below
from .library_matrices import (
    MOST_OFFSET,
    LibraryMatrix,
    is_addressable,
    spans,
    stored,
    stored_as_is,
    workspace_bytes,
)
from .matrices import (
    ONE,
    Outcome,
    add_outcome,
    launch_limit,
    scratch_region,
    turned,
)
from .products import Product
from .regions import Region, Source, Uniform

_TALLEST_SYRK = 4


def call_blas(
    planner: Planner, function: Callable[..., object], *arguments: Address | Number | float
) -> None:
    """As `Planner.call`, with a workspace, so that cuBLAS allocates none for a graph."""
    size = workspace_bytes(planner)
    handles, set_workspace = planner.context.handles, wrappers("cublas").set_workspace

    def call(handle: int, address: int, *words: object) -> None:
        if handles.workspace != (address, size):
            set_workspace(handle, address, size)
            handles.workspace = (address, size)
        function(handle, *words)

    planner.call("cublas", call, planner.scratch_bytes(size), *arguments)


def _split(alpha: Source) -> tuple[Uniform, Source]:
    """What a library can apply, which is a number, and what is left."""
    return (alpha, ONE) if isinstance(alpha, Uniform) else (ONE, alpha)


def add_scaled(
    planner: Planner,
    shape: Shape,
    outcome: Outcome,
    add: Callable[[LibraryMatrix, Number | float, float], None],
) -> None:
    """Has `add(target, alpha, beta)` write the outcome, through scratch where it cannot."""
    target, alpha = stored_as_is(shape, outcome.out), outcome.alpha
    if target and isinstance(alpha, Uniform):
        add(target, alpha.value, float(outcome.accumulate))
        return
    product = scratch_region(planner, outcome.out.element, shape)
    early, late = _split(outcome.alpha)
    add(stored(planner, shape, product), early.value, 0.0)
    add_outcome(planner, shape, product, outcome._replace(alpha=late))


def add_gemm(planner: Planner, product: Product, outcome: Outcome) -> None:
    """Halves the product until no matrix spans more than cuBLAS can address."""
    (a, b), out = product[-2:], outcome.out
    sizes = {"rows": product.rows, "depth": product.depth, "columns": product.columns}
    reaches = [
        dict(zip((down, across), spans(sizes[down], sizes[across], x), strict=True))
        for x, down, across in (
            (a, "rows", "depth"),
            (b, "depth", "columns"),
            (out, "rows", "columns"),
        )
    ]
    widest = max(reaches, key=lambda span: sum(span.values()))
    if sum(widest.values()) < MOST_OFFSET:
        _add_gemm(planner, product, outcome)
        return
    axis = max(widest, key=widest.__getitem__)
    half = power_below(sizes[axis] - 1)
    rows, depth, columns = (half * (one == axis) for one in sizes)
    add_gemm(planner, product._replace(**{axis: half}), outcome)  # type: ignore[arg-type]
    rest = Product(
        product.stack,
        product.rows - rows,
        product.depth - depth,
        product.columns - columns,
        _from_cell(a, rows, depth),
        _from_cell(b, depth, columns),
    )
    accumulate = outcome.accumulate or depth > 0
    add_gemm(planner, rest, Outcome(_from_cell(out, rows, columns), outcome.alpha, accumulate))


def _from_cell(x: Region, row: int, column: int) -> Region:
    return x.moved(offset_of((row, column), x.strides[-2:]))


def _add_gemm(planner: Planner, product: Product, outcome: Outcome) -> None:
    blas, depth, count = wrappers("cublas", product.a.element), product.depth, prod(product.stack)
    a = stored(planner, (*product.stack, product.rows, depth), product.a)
    b = stored(planner, (*product.stack, depth, product.columns), product.b)

    def add(c: LibraryMatrix, alpha: Number | float, beta: float) -> None:
        # For a result in C order, the transposed product is computed.
        first, second = (b, a) if c.by_rows else (a, b)
        m, n = (product.columns, product.rows) if c.by_rows else (product.rows, product.columns)
        problem = (first.by_rows != c.by_rows, second.by_rows != c.by_rows, m, n, depth)
        lda, ldb, ldc = first.leading, second.leading, c.leading

        def single(handle: object, alpha: float, x: int, y: int, out: int) -> None:
            blas.gemm(handle, *problem, alpha, x, lda, y, ldb, beta, out, ldc)

        def stacked(handle: object, alpha: float, x: int, y: int, out: int) -> None:
            factors = (x, lda, first.stack_stride, y, ldb, second.stack_stride)
            result = (out, ldc, c.stack_stride)
            blas.gemm_strided_batched(handle, *problem, alpha, *factors, beta, *result, count)

        function = single if count == 1 else stacked
        call_blas(planner, function, alpha, first.address, second.address, c.address)

    add_scaled(planner, product.shape, outcome, add)


def add_library_gram(
    planner: Planner, rows: int, columns: int, x: Region, outcome: Outcome
) -> None:
    """One triangle is mirrored, since a whole product need not be symmetric to the last bit."""
    element, shape = x.element, (columns, columns)
    square = scratch_region(planner, element, shape)
    early, late = _split(outcome.alpha)
    fits = is_addressable(rows, columns, x) and columns**2 < MOST_OFFSET
    # syrk does not cut the depth, so on a tall matrix it is slow and its sums drift.
    if element is element.compute and rows <= _TALLEST_SYRK * columns and fits:
        syrk, source = wrappers("cublas", element).syrk, stored(planner, (rows, columns), x)
        problem = (wrappers("cublas").FILL_MODE_UPPER, not source.by_rows, columns, rows)

        def call(handle: object, alpha: float, a: int, c: int) -> None:
            syrk(handle, *problem, alpha, a, source.leading, 0.0, c, columns)

        call_blas(planner, call, early.value, source.address, square.address)
    else:
        add_gemm(planner, Product((), columns, rows, columns, turned(x), x), Outcome(square, early))
    mirror = BUILT_IN.signature("mirror", element)
    planner.launch(mirror, launch_limit(planner, columns), size=columns, matrix=square.address)
    add_outcome(planner, shape, square, outcome._replace(alpha=late))
