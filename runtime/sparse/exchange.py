"""CSR matrices from and to SciPy, pickles and other contexts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sized
from typing import Any

import numpy as np

from ..array import Array, ArrayLike, HostArray
from ..context import Context, current_context
from ..csr import CsrMatrix, Stored, require_indexable
from ..dispatch import operation, protocol
from ..dtypes import FLOAT64, DTypeLike, ElementType, element_type, held_as
from ..memory.recording import refuse_in_capture
from ..operations.host_data import host_array, is_scipy_sparse, natural_type
from ..operations.operands import as_values, floating_type
from ..operations.pickling import require_format
from ..operations.results import converted
from ..operations.transfer import upload
from ..shapes import as_shape
from .structure import NEW_PATTERN, compressed, pattern_from_host, uploaded_indices

FORMAT_VERSION = 1


@operation
def to_csr(x: ArrayLike | CsrMatrix, dtype: DTypeLike | None = None) -> CsrMatrix:
    """A dense matrix's nonzero cells, or a sparse matrix of SciPy's, as a `CsrMatrix`."""
    return as_csr("to_csr", "x", x, dtype)


@protocol
def new_csr(data: Any, shape: Any, dtype: DTypeLike | None) -> CsrMatrix:
    name = "CsrMatrix"
    if isinstance(data, tuple):
        return _from_parts(data, shape, dtype)
    matrix = as_csr(name, "data", data, dtype)
    if shape is not None and tuple(shape) != matrix.shape:
        raise ValueError(f"CsrMatrix: data has shape {matrix.shape}, not {tuple(shape)}")
    return matrix


@protocol
def as_csr(name: str, label: str, x: Any, dtype: DTypeLike | None) -> CsrMatrix:
    element = None if dtype is None else floating_type(name, dtype, FLOAT64)
    if is_scipy_sparse(x):
        return uploaded_csr(name, label, x, current_context(), element)
    if isinstance(x, CsrMatrix):
        return x if dtype is None else csr_astype(name, x, dtype)
    dense = x if isinstance(x, Array) else upload(name, label, x, current_context(), element)
    if dense.ndim != 2:
        raise ValueError(f"{name}: {label} must be a matrix, not of shape {dense.shape}")
    own = dense._form.element if dense._form.element.floating else dense.context.default_float
    return compressed(name, converted(dense, element or own))


@protocol
def csr_astype(name: str, x: CsrMatrix, dtype: DTypeLike) -> CsrMatrix:
    element = floating_type(name, dtype, x._form.element)
    return x if element is x._form.element else x._with_values(converted(x._stored.values, element))


def _from_parts(parts: tuple[Any, ...], shape: Any, dtype: DTypeLike | None) -> CsrMatrix:
    from scipy import sparse

    name, context = "CsrMatrix", current_context()
    if len(parts) == 2 and not any(map(np.iterable, parts)):
        return _from_parts(((), ((), ())), as_shape(name, parts), dtype)
    is_pair = len(parts) == 2 and isinstance(parts[1], Sized) and len(parts[1]) == 2
    if len(parts) != 3 and not is_pair:
        raise ValueError("CsrMatrix: give (values, indices, indptr) or (values, (rows, columns))")
    values = host_array(name, "values", parts[0])
    element = floating_type(name, dtype, _natural_float(name, "values", values, context))
    if (own := held_as(values.dtype)) is not None:
        values = values.astype(own.compute.numpy, copy=False)
    lists = [_integers(one) for one in (parts[1:] if len(parts) == 3 else parts[1])]
    if len(parts) == 3 and lists[1].size and lists[1][-1] != values.size:
        raise ValueError(f"CsrMatrix: indptr ends at {lists[1][-1]}, with {values.size} values")
    make = sparse.csr_array if len(parts) == 3 else sparse.coo_array
    given = (values, *lists) if len(parts) == 3 else (values, lists)
    return uploaded_csr(
        name, "data", _valid(name, "data", lambda: make(given, shape)), context, element
    )


def _integers(data: Any) -> HostArray:
    host = host_array("CsrMatrix", "indices", data)
    if host.size and host.dtype.kind not in "iu":
        raise TypeError(f"CsrMatrix: indices must be integers, not {host.dtype}")
    return host if host.dtype == np.int32 else host.astype(np.int64, copy=False)


def _natural_float(name: str, label: str, values: HostArray, context: Context) -> ElementType:
    own = natural_type(name, label, values, context)
    return own if own.floating else context.default_float


def _valid(name: str, label: str, make: Callable[[], Any]) -> Any:
    try:
        return make()
    except ValueError as error:
        raise ValueError(f"{name}: {label} is not a valid sparse matrix: {error}") from None


def _tidy(matrix: Any, element: ElementType) -> Any:
    """As sorted CSR with no repeats. The user's arrays stay as they are, and no flag is trusted."""
    from scipy import sparse

    # Repeats are summed in a type that is not narrower than the one that will hold them.
    wide = (
        matrix.dtype
        if matrix.dtype == bool
        else np.result_type(matrix.dtype, element.compute.numpy)
    )
    if matrix.format == "coo":
        matrix = sparse.coo_array(
            (matrix.data.astype(wide, copy=False), matrix.coords), matrix.shape
        )
    elif matrix.format in ("csr", "csc", "bsr"):
        matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), matrix.shape, wide)
        # SciPy checks this only where there are values.
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
            raise ValueError("indptr must not fall")
        matrix.check_format(full_check=True)
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


@protocol
def uploaded_csr(
    name: str, label: str, matrix: Any, context: Context, element: ElementType | None = None
) -> CsrMatrix:
    refuse_in_capture(NEW_PATTERN)
    if len(matrix.shape) != 2:
        raise ValueError(f"{name}: {label} must be a matrix, not of shape {matrix.shape}")
    require_indexable(name, matrix.shape)
    natural = _natural_float(name, label, np.empty(0, matrix.dtype), context)
    element = floating_type(name, element, natural)
    tidy = _valid(name, label, lambda: _tidy(matrix, element))
    require_indexable(name, tidy.shape, tidy.nnz)
    pattern = pattern_from_host(tidy.shape[1], tidy.indptr, uploaded_indices(context, tidy.indices))
    return CsrMatrix._of(Stored(pattern, upload(name, label, tidy.data, context, element)))


def mixed_values(name: str, arguments: Mapping[str, Any], context: Context) -> dict[str, Any]:
    """As `as_values`, for operands among which may be CSR matrices, also SciPy's."""
    sparse = {
        label: one if isinstance(one, CsrMatrix) else uploaded_csr(name, label, one, context)
        for label, one in arguments.items()
        if isinstance(one, CsrMatrix) or is_scipy_sparse(one)
    }
    stand_ins = {label: one._stored.values for label, one in sparse.items()}
    return as_values(name, {**arguments, **stand_ins}, context) | sparse


@protocol
def to_scipy(x: CsrMatrix) -> Any:
    from scipy import sparse

    stored = x._by_rows()
    pattern, values = stored.pattern, stored.values
    host = values.numpy().astype(values._form.element.compute.numpy, copy=False)
    arrays = (host, pattern.indices.numpy(), pattern.host_starts.copy())
    return sparse.csr_array(arrays, (pattern.rows, pattern.columns))


@protocol
def csr_to_context(x: CsrMatrix, context: Context) -> CsrMatrix:
    values, old = x._stored.values.to(context), x._stored.pattern
    if context is x.context:
        return x
    pattern = pattern_from_host(old.columns, old.host_starts, old.indices.to(context))
    return CsrMatrix._of(Stored(pattern, values), x._flipped)


@protocol
def csr_to_pickle(x: CsrMatrix) -> tuple[Any, ...]:
    pattern, values, element = x._stored.pattern, x._stored.values, x._form.element
    arrays = (
        values.numpy().view(f"<u{element.size}"),
        pattern.indices.numpy(),
        pattern.host_starts,
    )
    shape = (pattern.rows, pattern.columns)
    return unpickle_csr, (FORMAT_VERSION, element.name, shape, x._flipped, *arrays)


def unpickle_csr(version: int, *content: Any) -> CsrMatrix:
    """What a pickled matrix calls. It keeps its type, and goes into the current context."""
    require_format("CSR matrix", version, FORMAT_VERSION)
    dtype, shape, flipped, bits, indices, starts = content
    element = element_type("unpickle", dtype)
    matrix = _from_parts((bits.view(element.numpy), indices, starts), shape, element)
    return matrix.T if flipped else matrix


# Pickles name this function, so they must name the place that will not change.
unpickle_csr.__module__ = "precast.runtime"
