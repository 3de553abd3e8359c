"""The public products, of dense and CSR matrices alike."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any, TypeAlias, overload

from ..array import Array, ArrayLike
from ..csr import CsrMatrix
from ..dispatch import operation
from ..dtypes import wider
from ..operations.cellwise import apply
from ..operations.operands import as_array, shared_context
from ..operations.outcomes import Delivery, Impl, rerun
from ..operations.results import check_out, converted
from ..operations.shape import astype, reshape
from ..planning.chains import chain_fits
from ..sparse import products as sparse
from ..sparse.exchange import mixed_values
from ..sparse.spgemm import multiply_csr
from . import dense

Matrix: TypeAlias = Array | CsrMatrix
MatrixLike: TypeAlias = "ArrayLike | CsrMatrix"

_WIDEST_BY_COLUMNS = 1100


def as_matrices(name: str, arguments: Mapping[str, Any], *others: object) -> list[Any]:
    """The operands in one context, which `others` share, and in one floating type."""
    found = list(arguments.values())
    context = shared_context(name, (*found, *others))
    elements = {one._form.element if isinstance(one, Matrix) else None for one in found}
    if None in elements:
        found = [
            one if isinstance(one, Matrix) else as_array(name, label, one, context)
            for label, one in mixed_values(name, arguments, context).items()
        ]
    elif len(elements) == 1 and found[0]._form.element.floating:
        return found
    floating = [one._form.element for one in found if one._form.element.floating]
    element = reduce(wider, floating) if floating else context.default_float
    return [astype(one, element, copy=False) for one in found]


def _mismatch(name: str, a: Matrix, b: Matrix, reason: str) -> ValueError:
    return ValueError(f"{name}: a of shape {a.shape} and b of shape {b.shape}{reason}")


def _multiply(delivery: Delivery, a: Matrix, b: Matrix) -> Any:
    name, left, right = delivery.name, a.shape, b.shape
    if not left or not right:
        raise _mismatch(name, a, b, " must each have an axis; use `*` to scale")
    if left[-1] != right[-2 if len(right) > 1 else 0]:
        raise _mismatch(name, a, b, " do not fit: a's columns must be as many as b's rows")
    if isinstance(a, Array) and isinstance(b, Array):
        return dense.multiply(delivery, a, b)
    if len(left) > 2 or len(right) > 2:
        raise _mismatch(name, a, b, ": a CSR matrix cannot meet a stack of matrices")
    if isinstance(a, CsrMatrix):
        return (
            sparse.multiply(delivery, a, b)
            if isinstance(b, Array)
            else multiply_csr(delivery, a, b)
        )
    assert isinstance(b, CsrMatrix)
    out = delivery.out
    if out is not None:
        check_out(name, out, a.context, (*a.shape[:-1], b.shape[1]), a._form.element)
    result = sparse.multiply(delivery._replace(out=out if out is None else out.T), b.T, a.T)
    return result.T if out is None else out


def _delivery(name: str, like: Matrix, *options: Any) -> Delivery:
    return Delivery.of(name, like.context, like._form.element, *options)


def multiply_as(name: str, a: Any, b: Any, out: Any, accumulate: bool, impl: Impl) -> Array:
    """a @ b, one of them dense, as a step of another operation."""
    a, b = as_matrices(name, {"a": a, "b": b}, out)
    result: Array = _multiply(_delivery(name, a, 1, out, accumulate, impl), a, b)
    return result


@overload
def matmul(  # type: ignore[overload-overlap]
    a: CsrMatrix, b: CsrMatrix, alpha: float | Array = 1, *, impl: Impl = None
) -> CsrMatrix: ...
@overload
def matmul(
    a: MatrixLike,
    b: MatrixLike,
    alpha: float | Array = 1,
    out: Array | None = None,
    *,
    accumulate: bool = False,
    impl: Impl = None,
) -> Array: ...
@operation
def matmul(
    a: Any,
    b: Any,
    alpha: float | Array = 1,
    out: Array | None = None,
    *,
    accumulate: bool = False,
    impl: Impl = None,
) -> Any:
    """alpha * (a @ b), for vectors, matrices, stacks of dense matrices, and CSR on either side.

    With `accumulate` the result is added to `out`. `impl` forces "kernel" or "library".
    """
    if (result := rerun("matmul", ("a", "b"), (a, b), alpha, out, accumulate, impl)) is not None:
        return result
    a, b = as_matrices("matmul", {"a": a, "b": b}, alpha, out)
    return _multiply(_delivery("matmul", a, alpha, out, accumulate, impl), a, b)


@operation
def dot(
    a: MatrixLike,
    b: MatrixLike,
    out: Array | None = None,
    *,
    accumulate: bool = False,
    impl: Impl = None,
) -> Any:
    """As NumPy's: sums over the last axis of a and the second to last of b, or its only one."""
    name = "dot"
    if type(b) is Array and b.ndim <= 2:
        result = rerun(name, ("a", "b"), (a, b), 1, out, accumulate, impl)
        if result is not None:
            return result
    if any(getattr(one, "shape", None) == () or isinstance(one, int | float) for one in (a, b)):
        if not accumulate:
            return apply("multiply", (a, b), out, name)
        raise ValueError("dot: with accumulate, a and b must each have an axis; use `axpy`")
    x, y = as_matrices(name, {"a": a, "b": b}, out)
    delivery = _delivery(name, x, 1, out, accumulate, impl)
    if y.ndim <= 2 or x.ndim == 1 or isinstance(x, CsrMatrix) or x.shape[-1] != y.shape[-2]:
        return _multiply(delivery, x, y)
    # Each row of a meets each matrix of b.
    rows = x[(..., *[None] * (y.ndim - 1), slice(None))]
    if out is not None:
        check_out(name, out, x.context, x.shape[:-1] + y.shape[:-2] + y.shape[-1:], x._form.element)
    target = out if out is None else out[..., None, :]
    result = _multiply(delivery._replace(out=target), rows, y)
    return result[..., 0, :] if out is None else out


@operation
def gram(
    x: MatrixLike,
    alpha: float | Array = 1,
    out: Array | None = None,
    *,
    accumulate: bool = False,
    impl: Impl = None,
) -> Array:
    """alpha * (x.T @ x), dense and exactly symmetric, for half the arithmetic of a product."""
    if (result := rerun("gram", ("x",), (x,), alpha, out, accumulate, impl)) is not None:
        return result
    (matrix,) = as_matrices("gram", {"x": x}, alpha, out)
    if matrix.ndim != 2:
        raise ValueError(f"gram: x must be a matrix, not of shape {matrix.shape}")
    delivery = _delivery("gram", matrix, alpha, out, accumulate, impl)
    if isinstance(matrix, CsrMatrix):
        return sparse.gram(delivery, matrix)
    return dense.gram(delivery, matrix)


@operation
def mmchain(
    x: MatrixLike,
    v: ArrayLike,
    w: ArrayLike | None = None,
    out: Array | None = None,
    *,
    accumulate: bool = False,
    impl: Impl = None,
) -> Array:
    """x.T @ (w * (x @ v)), where w has one weight for each row of x. The result has v's shape."""
    name = "mmchain"
    given = {"x": x, "v": v} if w is None else {"x": x, "v": v, "w": w}
    found = rerun(name, tuple(given), tuple(given.values()), 1, out, accumulate, impl)
    if found is not None:
        return found
    matrix, vector, *rest = as_matrices(name, given, out)
    weights = rest[0] if rest else None
    _check_chain(matrix, vector, weights)
    delivery, element = _delivery(name, matrix, 1, out, accumulate, impl), matrix._form.element
    rows, columns = matrix.shape
    if (
        isinstance(matrix, Array)
        and impl != "library"
        and matrix.size
        and vector.size == columns
        and chain_fits(matrix.context.device.shared_bytes, columns, element)
        and _runs_along_rows(matrix)
    ):
        return dense.chain(delivery, matrix, vector, weights)

    # The product in the middle must not be rounded to 16 bits.
    if element is not element.compute:
        matrix, vector = (astype(one, element.compute) for one in (matrix, vector))
    middle = _multiply(Delivery(name, impl=impl), matrix, vector)
    if weights is not None:
        apply("multiply", (middle, reshape(weights, (rows, 1)[: middle.ndim])), middle, name)
    result: Array = _multiply(delivery, matrix.T, middle)
    return result if out is not None else converted(result, element)


def _runs_along_rows(x: Array) -> bool:
    """Otherwise a stage of a wide matrix has too few rows to read whole sectors."""
    row, column = map(abs, x._form.strides)
    return column <= row or x.shape[1] <= _WIDEST_BY_COLUMNS


def _check_chain(x: Matrix, v: Matrix, w: Matrix | None) -> None:
    if x.ndim != 2:
        raise ValueError(f"mmchain: x must be a matrix, not of shape {x.shape}")
    if isinstance(v, CsrMatrix) or isinstance(w, CsrMatrix):
        raise TypeError("mmchain: v and w must be dense")
    if v.ndim not in (1, 2) or v.shape[0] != x.shape[1]:
        raise ValueError(f"mmchain: v of shape {v.shape} does not fit x of shape {x.shape}")
    if w is not None and w.shape not in (x.shape[:1], (x.shape[0], 1)):
        raise ValueError(f"mmchain: w of shape {w.shape} does not fit x of shape {x.shape}")
