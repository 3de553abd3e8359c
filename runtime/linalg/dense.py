"""Products of dense arrays, and the choice between the project's kernels and cuBLAS."""

from __future__ import annotations

from math import prod

from ...generated.records import PATCH, TILE
from ..array import Array
from ..forms import dense_form
from ..operations.outcomes import Delivery, Impl
from ..plan import Planner
from ..planning.blas import add_gemm, add_library_gram
from ..planning.chains import add_chain
from ..planning.matrices import Outcome, add_outcome, as_column, has_packets, turned
from ..planning.padding import add_padded_gemm
from ..planning.products import (
    Product,
    add_gram,
    add_inner,
    add_own_product,
    best_tiling,
    is_slim,
    is_tiny,
)
from ..planning.regions import Region, Uniform
from ..shapes import broadcast_shape, ceil_div

# Up to here the time of a call is that of starting it, which is less for a kernel of our own.
# By the size of a cell, since cuBLAS is further ahead in 16 bits and in float64.
_BRIEF_NANOSECONDS = {2: 9000, 4: 15_000, 8: 12_000}
_SMALL_CELLS, _SHORT_SUM = 1 << 22, 16
# cuBLAS does not promise that longer float32 sums keep their accuracy.
_DEEP = 1 << 22
# Past these cells and a patch, cuBLAS's 16-bit tensor cores beat half the work on the float64 ones.
_SMALL_HALF_GRAM = 1 << 17
# For `_idles_blas`: the least depths, and in float32 the multiprocessors for each tile.
_IDLING_DEPTH, _IDLING_SINGLE_DEPTH, _IDLING_SHARE = 1500, 1 << 14, 11


def multiply(delivery: Delivery, a: Array, b: Array) -> Array:
    """Stacks, matrices or vectors whose depths agree."""
    name = delivery.name
    stack = broadcast_shape(name, {"a's stack": a.shape[:-2], "b's stack": b.shape[:-2]})
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()

    def add(planner: Planner, given: dict[str, Region], outcome: Outcome) -> None:
        rank, out = len(stack) + 2, outcome.out
        out = out if columns else as_column(out)
        outcome = outcome._replace(out=out if rows else turned(as_column(out)))
        left = given["a"].broadcast(rank)
        right = (given["b"] if columns else as_column(given["b"])).broadcast(rank)
        product = Product(stack, prod(rows), a.shape[-1], prod(columns), left, right)
        add_product(planner, *unstacked(product, outcome), delivery.impl)

    result = dense_form(a.context, a._form.element, stack + rows + columns)
    return delivery.run((), {"a": a, "b": b}, result, add)


def unstacked(product: Product, outcome: Outcome) -> tuple[Product, Outcome]:
    """Matrices that lie below each other and meet the same b are one tall matrix."""
    while product.stack and not product.b.strides[-3]:
        rows, steps = product.rows, [x.strides[-3:-1] for x in (product.a, outcome.out)]
        if rows > 1 and any(layer != rows * row for layer, row in steps):
            break
        a, b, out = (
            x._replace(strides=(*x.strides[:-3], x.strides[row], x.strides[-1]))
            for x, row in (
                (product.a, -2 - (rows == 1)),
                (product.b, -2),
                (outcome.out, -2 - (rows == 1)),
            )
        )
        product = product._replace(
            stack=product.stack[:-1], rows=rows * product.stack[-1], a=a, b=b
        )
        outcome = outcome._replace(out=out)
    return product, outcome


def add_product(planner: Planner, product: Product, outcome: Outcome, impl: Impl) -> None:
    if product.depth == 0:
        add_outcome(planner, product.shape, Uniform(0.0), outcome)
    elif takes_blas(planner, product, outcome, impl):
        (add_gemm if impl else add_padded_gemm)(planner, product, outcome)
    elif _is_inner(product, outcome):
        add_inner(planner, product, outcome)
    else:
        add_own_product(planner, product, outcome)


def takes_blas(planner: Planner, product: Product, outcome: Outcome, impl: Impl) -> bool:
    """For a product with some depth."""
    element = product.a.element
    suits_kernel = (
        (_is_inner(product, outcome) and _suits_inner(product))
        or is_tiny(planner, product)
        or (is_slim(product) and not _is_inner(product, outcome))
        or best_tiling(planner, product, prod(product.stack))[0] <= _BRIEF_NANOSECONDS[element.size]
        or (product.depth > _DEEP and element.size < 8)
        or (_rounds_late(product) and isinstance(outcome.alpha, Region))
        or _idles_blas(planner, product)
    )
    return _takes_library(planner, impl, suits_kernel)


def _idles_blas(planner: Planner, product: Product) -> bool:
    """cuBLAS cuts the depth of some products too little, though their tiles are few.

    In float64 it does so where a matrix's lines start with a packet but do not end with one.
    """
    device, (stack, rows, depth, columns, a, b) = planner.context.device, product
    if not device.favours_float64 or depth < _IDLING_DEPTH or min(rows, columns) < TILE // 2:
        return False
    tiles = prod(stack) * ceil_div(rows, TILE) * ceil_div(columns, TILE)
    lines = ((a, depth), (turned(a), rows), (b, columns), (turned(b), depth))
    if a.element.size == 8 and any(has_packets(x) and length % 2 for x, length in lines):
        return tiles <= device.multiprocessors
    is_deep_single = a.element.size == 4 and depth >= _IDLING_SINGLE_DEPTH
    return is_deep_single and tiles * _IDLING_SHARE <= device.multiprocessors


def _rounds_late(product: Product) -> bool:
    """Scaling a 16-bit result afterwards would round it twice, and the first could overflow."""
    return product.a.element is not product.a.element.compute


def _is_inner(product: Product, outcome: Outcome) -> bool:
    return 1 in product.shape[-2:] and (outcome.is_plain or not _rounds_late(product))


def _suits_inner(product: Product) -> bool:
    """cuBLAS is quicker on a large matrix, unless the sums run along aligned or short rows."""
    matrix = product.a if product.columns == 1 else turned(product.b)
    lines = product.rows * product.columns
    is_small = lines * product.depth <= _SMALL_CELLS
    return (
        is_small
        or lines == 1
        or product.depth <= _SHORT_SUM
        or bool(product.stack)
        or has_packets(matrix)
    )


def _takes_library(planner: Planner, impl: Impl, suits_kernel: bool) -> bool:
    if impl is not None:
        return impl == "library"
    return not suits_kernel and planner.context.handles.has("cublas")


def gram(delivery: Delivery, x: Array) -> Array:
    (rows, columns), element = x.shape, x._form.element

    def add(planner: Planner, given: dict[str, Region], outcome: Outcome) -> None:
        suits_kernel = (
            element is element.compute
            or rows * columns <= _SMALL_HALF_GRAM
            or columns <= PATCH
            or rows > _DEEP
            or isinstance(outcome.alpha, Region)
        )
        if rows == 0:
            add_outcome(planner, (columns, columns), Uniform(0.0), outcome)
        elif _takes_library(planner, delivery.impl, suits_kernel):
            add_library_gram(planner, rows, columns, given["x"], outcome)
        else:
            add_gram(planner, rows, columns, given["x"], outcome)

    return delivery.run((), {"x": x}, dense_form(x.context, element, (columns, columns)), add)


def chain(delivery: Delivery, x: Array, v: Array, w: Array | None) -> Array:
    """In one pass. x has cells, v is a vector or one column, and so is w."""

    def add(planner: Planner, given: dict[str, Region], outcome: Outcome) -> None:
        vectors = {name: one.picked([0]) for name, one in given.items()}
        row = outcome._replace(out=outcome.out.picked([0]).broadcast(2))
        add_chain(planner, x.shape, given["x"], vectors["v"], vectors.get("w"), row)

    arrays = {"x": x, "v": v} if w is None else {"x": x, "v": v, "w": w}
    return delivery.run((), arrays, dense_form(x.context, x._form.element, v.shape), add)
